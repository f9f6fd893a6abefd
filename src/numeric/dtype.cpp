#include "numeric/dtype.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "support/fail.h"

namespace kw {
namespace {

static_assert(std::ranges::all_of(kDTypeTable, [](const DTypeInfo& row) { return &info_of(row.dtype) == &row; }),
              "the rows must be in the order of the enum");
static_assert(std::ranges::all_of(kDTypeTable,
                                  [](const DTypeInfo& row) {
                                    return row.dtype == boolean || (row.bits == 8 * row.bytes && row.bits <= 64);
                                  }),
              "a number fills its bytes, and fits a Number");

/// The significant bits of the magnitude.
int precision_of(DType dtype) {
  return is_float(dtype) ? info_of(dtype).mantissa_bits + 1 : bits_of(dtype) - (is_signed_integer(dtype) ? 1 : 0);
}

}  // namespace

std::string_view name_of(DType dtype) { return info_of(dtype).name; }
int64_t size_of(DType dtype) { return info_of(dtype).bytes; }

std::optional<DType> dtype_named(std::string_view name) {
  const auto* row = std::ranges::find(kDTypeTable, name, &DTypeInfo::name);
  return row == kDTypeTable.end() ? std::nullopt : std::optional(row->dtype);
}

DType integer_type(int bits, TypeKind kind) {
  const DTypeInfo* best = nullptr;
  for (const DTypeInfo& row : kDTypeTable)
    if (row.kind == kind && row.bits >= bits && (best == nullptr || row.bits < best->bits)) best = &row;
  if (best == nullptr) internal_error("no integer type is so wide");
  return best->dtype;
}

int64_t greatest_integer(DType dtype) { return INT64_MAX >> std::max(63 - precision_of(dtype), 0); }
int64_t least_integer(DType dtype) { return is_signed_integer(dtype) ? -greatest_integer(dtype) - 1 : 0; }

bool casts_exactly(DType from, DType to) {
  if (from == to || from == boolean) return true;
  if (info_of(to).encoding == FloatEncoding::tapered || (is_unsigned_integer(to) && !is_unsigned_integer(from)))
    return false;
  return precision_of(from) <= precision_of(to) && info_of(from).exponent_bits <= info_of(to).exponent_bits;
}

DType promoted(DType a, DType b) {
  if (casts_exactly(a, b) || b == f64) return b;
  if (casts_exactly(b, a) || a == f64) return a;
  if (is_float(a) || is_float(b)) return f32;
  const int bits = std::max(precision_of(a), precision_of(b)) + 1;
  return bits <= 64 ? integer_type(bits) : f64;
}

int64_t most_products_in_int32(DType a, DType b) {
  if (!casts_exactly(a, i32) || !casts_exactly(b, i32)) return 0;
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
