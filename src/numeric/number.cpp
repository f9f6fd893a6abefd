#include "numeric/number.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "numeric/hifloat8.h"

namespace kw {
namespace {

static_assert(std::endian::native == std::endian::little, "elements are read as the low bytes of a word");

int64_t wrap(uint64_t value, DType dtype) {
  const int unused = 64 - bits_of(dtype);
  return is_signed_integer(dtype) ? static_cast<int64_t>(value << unused) >> unused
                                  : static_cast<int64_t>(value << unused >> unused);
}

/// The low 64 bits of the rounded magnitude.
uint64_t integral_magnitude(const Exact& value, Round mode) {
  const Between units = Between::of(value.significand, -value.exponent);
  return units.low + (units.rounds_up(mode, value.negative) ? 1 : 0);
}

double to_integral(double value, Round mode) {
  const Exact exact = Exact::of(value);
  if (exact.exponent >= 0) return value;
  return std::copysign(static_cast<double>(integral_magnitude(exact, mode)), value);
}

Number float_to_integer(double value, DType to, Rounding rounding) {
  if (std::isnan(value)) return {};
  const double integral = to_integral(value, rounding.mode);
  if (rounding.saturate || std::isinf(value)) {
    if (integral <= to_double(least_number(to), to)) return least_number(to);
    if (integral >= to_double(greatest_number(to), to)) return greatest_number(to);
  }
  const uint64_t magnitude = integral_magnitude(Exact::of(integral), Round::trunc);
  return Number::of_integer(wrap(integral < 0 ? -magnitude : magnitude, to));
}

uint64_t encode(const Exact& value, DType dtype, Rounding rounding) {
  return dtype == hif8 ? hifloat8::encode(value, rounding) : format_of(dtype).encode(value, rounding);
}

}  // namespace

Number least_number(DType dtype) {
  return is_float(dtype) ? Number::of_real(-greatest_number(dtype).real()) : Number::of_integer(least_integer(dtype));
}

Number greatest_number(DType dtype) {
  if (is_float(dtype))
    return Number::of_real(info_of(dtype).encoding == FloatEncoding::finite ? largest_finite(dtype) : HUGE_VAL);
  return Number::of_integer(is_signed_integer(dtype) ? greatest_integer(dtype) : wrap(UINT64_MAX, dtype));
}

bool holds_integer(DType dtype, Int128 value) {
  return value >= least_integer(dtype) && value <= integer_value(greatest_number(dtype), dtype);
}

Number cast(Number value, DType from, DType to, Rounding rounding) {
  if (to == boolean) return Number::of_integer(to_double(value, from) != 0 ? 1 : 0);
  if (is_integer(to) && is_float(from)) return float_to_integer(value.real(), to, rounding);
  if (is_integer(to) && rounding.saturate && !holds_integer(to, integer_value(value, from)))
    return integer_value(value, from) < 0 ? least_number(to) : greatest_number(to);
  if (is_integer(to)) return Number::of_integer(wrap(value.integer(), to));
  if (rounds_to_integral(from, to) && rounding.mode != Round::none)
    return Number::of_real(to_integral(value.real(), rounding.mode));
  if (to == f64 && is_float(from)) return value;
  rounding.saturate = rounding.saturate && can_saturate(from, to);
  const Exact exact = is_float(from) ? Exact::of(value.real()) : Exact::of_integer(integer_value(value, from));
  if (rounding.mode != Round::hybrid) return from_bits(encode(exact, to, rounding), to);
  return from_bits(hifloat8::encode(exact, rounding, hifloat8::Threshold::of(from, to_bits(value, from))), to);
}

bool overflows(double value, DType dtype) {
  const double rounded = number_from_real(value, dtype).real();
  return !std::isfinite(rounded) && !std::isnan(value) && rounded != value;
}

uint64_t to_bits(Number value, DType dtype) {
  if (dtype == f64) return std::bit_cast<uint64_t>(value.real());
  if (is_float(dtype)) return encode(Exact::of(value.real()), dtype, {});
  return static_cast<uint64_t>(value.integer()) & (~uint64_t{0} >> (64 - 8 * size_of(dtype)));
}

Number from_bits(uint64_t bits, DType dtype) {
  if (dtype == boolean) return Number::of_integer(bits != 0 ? 1 : 0);
  if (is_integer(dtype)) return Number::of_integer(wrap(bits, dtype));
  return Number::of_real(dtype == hif8 ? hifloat8::decode(static_cast<uint32_t>(bits)) : format_of(dtype).decode(bits));
}

Number read_number(const void* address, DType dtype) {
  uint64_t bits = 0;
  std::memcpy(&bits, address, size_of(dtype));
  return from_bits(bits, dtype);
}

void write_number(void* address, DType dtype, Number value) {
  const uint64_t bits = to_bits(value, dtype);
  std::memcpy(address, &bits, size_of(dtype));
}

}  // namespace kw
