// What an operator's `harden` is made of. None may use libm, so that a seed gives the same bytes on every machine.
#pragma once

#include <functional>

#include "ops/framework/operator.h"

namespace kw::ops {

/// exp of the first overflows float32, and of the second underflows it.
inline constexpr double kOverflows = 96;
inline constexpr double kUnderflows = -112;

using Change = std::function<double(int64_t position, double value)>;
using LineChange = std::function<double(int64_t line, int64_t place, int64_t length, double value)>;

inline void change(const Tensor& tensor, const Change& to) {
  for (int64_t i = 0; i < tensor.count(); ++i) tensor.set(i, to(i, tensor.get(i)));
}

inline void change_rows(const Tensor& tensor, int64_t length, const LineChange& to) {
  change(tensor, [&](int64_t i, double x) { return to(i / length, i % length, length, x); });
}

inline double drawn(int64_t low, int64_t high, Random& random) {
  return static_cast<double>(random.integer(low, high));
}
double either_sign(double magnitude, Random& random);
double drawn_power(int64_t low, int64_t high, Random& random);

/// At evenly spaced places, but never more than every other.
void plant(const Tensor& tensor, const std::vector<double>& values);
/// Some elements get any size for which a product of `factors` of them, or a sum of two, fits the type.
void spread(const Tensor& tensor, int factors, Random& random);

using HardenFunction = std::remove_pointer_t<Harden>;
/// Every input gets numbers of all sizes, which a narrower type would not hold: as terms, or as one of two factors.
HardenFunction harden_values, harden_factors;
/// For `gates` or `x`, which goes into a sigmoid.
HardenFunction harden_gates;
/// For the inputs of an RMS norm. In the first row, epsilon is a tenth of the mean square or so.
HardenFunction harden_norm;

}  // namespace kw::ops
