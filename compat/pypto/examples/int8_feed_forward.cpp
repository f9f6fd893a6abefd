#include "operators.h"

namespace npu::tile_fwk {

void Int8FeedForward(const Tensor& x, const Tensor& up, const Tensor& up_scale, const Tensor& down,
                     const Tensor& down_scale, Tensor& out) {
  constexpr int kRows = 32;
  const int d = x.GetShape(1);
  const int hidden = down.GetShape(0);
  const auto linear = [](const Tensor& input, const Tensor& weight, const Tensor& weight_scale) {
    const auto [values, scale] = Quant(input);
    return Mul(Mul(Cast(Matrix::Matmul(DT_INT32, values, weight), DT_FP32), scale), weight_scale);
  };
  FUNCTION("int8_feed_forward", {x, up, up_scale, down, down_scale}, {out}) {
    TileShape::Current().SetCubeTile({32, 32}, {256, 256}, {128, 128});
    TileShape::Current().SetVecTile(4, 2048);
    LOOP("tokens", FunctionType::DYNAMIC_LOOP, row, LoopRange(0, GetInputShape(x, 0), kRows)) {
      const Tensor both = linear(View(x, {kRows, d}, {row, 0}), up, up_scale);  // the last tile has fewer valid rows
      Tensor gate = View(both, {kRows, hidden}, {0, 0});
      const Tensor opening = Sigmoid(gate);
      const Tensor activated = Mul(Mul(gate, opening), View(both, {kRows, hidden}, {0, hidden}));
      Assemble(Cast(linear(activated, down, down_scale), out.GetDataType()), {row, 0}, out);
    }
  }
}

}  // namespace npu::tile_fwk
