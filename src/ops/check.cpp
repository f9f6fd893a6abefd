#include "ops/check.h"

#include <cmath>

#include "numeric/float_format.h"

namespace kw::ops {

double error_between(double got, double wanted) {
  if (got == wanted || (std::isnan(got) && std::isnan(wanted))) return 0;
  return std::isfinite(got) && std::isfinite(wanted) ? std::abs(got - wanted) : HUGE_VAL;
}

Agreement compare(const Tensor& got, const Expected& expected) {
  Agreement result;
  for (int64_t i = 0; i < got.count(); ++i) {
    const double error = error_between(got.get(i), expected.values.at(i));
    if (error == 0 || std::isinf(expected.tolerances.at(i))) continue;
    const double share = std::isfinite(error) ? error / expected.tolerance(i) : HUGE_VAL;
    result.max_error = std::max(result.max_error, error);
    result.mismatches += share > 1 ? 1 : 0;
    if (share > result.worst_share) {
      result.worst = i;
      result.worst_share = share;
    }
  }
  return result;
}

std::pair<double, double> tolerance_by_type(const Tensor& wanted) {
  if (!is_float(wanted.dtype())) return {0, 0};
  double largest = 0;
  for (int64_t i = 0; i < wanted.count(); ++i)
    if (const double value = wanted.get(i); std::isfinite(value)) largest = std::max(largest, std::abs(value));
  return {1e-5 * largest, 2 * relative_step(wanted.dtype())};
}

}  // namespace kw::ops
