#include "operators.h"

namespace npu::tile_fwk {

void TopKRouting(const Tensor& x, const Tensor& gate, Tensor& weights, Tensor& chosen, Tensor& loads) {
  constexpr int kRows = 16;
  const int k = weights.GetShape(1);
  FUNCTION("top_k_routing", {x, gate}, {weights, chosen, loads}) {
    TileShape::Current().SetCubeTile({16, 16}, {256, 256}, {128, 128});
    TileShape::Current().SetVecTile(kRows, 256);
    const LoopRange tiles(0, GetInputShape(x, 0), kRows);
    LOOP("route", FunctionType::DYNAMIC_LOOP, row, tiles) {
      const Tensor logits = Matrix::Matmul(DT_FP32, View(x, {kRows, x.GetShape(1)}, {row, 0}), gate, false, true);
      const auto [best, experts] = TopK(SoftmaxNew(logits), k);
      Assemble(Div(best, Sum(best, -1, true)), {row, 0}, weights);
      Assemble(experts, {row, 0}, chosen);
    }
    // Tokens share experts, so counting has a loop of its own, and only that one runs in order.
    loads = Full(0, DT_INT32, loads.GetShape());
    LOOP("count", FunctionType::DYNAMIC_LOOP, row, tiles) {
      IndexPut_(loads, {View(chosen, {kRows, k}, {row, 0})}, Full(1, DT_INT32, {1}), true);
    }
  }
}

}  // namespace npu::tile_fwk
