// The front doors of block quantisation, its inverse and its matmul.
#include "ops/library/quant/block_quant.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "numeric/float_format.h"
#include "ops/framework/views.h"
#include "support/fail.h"

namespace kw::ops {
namespace {

bool is_code(DType dtype) { return dtype == i8 || is_float8(dtype); }

template <typename T>
void require_among(std::string_view op, const char* name, const T& value, const std::vector<T>& allowed,
                   std::string_view where = "") {
  if (std::ranges::count(allowed, value) == 0)
    fail("{}: `{}` must be {}{}{}, not {}", op, name, allowed.size() > 1 ? "one of " : "", fmt::join(allowed, ", "),
         where, value);
}

void check_a2(const BlockQuantProblem& problem) {
  constexpr const char* kWhere = " for the family a2";
  require_among("block_quant", "x_dtype", name_of(problem.x), {name_of(f16), name_of(bf16)}, kWhere);
  require_among("block_quant", "dst_type", name_of(problem.y), {name_of(i8)}, kWhere);
  require_among<int64_t>("block_quant", "row_block_size", problem.attributes.block.rows, {1}, kWhere);
  require_among<int64_t>("block_quant", "col_block_size", problem.attributes.block.columns, {128}, kWhere);
  require_among("block_quant", "power_of_two", problem.attributes.power_of_two, {false}, kWhere);
}

void require_scales(std::string_view op, const char* name, const Tensor& scale, const Shape& shape, BlockSize block) {
  const Shape wanted = shape_of_scales(shape, block);
  if (scale.dtype() != f32 || scale.shape() != wanted)
    require_tensor(false, op, name, scale, "float32" + to_string(wanted));
}

Tensor with_batch(const Tensor& tensor) { return rank_of(tensor) == 3 ? tensor : with_axis(tensor, 0); }

}  // namespace

void check_blocks(std::string_view op, const Shape& shape, BlockSize block) {
  // With room to round a size up to whole blocks.
  const bool fits = checked_byte_count(i64, shape).has_value();
  if (shape.size() < 2 || shape.size() > 3 || !fits || element_count(shape) == 0)
    fail("{}: `shape` must be [m, n] or [batch, m, n], with each size above 0 and under 2^60 elements, not {}", op,
         to_string(shape));
  require_among<int64_t>(op, "row_block_size", block.rows, {1, 64, 128, 256, 512});
  require_among<int64_t>(op, "col_block_size", block.columns, {64, 128, 192, 256});
}

BlockQuantProblem::BlockQuantProblem(Shape shape, DType x, DType y, const BlockQuantAttributes& attributes)
    : shape(std::move(shape)), x(x), y(y), attributes(attributes) {
  constexpr const char* kOp = "block_quant";
  require_among(kOp, "x_dtype", name_of(x), {name_of(f16), name_of(bf16), name_of(f32)});
  require_among(kOp, "dst_type", name_of(y), {name_of(i8), name_of(hif8), name_of(f8e5m2), name_of(f8e4m3)});
  check_blocks(kOp, this->shape, attributes.block);
  if (attributes.family == Family::a2) check_a2(*this);
  const std::string for_type = fmt::format(" for {}", name_of(y));
  require_among(kOp, "round_mode", name_of(attributes.round_mode.value_or(round_mode())), {name_of(round_mode())},
                for_type);
  require_among(kOp, "dst_type_max", attributes.dst_type_max,
                y == hif8 ? std::vector<float>{0, 15, 56, 224, 32768} : std::vector<float>{0}, for_type);
  if (!std::isfinite(attributes.min_scale) || attributes.min_scale < 0)
    fail("block_quant: `min_scale` must be a finite float32 from 0 up, not {}", attributes.min_scale);
}

float BlockQuantProblem::greatest_code() const {
  if (attributes.dst_type_max > 0) return attributes.dst_type_max;
  return y == i8 ? 127 : static_cast<float>(largest_finite(y));
}

Shape BlockQuantProblem::scale_shape() const { return shape_of_scales(shape, attributes.block); }

Shape shape_of_scales(Shape shape, BlockSize block) {
  shape.end()[-2] = ceil_div(shape.end()[-2], block.rows);
  shape.back() = ceil_div(shape.back(), block.columns);
  return shape;
}

Call call_of_block_quant(const Tensor& x, const Tensor& y, const Tensor& scale,
                         const BlockQuantAttributes& attributes) {
  const BlockQuantProblem problem(x.shape(), x.dtype(), y.dtype(), attributes);
  require_tensor(y.shape() == x.shape(), "block_quant", "y", y, "of the shape of `x`");
  require_scales("block_quant", "scale", scale, x.shape(), attributes.block);
  // -0 would make the cap on the scales negative.
  HeldArguments arguments{static_cast<double>(std::abs(attributes.min_scale)), with_batch(x), with_batch(y),
                          with_batch(scale)};
  require_apart("block_quant", arguments, 2);
  return {fmt::format("block_quant {} {} {} {} {} {} {}", name_of(x.dtype()), name_of(y.dtype()), attributes.block.rows,
                      attributes.block.columns, attributes.family == Family::a2, attributes.dst_type_max,
                      attributes.power_of_two),
          [problem] { return block_quant_kernel(problem); }, std::move(arguments)};
}

Call call_of_block_dequant(const Tensor& y, const Tensor& scale, const Tensor& out, BlockSize block) {
  constexpr const char* kOp = "block_dequant";
  require_tensor(is_code(y.dtype()), kOp, "y", y, "int8 or an 8-bit float");
  check_blocks(kOp, y.shape(), block);
  require_scales(kOp, "scale", scale, y.shape(), block);
  require_tensor(is_wide_float(out.dtype()) && out.shape() == y.shape(), kOp, "out", out,
                 "float32, float16 or bfloat16, of the shape of `y`");
  HeldArguments arguments{with_batch(y), with_batch(scale), with_batch(out)};
  require_apart(kOp, arguments, 1);
  return {fmt::format("block_dequant {} {} {} {}", name_of(y.dtype()), name_of(out.dtype()), block.rows, block.columns),
          [=] { return block_dequant_kernel(y.dtype(), out.dtype(), block); }, std::move(arguments)};
}

Call call_of_block_matmul(const Tensor& a, const Tensor& a_scale, const Tensor& w, const Tensor& w_scale,
                          const Tensor& out) {
  constexpr const char* kOp = "block_matmul";
  require_tensor(is_code(a.dtype()) && a.shape().size() == 2, kOp, "a", a, "int8 or an 8-bit float, [m, k]");
  require_tensor(is_code(w.dtype()) && is_float(w.dtype()) == is_float(a.dtype()) && w.shape().size() == 2 &&
                     w.shape()[1] == a.shape()[1],
                 kOp, "w", w, "[n, k] with the k of `a`, and like it int8 or an 8-bit float");
  require_scales(kOp, "a_scale", a_scale, a.shape(), {1, kMatmulBlock});
  require_scales(kOp, "w_scale", w_scale, w.shape(), {kMatmulBlock, kMatmulBlock});
  require_tensor(is_wide_float(out.dtype()) && out.shape() == Shape{a.shape()[0], w.shape()[0]}, kOp, "out", out,
                 "float32, float16 or bfloat16, [m, n]");
  HeldArguments arguments{a, a_scale, w, w_scale, out};
  require_apart(kOp, arguments, 1);
  const auto rows = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(a.shape()[0], kMatmulBlock)));
  return {fmt::format("block_matmul {} {} {} {}", name_of(a.dtype()), name_of(w.dtype()), name_of(out.dtype()), rows),
          [=] { return block_matmul_kernel(a.dtype(), w.dtype(), out.dtype(), rows); }, std::move(arguments)};
}

void block_quant(const Tensor& x, const Tensor& y, const Tensor& scale, const BlockQuantAttributes& attributes,
                 const Options& options) {
  call_of_block_quant(x, y, scale, attributes).run(options);
}

void block_dequant(const Tensor& y, const Tensor& scale, const Tensor& out, BlockSize block, const Options& options) {
  call_of_block_dequant(y, scale, out, block).run(options);
}

void block_matmul(const Tensor& a, const Tensor& a_scale, const Tensor& w, const Tensor& w_scale, const Tensor& out,
                  const Options& options) {
  call_of_block_matmul(a, a_scale, w, w_scale, out).run(options);
}

}  // namespace kw::ops
