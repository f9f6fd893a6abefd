// What the parts of the matmul operator share.
#pragma once

#include "kernwright/ops.h"
#include "ops/operator.h"

namespace kw::ops {

/// The bits of a float32 that Ascend keeps of a scale, which are also their place in a scale word.
inline constexpr uint32_t kScaleBits = 0xFFFFE000;

struct MatmulTiles {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  /// Whether the sums are kept as [columns, rows].
  bool transposed;
};

/// All that a kernel is specialised for. Its tensors are a [..., m, k] and b [..., k, n], then bias [n] and
/// scale [n] or [1] if there are any, and out [..., m, n].
struct MatmulVariant {
  DType a;
  DType b;
  DType out;
  std::optional<DType> bias;
  std::optional<DType> scale;
  bool scale_per_column;
  bool relu;
  size_t batch_rank;
  MatmulTiles tiles;
};

Kernel matmul_kernel(const MatmulVariant& variant);

/// Checks everything but the output, and gives its shape.
Shape matmul_shape(const Tensor& a, const Tensor& b, const MatmulAttributes& attributes);
void check_matmul_output_type(DType a, DType out, bool scaled);
Call plan_matmul(const Tensor& a, const Tensor& b, const Tensor& out, const MatmulAttributes& attributes);

Expected matmul_reference(const Tensor& a, const Tensor& b, const MatmulAttributes& attributes, DType out);

Operator matmul_operator();

}  // namespace kw::ops
