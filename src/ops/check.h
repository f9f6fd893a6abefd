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

/// NaN agrees with NaN alone, and an infinity with itself.
Agreement compare(const Tensor& got, const Expected& expected);

}  // namespace kw::ops
