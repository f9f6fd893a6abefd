#include "operators.h"

namespace npu::tile_fwk {

void RopeAndCache(const Tensor& q, const Tensor& k, const Tensor& cos, const Tensor& sin, const Tensor& positions,
                  const Tensor& slots, const Tensor& cache, Tensor& q_out, Tensor& cache_out) {
  const int s = q.GetShape(1);
  const int heads = q.GetShape(2);
  const int d = q.GetShape(3);
  FUNCTION("rope_and_cache", {q, k, cos, sin, positions, slots, cache}, {q_out}, {{cache_out, cache}}) {
    TileShape::Current().SetVecTile(1, 1, 32, 128);
    LOOP("sequences", FunctionType::DYNAMIC_LOOP, b, LoopRange(GetInputShape(q, 0))) {
      Tensor queries;
      Tensor keys;
      ApplyRotaryPosEmb(View(q, {1, s, heads, d}, {b, 0, 0, 0}), View(k, {1, s, 1, d}, {b, 0, 0, 0}), cos, sin,
                        View(positions, {1, s}, {b, 0}), queries, keys, 2);
      Assemble(queries, {b, 0, 0, 0}, q_out);
      cache_out = ScatterUpdate(cache, View(slots, {1, s}, {b, 0}), keys, -2, "PA_BSND", cache.GetShape(1));
    }
  }
}

}  // namespace npu::tile_fwk
