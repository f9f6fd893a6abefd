// The rules for block sizes and types, which the operators and their tiling plans share.
#include "ops/library/quant/block_quant.h"

#include <algorithm>
#include <cmath>

#include "numeric/float_format.h"
#include "support/fail.h"

namespace kw::ops {
namespace {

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
  require_among(kOp, "round_mode", name_of(attributes.round_mode.value_or(round_mode_for(y))),
                {name_of(round_mode_for(y))}, for_type);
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

BlockSize block_of(const Settings& settings) {
  return {settings.integer("row_block_size", 1), settings.integer("col_block_size", 1)};
}

BlockQuantAttributes block_quant_attributes(const Settings& settings) {
  BlockQuantAttributes attributes{
      .block = block_of(settings),
      .family = settings.choice("family", {"950", "a2", "a3"}) == "950" ? Family::ascend950 : Family::a2,
      .min_scale = static_cast<float>(settings.real("min_scale")),
      .dst_type_max = static_cast<float>(settings.real("dst_type_max")),
      .power_of_two = settings.flag("power_of_two")};
  if (!settings.given("round_mode")) return attributes;
  attributes.round_mode = round_named(settings.text("round_mode"));
  if (!attributes.round_mode)
    fail("`round_mode` must be rint, or round for hifloat8, not `{}`", settings.text("round_mode"));
  return attributes;
}

}  // namespace kw::ops
