// What the parts of the matmul operator share.
#pragma once

#include "kernwright/language.h"
#include "kernwright/ops.h"
#include "ops/framework/operator.h"
#include "target/cpu.h"

namespace kw::ops {

/// The bits of a float32 that Ascend keeps of a scale, which are also their place in a scale word.
inline constexpr uint32_t kScaleBits = 0xFFFFE000;

/// The most products of int8 that int32 can always sum.
inline constexpr int64_t kDeepestInInt32 = 131'071;

struct MatmulTiles {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  /// Whether the sums are kept as [columns, rows].
  bool transposed;
  /// Whether one tile must hold the whole depth. Then no sums are kept from one tile to the next.
  bool covers_depth = false;
  /// Whether the depth is summed in parts. Integer parts are then added in int64.
  bool is_deep = false;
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

/// For `a` [..., m, k] and `b` [..., k, n], of which only the layouts and the last sizes count.
MatmulTiles choose_tiles(const Tensor& a, const Tensor& b, const TargetInfo& target = host_target());
/// Others that tuning may try, with their names.
std::vector<std::pair<std::string, MatmulTiles>> other_tiles(const MatmulTiles& usual);
/// The step that cuts `size` into the fewest tiles, all about as long, and keeps them aligned to NZ's blocks.
Value even_step(Builder& k, const Value& size, int64_t capacity);

/// A place in one operand of a product: its batch, and its first row or column.
struct ProductOperand {
  TensorRef tensor;
  Indices batch;
  Value first;
  Dim count;
};
/// One tile of sums, [rows, columns]. Integer ones never wrap.
Value product_tile(Builder& k, const MatmulTiles& tile, const ProductOperand& a, const ProductOperand& b);

/// As float32. Integers are added exactly, and rounded once.
Value add_bias(const Value& sums, const Value& bias);

Kernel matmul_kernel(const MatmulVariant& variant);

/// Checks everything but the output, and gives its shape.
Shape matmul_shape(const Tensor& a, const Tensor& b, const MatmulAttributes& attributes);
void check_matmul_output_type(DType a, DType out, bool scaled);
Call plan_matmul(const Tensor& a, const Tensor& b, const Tensor& out, const MatmulAttributes& attributes,
                 const TargetInfo& target = host_target());

Expected matmul_reference(const Tensor& a, const Tensor& b, const MatmulAttributes& attributes, DType out);

Operator matmul_operator();

}  // namespace kw::ops
