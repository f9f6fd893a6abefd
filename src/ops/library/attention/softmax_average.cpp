#include "ops/library/attention/softmax_average.h"

#include <unordered_map>

#include "numeric/float_format.h"
#include "numeric/portable_math.h"

namespace kw::ops {
namespace {

/// From near 0 for many different weights, whose rounding errors cancel, to 1 for a few or for equal ones.
double concentration(const std::vector<Bounded>& scores, const std::vector<double>& weights, double rounding) {
  std::unordered_map<double, double> alike;
  double squares = 0;
  for (size_t key = 0; key < scores.size(); ++key) {
    double& mass = alike[std::floor(8 * scores[key].value / rounding)];
    squares += weights[key] * (weights[key] + 2 * mass);
    mass += weights[key];
  }
  return std::min(1.0, 2.5 * std::sqrt(squares));
}

}  // namespace

SoftmaxAverage::SoftmaxAverage(const std::vector<Bounded>& scores, DType narrow) {
  if (scores.empty()) return;
  const double largest = std::ranges::max(scores, {}, &Bounded::value).value;
  double total = 0;
  for (const Bounded& score : scores) total += weights_.emplace_back(portable_exp(score.value - largest));
  for (double& weight : weights_) {
    weight /= total;
    squares_ += weight * weight;
  }
  lse_ = largest + std::log(total);
  for (const Bounded& score : scores)
    if (score.high > largest - 100) error_ = std::max(error_, score.slack() + 2 * kFloatStep * std::abs(score.value));
  error_ += summing_error(std::ssize(scores));
  if (narrow == f32 || !std::isfinite(total)) return;
  rounding_ = relative_step(narrow) / 2;
  underflow_ = least_positive(narrow) / 2;
  drift_ = rounding_ * concentration(scores, weights_, rounding_);
  for (const double weight : weights_) drift_ += weight < underflow_ ? weight : 0;
}

void SoftmaxAverage::store(Expected& out, int64_t first, int64_t width,
                           const std::vector<const double*>& values) const {
  std::vector<Sum> sums(width), underflows(width);
  for (size_t key = 0; key < weights_.size(); ++key) {
    for (int64_t c = 0; c < width; ++c) sums[c].add(weights_[key] * values[key][c]);
    if (weights_[key] * rounding_ >= underflow_) continue;
    for (int64_t c = 0; c < width; ++c) underflows[c].add(std::min(weights_[key], underflow_) * values[key][c]);
  }
  for (int64_t c = 0; c < width; ++c) {
    const double value = sums[c].value();
    const double slack = sums[c].total().slack() + error_ * (std::abs(value) + sums[c].reach()) +
                         drift_ * std::abs(value) + std::abs(underflows[c].value());
    // Each rounding is uniform within its limit. The second part is for a divisor that sums the rounded weights.
    const double limit =
        std::hypot(rounding_ * sums[c].norm(), rounding_ * value * std::sqrt(squares_), underflows[c].norm());
    out.set_noisy(first + c, Bounded::within(value, slack).in_float32(), limit / std::sqrt(3));
  }
}

}  // namespace kw::ops
