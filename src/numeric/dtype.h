// Facts about element types, and arithmetic on shapes.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "kernwright/dtype.h"

namespace kw {

/// That a tensor can have.
inline constexpr std::array kAllDTypes{boolean, i8, i32, i64, f16, bf16, f32, f8e4m3, f8e5m2, hif8, i16, u8};
inline constexpr size_t kMaxRank = 8;

constexpr bool is_float8(DType dtype) { return dtype == f8e4m3 || dtype == f8e5m2 || dtype == hif8; }
constexpr bool is_wide_float(DType dtype) { return dtype == f16 || dtype == bf16 || dtype == f32; }
constexpr bool is_float(DType dtype) { return is_wide_float(dtype) || is_float8(dtype) || dtype == f64; }
constexpr bool is_integer(DType dtype) { return dtype != boolean && !is_float(dtype); }

/// Among those of tensors.
std::optional<DType> dtype_named(std::string_view name);
/// The range of an integer type or of bool.
int64_t least_integer(DType dtype);
int64_t greatest_integer(DType dtype);
/// Whether every value of `from` is also a value of `to`.
bool casts_exactly(DType from, DType to);
/// The type in which values of two types meet: the narrowest integer or the one of them that holds both, or float32.
/// Beside float64 it is that.
DType promoted(DType a, DType b);
/// How many products of an integer of each type are sure to have a sum that int32 holds. Of int8 they are 131,071.
int64_t most_products_in_int32(DType a, DType b);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// The product of the sizes, for a shape that is known not to overflow.
int64_t element_count(const Shape& shape);
/// The bytes of a dense tensor; nothing if a size is negative or the total does not fit.
std::optional<int64_t> checked_byte_count(DType dtype, const Shape& shape);
Shape row_major_strides(const Shape& shape);
/// "[2, 3]".
std::string to_string(const Shape& shape);

}  // namespace kw
