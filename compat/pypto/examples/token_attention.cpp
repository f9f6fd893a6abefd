#include "operators.h"

namespace npu::tile_fwk {

void TokenAttention(const Tensor& q, const Tensor& cache, const Tensor& tokens, const Tensor& counts,
                    const Tensor& table, Tensor& out, int page_size) {
  const int heads = q.GetShape(1);
  const int d = q.GetShape(2);
  FUNCTION("token_attention", {q, cache, tokens, counts, table}, {out}) {
    TileShape::Current().SetCubeTile({128, 128}, {128, 128}, {128, 128});
    TileShape::Current().SetVecTile(8, 2048);
    LOOP("sequences", FunctionType::DYNAMIC_LOOP, b, LoopRange(q.GetShape(0))) {
      const Tensor chosen = View(tokens, {1, tokens.GetShape(1)}, {1, GetTensorData(counts, {b})}, {b, 0});
      const Tensor latents =
          experimental::GatherInUB(cache, chosen, View(table, {1, table.GetShape(1)}, {b, 0}), page_size, -2);
      const Tensor query = Reshape(View(q, {1, heads, d}, {b, 0, 0}), {heads, d});
      const Tensor scores =
          Mul(Matrix::Matmul(DT_FP32, query, latents, false, true), Element(DT_FP32, 1 / std::sqrt(d)));
      const Tensor result = Matrix::Matmul(DT_FP32, Cast(SoftmaxNew(scores), q.GetDataType()), latents);
      Assemble(Unsqueeze(result, 0), {b, 0, 0}, out);
    }
  }
}

}  // namespace npu::tile_fwk
