// Block quantisation, its inverse and its matmul, from their definitions. The first two round to float32 at each step.
#include <cmath>
#include <limits>

#include "numeric/number.h"
#include "ops/library/quant/block_quant.h"

namespace kw::ops {
namespace {

/// Finds the scale of each element of a batch of matrices.
struct Blocks {
  const Shape& shape;
  BlockSize size;

  int64_t of(int64_t position) const {
    const int64_t rows = shape.end()[-2];
    const int64_t columns = shape.back();
    const int64_t block_row =
        position / columns / rows * ceil_div(rows, size.rows) + position / columns % rows / size.rows;
    return block_row * ceil_div(columns, size.columns) + position % columns / size.columns;
  }
};

float zero_if_subnormal(float value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value;
}
float divide_as_950(float a, float b) { return zero_if_subnormal(zero_if_subnormal(a) / zero_if_subnormal(b)); }

float scale_on_950(float largest, const BlockQuantProblem& problem) {
  float scale = divide_as_950(largest, problem.greatest_code());
  if (!std::isfinite(scale)) return scale;
  if (problem.attributes.min_scale > 0) scale = std::min(scale, divide_as_950(1, problem.attributes.min_scale));
  if (!problem.attributes.power_of_two) return scale;
  float power = std::numeric_limits<float>::min();
  while (power < scale) power *= 2;
  return power;
}

// In these two, std::min and std::max pass on a NaN because it comes first.
float scale_on_a2(float largest, float min_scale) {
  const float scale = largest * (1.0F / 127);
  return min_scale > 0 ? std::min(scale, 1 / min_scale) : scale;
}

float gain_on_a2(float largest, float min_scale) {
  const float gain = 1 / largest * 127;
  return min_scale > 0 ? std::max(gain, min_scale) : gain;
}

std::vector<double> all_of(const Tensor& tensor) {
  std::vector<double> values(tensor.count());
  for (int64_t i = 0; i < tensor.count(); ++i) values[i] = tensor.get(i);
  return values;
}

}  // namespace

NamedExpected block_quant_reference(const Tensor& x, const BlockQuantProblem& problem) {
  const Blocks blocks{x.shape(), problem.attributes.block};
  const bool a2 = problem.attributes.family == Family::a2;
  std::vector<double> values = all_of(x);
  std::vector<float> largest(element_count(problem.scale_shape()));
  for (int64_t i = 0; i < x.count(); ++i) {
    float& so_far = largest[blocks.of(i)];
    if (std::isnan(values[i]) || std::abs(values[i]) > so_far) so_far = static_cast<float>(std::abs(values[i]));
  }
  std::vector<double> scales(largest.size());
  for (size_t block = 0; block < largest.size(); ++block)
    scales[block] =
        a2 ? scale_on_a2(largest[block], problem.attributes.min_scale) : scale_on_950(largest[block], problem);
  // A device's divider may be a last bit off: in a scale, and so in a code that is next to a tie.
  const bool is_exact = problem.attributes.power_of_two;
  Expected y(problem.y, values), scale(f32, scales);
  for (int64_t block = 0; block < std::ssize(scales) && !is_exact; ++block)
    scale.set(block, Bounded::within_share(scales[block], kFloatStep));
  const auto code = [&](double scaled) {
    return to_double(cast(Number::of_real(scaled), f32, problem.y, {problem.round_mode(), true}), problem.y);
  };
  for (int64_t i = 0; i < x.count(); ++i) {
    const auto value = static_cast<float>(values[i]);
    const float scaled = a2 ? value * gain_on_a2(largest[blocks.of(i)], problem.attributes.min_scale)
                            : divide_as_950(value, static_cast<float>(scales[blocks.of(i)]));
    y.set(i, Bounded::within_share(scaled, is_exact ? 0 : 3 * kFloatStep).through(code));
  }
  return {{"y", std::move(y)}, {"scale", std::move(scale)}};
}

Expected block_dequant_reference(const Tensor& y, const Tensor& scale, BlockSize block, DType out) {
  std::vector<double> values = all_of(y);
  for (int64_t i = 0; i < y.count(); ++i)
    values[i] = cast(number_from_real(values[i] * scale.get(Blocks{y.shape(), block}.of(i)), f32), f32, out).real();
  return {out, std::move(values)};
}

Expected block_matmul_reference(const Tensor& a, const Tensor& a_scale, const Tensor& w, const Tensor& w_scale,
                                DType out) {
  const auto dequantised = [](const Tensor& codes, const Tensor& scale, int64_t block_rows) {
    std::vector<double> values = all_of(codes);
    for (int64_t i = 0; i < codes.count(); ++i)
      values[i] *= scale.get(Blocks{codes.shape(), {block_rows, kMatmulBlock}}.of(i));
    return values;
  };
  const std::vector<double> left = dequantised(a, a_scale, 1);
  const std::vector<double> right = dequantised(w, w_scale, kMatmulBlock);
  const int64_t n = w.shape()[0];
  const int64_t k = w.shape()[1];
  const int64_t count = a.shape()[0] * n;
  Expected expected(out, std::vector<double>(count));
  for (int64_t i = 0; i < count; ++i) {
    Sum sum;
    for (int64_t p = 0; p < k; ++p) sum.add(left[i / n * k + p] * right[i % n * k + p]);
    expected.set(i, sum.total());
  }
  return expected;
}

}  // namespace kw::ops
