#include "ops/framework/check.h"

#include <cmath>

#include "numeric/dtype.h"
#include "numeric/index_range.h"
#include "ops/framework/parallel.h"
#include "support/fail.h"

namespace kw::ops {
namespace {

/// What the limits come to for very many elements. Fewer get kStandardErrors more.
constexpr double kMostRms = 1.15;
constexpr double kMostBias = 0.1;
constexpr double kStandardErrors = 6;

/// How many elements have the value of one that is picked at random. Equal values have equal errors.
double multiplicity(const Expected& expected, int64_t first, int64_t end) {
  std::vector<double> values;
  for (int64_t i = first; i < end; ++i)
    if (expected.deviations[i] > 0) values.push_back(std::abs(expected.values[i]));
  std::ranges::sort(values);
  double pairs = 0, run = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    run = i > 0 && values[i] == values[i - 1] ? run + 1 : 1;
    pairs += 2 * run - 1;
  }
  return pairs / static_cast<double>(values.size());
}

Scatter scatter_of(const std::function<double(int64_t)>& got, const Expected& expected, int64_t first, int64_t end) {
  double count = 0, squares = 0, weights = 0, squared_weights = 0, lean = 0, drift = 0;
  for (int64_t i = first; i < end; ++i) {
    const double deviation = expected.deviations[i], error = (got(i) - expected.values[i]) / deviation;
    if (!std::isfinite(error)) continue;
    // A bias is a share of the value, so it shows best where that is large beside the deviation and the drift.
    const double magnitude = std::abs(expected.values[i]),
                 clearance = magnitude / std::max(expected.drifts[i], kLeastNormal);
    const double may_drift = expected.drifts[i] / deviation, weight = magnitude / deviation * clearance * clearance;
    count += 1;
    squares += error * error;
    weights += weight;
    squared_weights += weight * weight;
    lean += weight * (expected.values[i] < 0 ? -error : error);
    drift += weight * may_drift;
  }
  if (count == 0) return {};
  if (weights == 0) weights = 1;
  const auto with_limits = [&](double repeats) {
    return Scatter{std::sqrt(squares / count), kMostRms + kStandardErrors * std::sqrt(repeats / (2 * count)),
                   lean / weights,
                   kMostBias + (drift + kStandardErrors * std::sqrt(repeats * squared_weights)) / weights};
  };
  const Scatter independent = with_limits(1);
  return independent.share() <= 1 ? independent : with_limits(multiplicity(expected, first, end));
}

std::string text_of(const Scatter& scatter) {
  return fmt::format("RMS {:.3g} (at most {:.3g}), bias {:.2g} (within {:.2g})", scatter.rms, scatter.most_rms,
                     scatter.bias, scatter.most_bias);
}

}  // namespace

std::string Statistics::text() const {
  std::string line = "errors, as multiples of honest rounding's: " + text_of(whole);
  if (bad_rows > 0)
    line += fmt::format("; {} of {} rows fail, and the worst is {} with {}", bad_rows, rows, to_string(worst_row_index),
                        text_of(worst_row));
  return line;
}

std::optional<Statistics> statistics_of(const std::function<double(int64_t)>& got, const Shape& shape,
                                        const Expected& expected) {
  if (expected.deviations.empty() || shape.empty()) return std::nullopt;
  Statistics found;
  found.whole = scatter_of(got, expected, 0, element_count(shape));
  found.rows = element_count(shape) / shape.back();
  int64_t worst = 0;
  for (int64_t row = 0; row < found.rows; ++row) {
    const Scatter scatter = scatter_of(got, expected, row * shape.back(), (row + 1) * shape.back());
    found.bad_rows += scatter.share() > 1 ? 1 : 0;
    if (scatter.share() <= found.worst_row.share()) continue;
    found.worst_row = scatter;
    worst = row;
  }
  found.worst_row_index = index_at({shape.begin(), shape.end() - 1}, worst);
  return found;
}

double error_between(long double got, long double wanted) {
  if (got == wanted || (std::isnan(got) && std::isnan(wanted))) return 0;
  return std::isfinite(got) && std::isfinite(wanted) ? static_cast<double>(std::abs(got - wanted)) : HUGE_VAL;
}

Agreement compare(const Tensor& got, const Expected& expected) {
  Agreement result;
  const std::vector<double> values = values_of(got);
  for (int64_t i = 0; i < got.count(); ++i) {
    const double value = values[i], error = error_between(value, expected.values.at(i));
    const bool is_admitted = expected.admits(i, value);
    if (error == 0 || (is_admitted && std::isinf(error))) continue;
    const double ratio = std::isfinite(error) ? error / expected.tolerance(i, value) : HUGE_VAL;
    // A value on the far side of the exact one from both bounds may be nearer to it than they are.
    const double share = is_admitted ? std::min(ratio, 1.0) : std::max(ratio, std::nextafter(1.0, 2.0));
    result.max_error = std::max(result.max_error, error);
    result.mismatches += is_admitted ? 0 : 1;
    if (share > result.worst_share) {
      result.worst = i;
      result.worst_share = share;
    }
  }
  result.statistics = statistics_of([&](int64_t i) { return values[i]; }, got.shape(), expected);
  return result;
}

Tolerance tolerance_by_type(const std::function<double(int64_t)>& wanted, int64_t count, double step) {
  const double summing = step < kFloatStep ? 1e-12 : 1e-5;
  std::vector<double> magnitudes;
  for (int64_t i = 0; i < count; ++i)
    if (const double value = wanted(i); std::isfinite(value) && value != 0) magnitudes.push_back(std::abs(value));
  const double relative = std::max(2 * step, summing);
  if (magnitudes.empty()) return {0, relative};
  // A few huge values, or a mask of them, must not excuse the rest.
  const auto small = magnitudes.begin() + std::ssize(magnitudes) / 10;
  std::ranges::nth_element(magnitudes, small);
  return {summing * std::min(std::ranges::max(magnitudes), 1000 * *small), relative};
}

}  // namespace kw::ops
