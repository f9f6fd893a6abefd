#include "numeric/float_format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "numeric/hifloat8.h"
#include "support/fail.h"

namespace kw {

Exact Exact::of(double value) {
  const auto bits = std::bit_cast<uint64_t>(std::abs(value));
  const auto field = static_cast<int>(bits >> 52);
  const uint64_t one = uint64_t{1} << 52;
  Kind kind = std::isinf(value) ? Kind::infinite : Kind::finite;
  if (std::isnan(value)) kind = Kind::nan;
  return {kind, std::signbit(value), bits % one + (field > 0 ? one : 0), std::max(field, 1) - 1075};
}

Exact Exact::of_integer(Int128 value) {
  return {Kind::finite, value < 0, static_cast<uint64_t>(value < 0 ? -value : value), 0};
}

int Exact::binade() const { return 63 - std::countl_zero(significand) + exponent; }

uint64_t FloatFormat::encode(const Exact& value, Rounding rounding) const {
  const uint64_t sign = value.negative ? sign_bit() : 0;
  if (value.kind == Exact::Kind::nan) return rounding.saturate ? 0 : sign | nan_code();
  if (value.kind == Exact::Kind::infinite) return sign | (overflow_code() - (rounding.saturate ? 1 : 0));
  if (value.significand == 0) return sign;
  const int least = least_normal_exponent();
  const int binade = std::max(value.binade(), least);
  const Between steps = Between::of(value.significand, binade - mantissa_bits - value.exponent);
  // The implicit one in the steps carries into the exponent field, as does rounding up out of the binade.
  const uint64_t code = (static_cast<uint64_t>(binade - least) << mantissa_bits) + steps.low +
                        (steps.rounds_up(rounding.mode, value.negative) ? 1 : 0);
  if (code < overflow_code()) return sign | code;
  return sign | (overflow_code() - (rounding.saturate || overflow_stays_finite(rounding.mode, value.negative) ? 1 : 0));
}

double FloatFormat::decode(uint64_t code) const {
  if (mantissa_bits == info_of(f64).mantissa_bits) return std::bit_cast<double>(code);
  const double sign = (code & sign_bit()) != 0 ? -1 : 1;
  const uint64_t magnitude = code & (sign_bit() - 1);
  if (magnitude == overflow_code() && has_infinity) return sign * std::numeric_limits<double>::infinity();
  if (magnitude >= overflow_code()) return std::copysign(std::numeric_limits<double>::quiet_NaN(), sign);
  const auto field = static_cast<int>(magnitude >> mantissa_bits);
  const uint64_t one = uint64_t{1} << mantissa_bits;
  return sign * static_cast<int>((magnitude & (one - 1)) + (field > 0 ? one : 0)) *
         power_of_two(std::max(field, 1) - 1 + least_normal_exponent() - mantissa_bits);
}

FloatFormat format_of(DType dtype) {
  const DTypeInfo& row = info_of(dtype);
  if (!is_float(dtype) || row.encoding == FloatEncoding::tapered) internal_error("not a float with fixed fields");
  return {row.exponent_bits, row.mantissa_bits, row.encoding == FloatEncoding::ieee};
}

double largest_finite(DType dtype) {
  if (dtype == hif8) return hifloat8::decode(hifloat8::kInfinity - 1);
  return format_of(dtype).decode(format_of(dtype).overflow_code() - 1);
}

double least_positive(DType dtype) { return dtype == hif8 ? hifloat8::decode(1) : format_of(dtype).decode(1); }

double relative_step(DType dtype) { return power_of_two(dtype == hif8 ? -1 : -format_of(dtype).mantissa_bits); }

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52); }

}  // namespace kw
