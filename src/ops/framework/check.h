// Whether a result is as expected.
#pragma once

#include <functional>
#include <optional>

#include "kernwright/tensor.h"
#include "ops/framework/expected.h"

namespace kw::ops {

/// The errors of some elements taken together, in standard deviations of an honest kernel's error.
struct Scatter {
  double rms = 0;
  double most_rms = 1;
  double bias = 0;  ///< Positive if they lie away from zero.
  double most_bias = 1;

  /// Above 1 if they fail.
  double share() const { return std::max(rms / most_rms, std::abs(bias) / most_bias); }
};

/// A row is the last axis.
struct Statistics {
  Scatter whole;
  int64_t rows = 0;
  int64_t bad_rows = 0;
  Shape worst_row_index;
  Scatter worst_row;

  bool passed() const { return whole.share() <= 1 && bad_rows == 0; }
  /// One line.
  std::string text() const;
};

/// Nothing unless `expected` has deviations. `got` gives an element by its row-major position.
std::optional<Statistics> statistics_of(const std::function<double(int64_t)>& got, const Shape& shape,
                                        const Expected& expected);

struct Agreement {
  int64_t mismatches = 0;
  double max_error = 0;
  /// The element whose error is the largest share of its tolerance, and that share.
  int64_t worst = 0;
  double worst_share = 0;
  std::optional<Statistics> statistics;

  bool passed() const { return mismatches == 0 && (!statistics || statistics->passed()); }
};

/// NaN agrees with NaN alone, and an infinity with itself. Against anything else their error is infinite.
double error_between(long double got, long double wanted);
Agreement compare(const Tensor& got, const Expected& expected);

/// An element may lie absolute + relative * |wanted| from what is wanted.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

/// For floats of 16 bits or more, when nothing is known of how they were summed. `step` is their type's relative one.
Tolerance tolerance_by_type(const std::function<double(int64_t)>& wanted, int64_t count, double step);

}  // namespace kw::ops
