#include "numeric/float_format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace kw {
namespace {

uint32_t sign_bit(FloatFormat format) { return 1U << (format.exponent_bits + format.mantissa_bits); }
uint32_t infinity_code(FloatFormat format) { return ((1U << format.exponent_bits) - 1) << format.mantissa_bits; }
int least_normal_exponent(FloatFormat format) { return 2 - (1 << (format.exponent_bits - 1)); }

uint64_t shift_right_to_nearest_even(uint64_t value, int shift) {
  if (shift <= 0) return value << -shift;
  if (shift >= 64) return 0;
  const uint64_t kept = value >> shift;
  const uint64_t rest = value - (kept << shift);
  const uint64_t half = uint64_t{1} << (shift - 1);
  return kept + (rest > half || (rest == half && kept % 2 == 1) ? 1 : 0);
}

/// The code nearest to significand * 2^exponent.
uint32_t encode_magnitude(FloatFormat format, uint64_t significand, int exponent) {
  if (significand == 0) return 0;
  const int least = least_normal_exponent(format);
  const int binade = std::max(63 - std::countl_zero(significand) + exponent, least);
  const uint64_t steps = shift_right_to_nearest_even(significand, binade - format.mantissa_bits - exponent);
  // The implicit one in `steps` carries into the exponent field, as does rounding up out of the binade.
  const uint64_t code = (static_cast<uint64_t>(binade - least) << format.mantissa_bits) + steps;
  return static_cast<uint32_t>(std::min<uint64_t>(code, infinity_code(format)));
}

}  // namespace

uint32_t FloatFormat::encode(double value) const {
  const uint32_t sign = std::signbit(value) ? sign_bit(*this) : 0;
  if (std::isnan(value)) return sign | infinity_code(*this) | (1U << (mantissa_bits - 1));
  const auto bits = std::bit_cast<uint64_t>(std::abs(value));
  const auto field = static_cast<int>(bits >> 52);
  const uint64_t one = uint64_t{1} << 52;
  return sign | encode_magnitude(*this, bits % one + (field > 0 ? one : 0), std::max(field, 1) - 1075);
}

uint32_t FloatFormat::encode(int64_t value) const {
  const auto bits = static_cast<uint64_t>(value);
  return value < 0 ? sign_bit(*this) | encode_magnitude(*this, -bits, 0) : encode_magnitude(*this, bits, 0);
}

double FloatFormat::decode(uint32_t code) const {
  const double sign = (code & sign_bit(*this)) != 0 ? -1 : 1;
  const uint32_t magnitude = code & (sign_bit(*this) - 1);
  if (magnitude > infinity_code(*this)) return std::numeric_limits<double>::quiet_NaN();
  if (magnitude == infinity_code(*this)) return sign * std::numeric_limits<double>::infinity();
  const auto field = static_cast<int>(magnitude >> mantissa_bits);
  const uint32_t one = 1U << mantissa_bits;
  const int exponent = std::max(field, 1) - 1 + least_normal_exponent(*this) - mantissa_bits;
  const auto step = std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
  return sign * (magnitude % one + (field > 0 ? one : 0)) * step;
}

FloatFormat format_of(DType dtype) {
  if (dtype == f16) return {5, 10};
  return {8, dtype == bf16 ? 7 : 23};
}

}  // namespace kw
