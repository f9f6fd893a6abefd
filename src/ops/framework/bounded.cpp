#include "ops/framework/bounded.h"

#include <bit>

#include "numeric/number.h"

namespace kw::ops {
namespace {

/// No kernel that is worth having adds more terms than this to one running sum.
constexpr int64_t kLongestChain = 8192;

Bounded among(double exact, std::initializer_list<double> corners) {
  return Bounded(exact, std::min(corners), std::max(corners)).in_float32();
}

}  // namespace

double summing_error(int64_t terms) { return (8 + 2 * std::sqrt(static_cast<double>(terms))) * kFloatStep; }

double rounded(double value, DType dtype) {
  // References spend much of their time here, so a number well within a float's range has a short way.
  const DTypeInfo& type = info_of(dtype);
  const auto bits = std::bit_cast<uint64_t>(value);
  const int exponent = static_cast<int>(bits >> 52 & 0x7FF) - 1023;
  if (!is_wide_float(dtype) || std::abs(exponent) >= (1 << (type.exponent_bits - 1)) - 1)
    return to_double(number_from_real(value, dtype), dtype);
  const int dropped = 52 - type.mantissa_bits;
  const uint64_t to_even = (uint64_t{1} << (dropped - 1)) - 1 + (bits >> dropped & 1);
  return std::bit_cast<double>((bits + to_even) >> dropped << dropped);
}

Bounded::Bounded(double exact, double one, double other)
    : value(exact), low(std::fmin(exact, std::fmin(one, other))), high(std::fmax(exact, std::fmax(one, other))) {
  if (std::isnan(exact)) low = high = exact;
}

Bounded Bounded::rounded(DType dtype) const {
  return through([dtype](double x) { return ops::rounded(x, dtype); });
}

Bounded Bounded::perhaps_rounded(DType dtype) const {
  const Bounded narrow = rounded(dtype);
  return {value, std::fmin(low, narrow.low), std::fmax(high, narrow.high)};
}

Bounded Bounded::in_float32() const {
  const auto error = [](double x) { return std::abs(x) < kLeastNormal ? kLeastNormal : kFloatStep * std::abs(x); };
  // What is exact stays so, and a tie then has only one right rounding.
  if (low == high && (value == 0 || std::abs(value) >= kLeastNormal) && ops::rounded(value, f32) == value) return *this;
  return {value, low - error(low), high + error(high)};
}

Bounded operator+(const Bounded& a, const Bounded& b) {
  return among(a.value + b.value, {a.low + b.low, a.high + b.high});
}

Bounded operator-(const Bounded& a, const Bounded& b) { return a + Bounded(-b.value, -b.high, -b.low); }

Bounded operator*(const Bounded& a, const Bounded& b) {
  return among(a.value * b.value, {a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
}

/// As a product with the reciprocal, which is how many devices divide.
Bounded operator/(const Bounded& a, const Bounded& b) {
  const Bounded product = a * b.through([](double x) { return 1 / x; }).in_float32();
  return {a.value / b.value, product.low, product.high};
}

Bounded Sum::total() const {
  // Errors may also all fall one way: those of equal terms, or less so those of a matrix unit that truncates.
  const double alike = magnitude_ > 0 ? std::max(std::abs(sum_) / magnitude_, 0.125) : 0;
  const double one_way = 0x1p-25 * alike * static_cast<double>(std::min(terms_, kLongestChain)) * std::abs(sum_);
  const double flushed = magnitude_ > 0 ? static_cast<double>(terms_) * kLeastNormal : 0;
  return Bounded::within(sum_, summing_error(terms_) * reach() + one_way + flushed);
}

}  // namespace kw::ops
