#include "numeric/portable_math.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "numeric/float_format.h"

namespace kw {

double portable_exp(double x) {
  if (std::isnan(x)) return x;
  constexpr double kBeyondRange = 750;
  x = std::clamp(x, -kBeyondRange, kBeyondRange);
  // x = n ln 2 + r. The first part of ln 2 is short enough that its multiples are exact.
  constexpr double kLn2High = 0x1.62e42feep-1;
  constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
  const auto n = static_cast<int>(x * std::numbers::log2e + (x < 0 ? -0.5 : 0.5));
  const double r = x - n * kLn2High - n * kLn2Low;
  double series = 1;
  for (int term = 14; term > 0; --term) series = 1 + series * r / term;
  return series * power_of_two(n / 2) * power_of_two(n - n / 2);
}

}  // namespace kw
