// Single values of any element type: what the interpreter and the constant folder compute with.
#pragma once

#include <bit>
#include <compare>
#include <cstdint>

#include "numeric/float_format.h"

namespace kw {

/// A float held as a double, or an integer or bool held as an int64. The holder knows which.
/// A uint64 from 2^63 up is held as the negative int64 with its bits, so integer_value() gives the number itself.
class Number {
 public:
  Number() = default;
  static Number of_real(double value) { return Number(std::bit_cast<int64_t>(value)); }
  static Number of_integer(int64_t value) { return Number(value); }

  double real() const { return std::bit_cast<double>(bits_); }
  int64_t integer() const { return bits_; }
  /// Compares bits: NaN equals itself, and the two zeros differ.
  auto operator<=>(const Number&) const = default;

 private:
  explicit Number(int64_t bits) : bits_(bits) {}
  int64_t bits_ = 0;
};

/// Of an integer type or bool.
inline Int128 integer_value(Number value, DType dtype) {
  return is_unsigned_integer(dtype) ? Int128{static_cast<uint64_t>(value.integer())} : Int128{value.integer()};
}
/// The ends of any type's range, which are the infinities for a float that has them.
Number least_number(DType dtype);
Number greatest_number(DType dtype);
/// Whether an integer type, or bool, has that value.
bool holds_integer(DType dtype, Int128 value);

/// The language's cast, which docs/formats.md defines. The mode must have a meaning for the types.
Number cast(Number value, DType from, DType to, Rounding rounding);
inline Number cast(Number value, DType from, DType to) { return cast(value, from, to, default_rounding(from, to)); }
inline Number number_from_real(double value, DType dtype) { return cast(Number::of_real(value), f64, dtype); }
/// `value` is an int64 or a uint64 if `dtype` is a float. Otherwise it may be anything, and wraps.
inline Number number_from_integer(Int128 value, DType dtype) {
  return cast(Number::of_integer(static_cast<int64_t>(value)), value < 0 ? i64 : u64, dtype);
}
/// Whether `value` would turn into an infinity or a NaN that it is not, as a float of this type.
bool overflows(double value, DType dtype);
inline double to_double(Number value, DType dtype) {
  if (is_unsigned_integer(dtype)) return static_cast<double>(static_cast<uint64_t>(value.integer()));
  return is_float(dtype) ? value.real() : static_cast<double>(value.integer());
}

/// The bits that stand for `value` in memory, zero-extended.
uint64_t to_bits(Number value, DType dtype);
Number from_bits(uint64_t bits, DType dtype);
Number read_number(const void* address, DType dtype);
void write_number(void* address, DType dtype, Number value);

}  // namespace kw
