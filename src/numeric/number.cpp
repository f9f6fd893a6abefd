#include "numeric/number.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "numeric/hifloat8.h"

namespace kw {
namespace {

static_assert(std::endian::native == std::endian::little, "elements are read as the low bytes of a word");

int64_t wrap(uint64_t value, DType dtype) {
  if (dtype == u8) return static_cast<uint8_t>(value);
  const auto unused = static_cast<int>(64 - 8 * size_of(dtype));
  return static_cast<int64_t>(value << unused) >> unused;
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

int64_t float_to_integer(double value, DType to, Rounding rounding) {
  if (std::isnan(value)) return 0;
  const double integral = to_integral(value, rounding.mode);
  if (rounding.saturate || std::isinf(value)) {
    if (integral <= static_cast<double>(least_integer(to))) return least_integer(to);
    if (integral >= static_cast<double>(greatest_integer(to))) return greatest_integer(to);
  }
  const uint64_t magnitude = integral_magnitude(Exact::of(integral), Round::trunc);
  return wrap(integral < 0 ? -magnitude : magnitude, to);
}

uint32_t encode(const Exact& value, DType dtype, Rounding rounding) {
  return dtype == hif8 ? hifloat8::encode(value, rounding) : format_of(dtype).encode(value, rounding);
}

}  // namespace

Number cast(Number value, DType from, DType to, Rounding rounding) {
  if (to == boolean) return Number::of_integer(to_double(value, from) != 0 ? 1 : 0);
  if (is_integer(to) && is_float(from)) return Number::of_integer(float_to_integer(value.real(), to, rounding));
  if (is_integer(to))
    return Number::of_integer(rounding.saturate ? std::clamp(value.integer(), least_integer(to), greatest_integer(to))
                                                : wrap(value.integer(), to));
  if (to == f64) return Number::of_real(to_double(value, from));
  if (from == f32 && to == f32 && rounding.mode != Round::none)
    return Number::of_real(to_integral(value.real(), rounding.mode));
  if (to == f32) rounding.saturate = false;
  const Exact exact = is_float(from) ? Exact::of(value.real()) : Exact::of(value.integer());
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
  if (dtype == f64) return Number::of_real(std::bit_cast<double>(bits));
  const auto code = static_cast<uint32_t>(bits);
  return Number::of_real(dtype == hif8 ? hifloat8::decode(code) : format_of(dtype).decode(code));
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
