#pragma once

#include "ops/operator.h"

namespace kw::ops {

struct Agreement {
  int64_t mismatches = 0;
  double max_error = 0;
  /// The element whose error is the largest share of its tolerance, and that share.
  int64_t worst = 0;
  double worst_share = 0;
};

/// NaN agrees with NaN alone, and an infinity with itself. Against anything else their error is infinite.
double error_between(double got, double wanted);
Agreement compare(const Tensor& got, const Expected& expected);

/// The absolute and the relative tolerance when nothing is known of how a result was summed: a little of the largest
/// value, and two steps of the type.
std::pair<double, double> tolerance_by_type(const Tensor& wanted);

}  // namespace kw::ops
