#include "ops/check.h"

#include <cmath>

namespace kw::ops {

Agreement compare(const Tensor& got, const Expected& expected) {
  Agreement result;
  for (int64_t i = 0; i < got.count(); ++i) {
    const double value = got.get(i);
    const double wanted = expected.values.at(i);
    if (value == wanted || (std::isnan(value) && std::isnan(wanted))) continue;
    const bool finite = std::isfinite(value) && std::isfinite(wanted);
    const double error = finite ? std::abs(value - wanted) : HUGE_VAL;
    const double share = finite ? error / expected.tolerances.at(i) : HUGE_VAL;
    result.max_error = std::max(result.max_error, error);
    result.mismatches += share > 1 ? 1 : 0;
    if (share > result.worst_share) {
      result.worst = i;
      result.worst_share = share;
    }
  }
  return result;
}

}  // namespace kw::ops
