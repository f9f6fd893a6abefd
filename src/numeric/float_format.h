// Floats as bits. Encoding uses integers alone, so it rounds once and the same on every machine.
#pragma once

#include <cstdint>

#include "numeric/rounding.h"

namespace kw {

/// It holds every integer of every type.
__extension__ using Int128 = __int128;

/// Any float or integer, exactly. If finite, it is ±significand * 2^exponent.
struct Exact {
  enum class Kind : uint8_t { finite, infinite, nan };

  static Exact of(double value);
  static Exact of_integer(Int128 value);
  /// The floor of the logarithm of a magnitude above 0.
  int binade() const;

  Kind kind;
  bool negative;
  uint64_t significand;
  int exponent;
};

/// A format with fixed fields: every float but HiFloat8.
struct FloatFormat {
  int exponent_bits;
  int mantissa_bits;
  /// Without infinities, the top exponent holds numbers too, and only all ones is NaN.
  bool has_infinity = true;

  int least_normal_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
  uint64_t sign_bit() const { return uint64_t{1} << (exponent_bits + mantissa_bits); }
  /// Infinity, or else NaN. The largest finite value has the code before.
  uint64_t overflow_code() const { return sign_bit() - (has_infinity ? uint64_t{1} << mantissa_bits : 1); }
  uint64_t nan_code() const { return overflow_code() | (uint64_t{1} << (mantissa_bits - 1)); }

  uint64_t encode(const Exact& value, Rounding rounding) const;
  double decode(uint64_t code) const;
};

FloatFormat format_of(DType dtype);

double largest_finite(DType dtype);
double least_positive(DType dtype);
/// The most that two neighbouring normal values differ by, as a share of the smaller.
double relative_step(DType dtype);

/// For an exponent that a normal double can have.
double power_of_two(int exponent);

}  // namespace kw
