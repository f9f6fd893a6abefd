#include "ops/library/attention/softmax_average.h"

#include <unordered_map>

#include "ops/library/attention/attention.h"

namespace kw::ops {
namespace {

/// From near 0 for many different weights, whose rounding errors cancel, to 1 for a few or for equal ones.
double concentration(const std::vector<Bounded>& scores, const std::vector<double>& weights, double rounding) {
  std::unordered_map<double, double> alike(scores.size());
  double squares = 0;
  for (size_t key = 0; key < scores.size(); ++key) {
    double& mass = alike[std::floor(8 * scores[key].value / rounding)];
    squares += weights[key] * (weights[key] + 2 * mass);
    mass += weights[key];
  }
  return std::min(1.0, 2.5 * std::sqrt(squares));
}

}  // namespace

std::vector<Bounded> scores_of(const std::vector<Channels>& parts, double scale) {
  constexpr size_t kKeysAtOnce = 16;
  std::vector<Sum> sums(parts[0].keys.size());
  for (size_t first = 0; first < sums.size(); first += kKeysAtOnce)
    for (const Channels& part : parts)
      Sum::add_to_each(std::span(sums).subspan(first, std::min(kKeysAtOnce, sums.size() - first)), part.width,
                       [&](int64_t c, int64_t key) { return part.query[c] * part.keys[first + key][c]; });
  std::vector<Bounded> scores(sums.size());
  std::ranges::transform(sums, scores.begin(), [&](const Sum& sum) { return sum.total() * scale; });
  return scores;
}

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

void SoftmaxAverage::store(Result& out, int64_t first, int64_t width, const std::vector<const double*>& values) const {
  std::vector<Sum> sums(width), underflows(width);
  Sum::add_to_each(sums, std::ssize(weights_), [&](int64_t key, int64_t c) { return weights_[key] * values[key][c]; });
  for (size_t key = 0; key < weights_.size(); ++key) {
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

SoftmaxAverage attend_to_rows(Reference& r, int64_t head, const Array& latent, const Array& rotary, const Shape& rows) {
  const int64_t heads = r.size("heads"), kv_head = head % heads / (heads / r.size("kv_heads"));
  const auto channels = [&](const Array& queries, const Array& keys) {
    const int64_t width = queries.shape.back();
    Channels part{queries.values.data() + head * width, {}, width};
    for (const int64_t row : rows) part.keys.push_back(keys.values.data() + row * keys.shape.back() + kv_head * width);
    return part;
  };
  for (const int64_t row : rows) latent.position({row, 0});  // refuses a row that is not there
  const std::vector parts{channels(r["q"], latent), channels(r["q_rope"], rotary)};
  SoftmaxAverage average(scores_of(parts, scale_of(r.settings, r.size("d") + r.size("r"))), latent.dtype);
  average.store(r.result("out"), head * r.size("d"), r.size("d"), parts[0].keys);
  return average;
}

}  // namespace kw::ops
