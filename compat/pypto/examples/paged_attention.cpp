#include "operators.h"

namespace npu::tile_fwk {

void PagedAttention(const Tensor& q, const Tensor& k_cache, const Tensor& v_cache, const Tensor& table,
                    const Tensor& lengths, Tensor& out, int heads, int page_size) {
  const int d = q.GetShape(1);
  FUNCTION("paged_attention", {q, k_cache, v_cache, table, lengths}, {out}) {
    LOOP("sequences", FunctionType::DYNAMIC_LOOP, b, LoopRange(GetInputShape(lengths, 0))) {
      const SymbolicScalar length = GetTensorData(lengths, {b});
      const SymbolicScalar pages = (length + page_size - 1) / page_size;
      const Tensor query = View(q, {heads, d}, {b * heads, 0});
      // The sums so far are relative to the largest score so far.
      Tensor largest(DT_FP32, {heads, 1}, "largest");
      Tensor total(DT_FP32, {heads, 1}, "total");
      Tensor weighted(DT_FP32, {heads, d}, "weighted");

      LOOP("pages", FunctionType::DYNAMIC_LOOP, p, LoopRange(pages), PowersOf2(4)) {
        const SymbolicScalar row = GetTensorData(table, {b, p}) * page_size;
        const SymbolicScalar tokens = std::min(length - p * page_size, page_size);
        const Tensor keys = View(k_cache, {page_size, d}, {tokens, d}, {row, 0});
        const Tensor values = View(v_cache, {page_size, d}, {tokens, d}, {row, 0});
        TileShape::Current().SetCubeTile({128, 128}, {128, 128}, {128, 128});
        TileShape::Current().SetVecTile(16, 256);
        const Tensor scores =
            Mul(Matrix::Matmul(DT_FP32, query, keys, false, true), Element(DT_FP32, 1 / std::sqrt(d)));

        IF(IsLoopBegin(p, 0)) {
          largest = Amax(scores, -1, true);
          const Tensor weights = Exp(Sub(scores, largest));
          total = Sum(weights, -1, true);
          weighted = Matrix::Matmul(DT_FP32, Cast(weights, q.GetDataType()), values);
        } ELSE {
          const Tensor before = largest;
          largest = Maximum(before, Amax(scores, -1, true));
          const Tensor decay = Exp(Sub(before, largest));
          const Tensor weights = Exp(Sub(scores, largest));
          total = Add(Mul(total, decay), Sum(weights, -1, true));
          weighted = Add(Mul(weighted, decay), Matrix::Matmul(DT_FP32, Cast(weights, q.GetDataType()), values));
        }
        IF(IsLoopEnd(p, pages)) {
          Assemble(Div(weighted, total), {b * heads, 0}, out);
        }
      }
    }
  }
}

}  // namespace npu::tile_fwk
