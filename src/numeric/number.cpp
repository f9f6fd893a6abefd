#include "numeric/number.h"

#include <cmath>
#include <cstring>

#include "numeric/float_format.h"

namespace kw {
namespace {

static_assert(std::endian::native == std::endian::little, "elements are read as the low bytes of a word");

int64_t wrap(int64_t value, DType dtype) {
  const auto unused = static_cast<int>(64 - 8 * size_of(dtype));
  return static_cast<int64_t>(static_cast<uint64_t>(value) << unused) >> unused;
}

int64_t saturate(double value, DType dtype) {
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(least_integer(dtype))) return least_integer(dtype);
  if (value >= static_cast<double>(greatest_integer(dtype))) return greatest_integer(dtype);
  return static_cast<int64_t>(value);
}

}  // namespace

Number cast(Number value, DType from, DType to) {
  if (to == boolean) return Number::of_integer(to_double(value, from) != 0 ? 1 : 0);
  if (is_integer(to))
    return Number::of_integer(is_float(from) ? saturate(value.real(), to) : wrap(value.integer(), to));
  const FloatFormat format = format_of(to);
  return Number::of_real(format.decode(is_float(from) ? format.encode(value.real()) : format.encode(value.integer())));
}

uint64_t to_bits(Number value, DType dtype) {
  if (is_float(dtype)) return format_of(dtype).encode(value.real());
  return static_cast<uint64_t>(value.integer()) & (~uint64_t{0} >> (64 - 8 * size_of(dtype)));
}

Number read_number(const void* address, DType dtype) {
  uint64_t bits = 0;
  std::memcpy(&bits, address, size_of(dtype));
  if (is_float(dtype)) return Number::of_real(format_of(dtype).decode(static_cast<uint32_t>(bits)));
  return number_from_integer(static_cast<int64_t>(bits), dtype);
}

void write_number(void* address, DType dtype, Number value) {
  const uint64_t bits = to_bits(value, dtype);
  std::memcpy(address, &bits, size_of(dtype));
}

}  // namespace kw
