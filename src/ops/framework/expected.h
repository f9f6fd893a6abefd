// What an output should be, and what an honest kernel may give instead. docs/golden.md explains the bounds.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ops/framework/bounded.h"

namespace kw::ops {

struct Expected {
  /// Each element must be just this, until it is set.
  Expected(DType dtype, std::vector<double> exact)
      : dtype(dtype), values(std::move(exact)), low(values), high(values) {}

  /// The element may be whatever one rounding to the type makes of `result`.
  void set(int64_t position, const Bounded& result);

  /// NaN agrees with NaN alone, unless the element has no bounds at all.
  bool admits(int64_t position, double got) const;
  /// How far the element may be from its value, on the side where `got` is.
  double tolerance(int64_t position, double got) const;
  /// Of each element, on either side, from a value that may itself have been rounded otherwise.
  std::vector<double> tolerances() const;

  DType dtype;
  /// Before the last rounding, where that matters.
  std::vector<double> values;
  /// Values of the type.
  std::vector<double> low;
  std::vector<double> high;
  /// For the statistical tests, or empty: the standard deviation of each element's honest error, which is 0 for one
  /// that takes no part in them, and how much of that error may be the same in every element.
  std::vector<double> deviations;
  std::vector<double> drifts;
};

/// The distance between neighbouring values of the type, around `value`.
double unit_in_last_place(double value, DType dtype);

using NamedExpected = std::map<std::string, Expected>;

}  // namespace kw::ops
