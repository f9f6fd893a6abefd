#include "ops/framework/expected.h"

#include "numeric/dtype.h"
#include "numeric/float_format.h"

namespace kw::ops {

double unit_in_last_place(double value, DType dtype) {
  return value == 0 ? 0 : std::max(std::ldexp(relative_step(dtype), std::ilogb(value)), least_positive(dtype));
}

void Expected::set(int64_t position, const Bounded& result) {
  const Bounded stored = result.rounded(dtype);
  values.at(position) = is_float(dtype) && std::isfinite(stored.value) ? result.value : stored.value;
  low[position] = stored.low;
  high[position] = stored.high;
}

bool Expected::admits(int64_t position, double got) const {
  if (!std::isnan(got)) return low[position] <= got && got <= high[position];
  return std::isnan(values[position]) || (low[position] == -HUGE_VAL && high[position] == HUGE_VAL);
}

std::vector<double> Expected::tolerances() const {
  std::vector<double> all(values.size());
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    all[i] = std::max(tolerance(i, -HUGE_VAL), tolerance(i, HUGE_VAL));
    if (all[i] > 0 && is_float(dtype) && std::isfinite(values[i])) all[i] += unit_in_last_place(values[i], dtype) / 2;
  }
  return all;
}

double Expected::tolerance(int64_t position, double got) const {
  const double value = values.at(position), bound = got <= value ? low[position] : high[position];
  return std::isnan(bound - value) ? 0 : std::abs(bound - value);
}

}  // namespace kw::ops
