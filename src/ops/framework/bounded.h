// Arithmetic for references that knows how far float32 may stray from it.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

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
  Sum() = default;

  void add(double term) {
    sum_ += term;
    magnitude_ += std::abs(term);
    squares_ += term * term;
    peak_ = std::max(peak_, std::abs(sum_));
    ++terms_;
  }
  /// Adds term(p, j) to sums[j], for each p below `count` in turn. It gives the same bits as `add`, but sooner, since
  /// two sums advance in each vector.
  template <typename Term>
  static void add_to_each(std::span<Sum> sums, int64_t count, const Term& term);

  double value() const { return sum_; }
  /// The root of the sum of the terms' squares.
  double norm() const { return std::sqrt(squares_); }
  /// How large a partial sum is likely to get, in any order.
  double reach() const { return std::min(magnitude_, peak_ + 3 * norm()); }
  Bounded total() const;

 private:
  Sum(double sum, double magnitude, double squares, double peak, int64_t terms)
      : sum_(sum), magnitude_(magnitude), squares_(squares), peak_(peak), terms_(terms) {}

  double sum_ = 0;
  double magnitude_ = 0;
  double squares_ = 0;
  double peak_ = 0;
  int64_t terms_ = 0;
};

template <typename Term>
void Sum::add_to_each(std::span<Sum> sums, int64_t count, const Term& term) {
  using Pair = double __attribute__((vector_size(16)));
  using Bits = int64_t __attribute__((vector_size(16)));
  const auto magnitude_of = [](Pair x) { return std::bit_cast<Pair>(std::bit_cast<Bits>(x) & INT64_MAX); };
  constexpr int64_t kTermsAtOnce = 32;  // so that what one pair of sums has read is in the cache for the next
  for (int64_t first = 0; first < count; first += kTermsAtOnce) {
    const int64_t end = std::min(first + kTermsAtOnce, count);
    for (int64_t j = 0; j + 1 < std::ssize(sums); j += 2) {
      const std::span<Sum> two = sums.subspan(j, 2);
      Pair sum{two[0].sum_, two[1].sum_}, magnitude{two[0].magnitude_, two[1].magnitude_};
      Pair squares{two[0].squares_, two[1].squares_}, peak{two[0].peak_, two[1].peak_};
      for (int64_t p = first; p < end; ++p) {
        const Pair terms{term(p, j), term(p, j + 1)};
        sum += terms;
        magnitude += magnitude_of(terms);
        squares += terms * terms;
        peak = magnitude_of(sum) > peak ? magnitude_of(sum) : peak;
      }
      two[0] = {sum[0], magnitude[0], squares[0], peak[0], two[0].terms_ + end - first};
      two[1] = {sum[1], magnitude[1], squares[1], peak[1], two[1].terms_ + end - first};
    }
    for (int64_t p = first; p < end && sums.size() % 2 != 0; ++p) sums.back().add(term(p, std::ssize(sums) - 1));
  }
}

}  // namespace kw::ops
