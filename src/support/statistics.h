#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace kw {

/// At least one value.
class Sample {
 public:
  explicit Sample(std::vector<double> values) : values_(std::move(values)) { std::ranges::sort(values_); }

  size_t size() const { return values_.size(); }
  double mean() const { return std::reduce(values_.begin(), values_.end()) / static_cast<double>(size()); }
  double median() const { return quantile(0.5); }
  /// Linear between the values.
  double quantile(double share) const {
    const double place = share * static_cast<double>(size() - 1);
    const auto below = static_cast<size_t>(place);
    return std::lerp(values_[below], values_[std::min(below + 1, size() - 1)], place - static_cast<double>(below));
  }
  /// Of the population.
  double deviation() const {
    const double centre = mean();
    double squares = 0;
    for (const double value : values_) squares += (value - centre) * (value - centre);
    return std::sqrt(squares / static_cast<double>(size()));
  }

 private:
  std::vector<double> values_;
};

/// A normal distribution has 90% of its mass within this many deviations.
inline constexpr double kNinetyPercent = 1.645;

}  // namespace kw
