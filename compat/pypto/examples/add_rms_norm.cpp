#include "operators.h"

namespace npu::tile_fwk {

void AddRmsNorm(const Tensor& x, const Tensor& residual, const Tensor& gamma, Tensor& sum, Tensor& out) {
  const int d = x.GetShape(-1);
  FUNCTION("add_rms_norm", {x, residual, gamma}, {sum, out}) {
    const SymbolicScalar rows = GetInputShape(x, 0) * GetInputShape(x, 1);
    Tensor x_rows;
    Tensor residual_rows;
    Tensor sum_rows(sum.GetDataType(), {rows, d});
    Tensor out_rows(out.GetDataType(), {rows, d});
    LOOP("flatten", FunctionType::DYNAMIC_LOOP, once, LoopRange(1)) {
      x_rows = Reshape(x, {rows, d}, true);
      residual_rows = Reshape(residual, {rows, d}, true);
      Reshape(sum, sum_rows);
      Reshape(out, out_rows);
    }
    const std::set<int> factors = PowersOf2(8);
    LOOP("rows", FunctionType::DYNAMIC_LOOP, row, LoopRange(rows), factors) {
      for (const int count : factors) {
        UNROLL(count) {
          TileShape::Current().SetVecTile(1, d);
          const Tensor added = Add(View(x_rows, {count, d}, {row, 0}), View(residual_rows, {count, d}, {row, 0}));
          Assemble(added, {row, 0}, sum_rows);
          Assemble(RmsNorm(added, gamma), {row, 0}, out_rows);
        }
      }
    }
  }
}

}  // namespace npu::tile_fwk
