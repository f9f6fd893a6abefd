#include "numeric/dtype.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>

namespace kw {
namespace {

struct Facts {
  std::string_view name;
  int64_t bytes;
  int precision;  // significant bits
  int exponent_bits;
};

const Facts& facts(DType dtype) {
  static constexpr std::array<Facts, kAllDTypes.size() + 1> kFacts{{{"bool", 1, 1, 0},
                                                                    {"int8", 1, 7, 0},
                                                                    {"int32", 4, 31, 0},
                                                                    {"int64", 8, 63, 0},
                                                                    {"float16", 2, 11, 5},
                                                                    {"bfloat16", 2, 8, 8},
                                                                    {"float32", 4, 24, 8},
                                                                    {"float8_e4m3fn", 1, 4, 4},
                                                                    {"float8_e5m2", 1, 3, 5},
                                                                    {"hifloat8", 1, 4, 5},
                                                                    {"int16", 2, 15, 0},
                                                                    {"uint8", 1, 8, 0},
                                                                    {"float64", 8, 53, 11}}};
  return kFacts[static_cast<size_t>(dtype)];
}

}  // namespace

std::string_view name_of(DType dtype) { return facts(dtype).name; }
int64_t size_of(DType dtype) { return facts(dtype).bytes; }

std::optional<DType> dtype_named(std::string_view name) {
  for (const DType dtype : kAllDTypes)
    if (name_of(dtype) == name) return dtype;
  return std::nullopt;
}

int64_t greatest_integer(DType dtype) { return static_cast<int64_t>((uint64_t{1} << facts(dtype).precision) - 1); }
int64_t least_integer(DType dtype) { return dtype == boolean || dtype == u8 ? 0 : -greatest_integer(dtype) - 1; }

bool casts_exactly(DType from, DType to) {
  // HiFloat8's precision tapers, and uint8 has no sign.
  if (to == hif8 || to == u8) return from == to || from == boolean;
  return facts(from).precision <= facts(to).precision && facts(from).exponent_bits <= facts(to).exponent_bits;
}

DType promoted(DType a, DType b) {
  if (casts_exactly(a, b) || b == f64) return b;
  if (casts_exactly(b, a) || a == f64) return a;
  return is_integer(a) && is_integer(b) ? i16 : f32;  // of integers, only int8 and uint8 get here
}

int64_t most_products_in_int32(DType a, DType b) {
  if (a == i64 || b == i64) return 0;
  const auto magnitude = [](DType dtype) { return std::max(-least_integer(dtype), greatest_integer(dtype)); };
  return INT32_MAX / (magnitude(a) * magnitude(b));
}

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::optional<int64_t> checked_byte_count(DType dtype, const Shape& shape) {
  // Sizes of zero count as one here, so that the strides of an empty tensor fit too.
  int64_t bytes = size_of(dtype);
  for (const int64_t size : shape)
    if (size < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) return std::nullopt;
  return element_count(shape) * size_of(dtype);
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
  return strides;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace kw
