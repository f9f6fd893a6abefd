// Arithmetic for references that knows how far float32 may stray from it.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernwright/dtype.h"

namespace kw::ops {

/// Two roundings in float32.
inline constexpr double kFloatStep = 0x1p-23;
/// A device may flush anything smaller to zero.
inline constexpr double kLeastNormal = 0x1p-126;

/// How far a float32 sum of `terms` may be from the exact one, as a share of its partial sums. This is the growth of
/// random errors, with a wide margin, and not the worst case.
double summing_error(int64_t terms);
double rounded(double value, DType dtype);

/// An exact value, with the least and the greatest that an honest kernel may have in its place.
struct Bounded {
  Bounded(double exact = 0) : value(exact), low(exact), high(exact) {}
  /// `one` and `other` may come in either order.
  Bounded(double exact, double one, double other);
  static Bounded within(double exact, double slack) { return {exact, exact - slack, exact + slack}; }
  static Bounded within_share(double exact, double share) { return within(exact, share * std::abs(exact)); }

  /// The function must never rise, or never fall.
  template <typename Function>
  Bounded through(const Function& function) const {
    const double exact = function(value);
    return low == high ? Bounded(exact) : Bounded(exact, function(low), function(high));
  }
  Bounded rounded(DType dtype) const;
  /// For an intermediate result that some kernels round to the type, and others do not.
  Bounded perhaps_rounded(DType dtype) const;
  /// After float32 has rounded it, or flushed it to zero.
  Bounded in_float32() const;
  double slack() const { return low == high ? 0 : std::max(high - value, value - low); }

  double value;
  double low;
  double high;
};

/// Each is one operation in float32.
Bounded operator+(const Bounded& a, const Bounded& b);
Bounded operator-(const Bounded& a, const Bounded& b);
Bounded operator*(const Bounded& a, const Bounded& b);
Bounded operator/(const Bounded& a, const Bounded& b);

/// A sum that a kernel takes in float32, in any order.
class Sum {
 public:
  void add(double term) {
    sum_ += term;
    magnitude_ += std::abs(term);
    squares_ += term * term;
    peak_ = std::max(peak_, std::abs(sum_));
    ++terms_;
  }

  double value() const { return sum_; }
  /// The root of the sum of the terms' squares.
  double norm() const { return std::sqrt(squares_); }
  /// How large a partial sum is likely to get, in any order.
  double reach() const { return std::min(magnitude_, peak_ + 3 * norm()); }
  Bounded total() const;

 private:
  double sum_ = 0;
  double magnitude_ = 0;
  double squares_ = 0;
  double peak_ = 0;
  int64_t terms_ = 0;
};

}  // namespace kw::ops
