// What the functions of hard_inputs.h share.
#pragma once

#include <functional>

#include "kernwright/tensor.h"
#include "support/random.h"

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

}  // namespace kw::ops
