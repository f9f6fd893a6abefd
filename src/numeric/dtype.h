// The table of element types, and arithmetic on shapes. A type is its value of DType and its row here: other code asks
// for a type's kind and bits, and keeps no list of types.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "kernwright/dtype.h"

namespace kw {

enum class TypeKind : uint8_t { boolean, signed_integer, unsigned_integer, floating };

enum class FloatEncoding : uint8_t {
  ieee,     ///< The top exponent holds the infinities and NaNs.
  finite,   ///< The top exponent holds numbers, and only all ones is NaN.
  tapered,  ///< HiFloat8: the mantissa shrinks as the exponent grows. The row gives the most bits of each.
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;  ///< NumPy, ml_dtypes and PyTorch use the same name.
  TypeKind kind;
  int bits;   ///< Of a value.
  int bytes;  ///< Of an element in memory. Elements never share a byte: packed 4-bit data is uint8 and shifts.

  // Other systems' names. A format that lacks the type has "" or -1. The .npy code follows from the kind and bytes.
  std::string_view safetensors;
  int dlpack;               ///< A DLDataTypeCode.
  std::string_view ascend;  ///< In the profiler's tables.
  std::string_view cuda;    ///< In generated source. It is one word, so that it can be written as a cast.

  int exponent_bits = 0;
  int mantissa_bits = 0;
  FloatEncoding encoding = FloatEncoding::ieee;
};

/// In the order of the enum.
inline constexpr auto kDTypeTable = [] {
  using enum FloatEncoding;
  constexpr TypeKind kBool = TypeKind::boolean, kSigned = TypeKind::signed_integer,
                     kUnsigned = TypeKind::unsigned_integer, kFloat = TypeKind::floating;
  return std::to_array<DTypeInfo>({
      {DType::boolean, "bool", kBool, 1, 1, "BOOL", 6, "BOOL", "kw::flag"},
      {DType::int8, "int8", kSigned, 8, 1, "I8", 0, "INT8", "kw::i8"},
      {DType::int32, "int32", kSigned, 32, 4, "I32", 0, "INT32", "kw::i32"},
      {DType::int64, "int64", kSigned, 64, 8, "I64", 0, "INT64", "kw::i64"},
      {DType::float16, "float16", kFloat, 16, 2, "F16", 2, "FLOAT16", "kw::f16", 5, 10},
      {DType::bfloat16, "bfloat16", kFloat, 16, 2, "BF16", 4, "DT_BF16", "kw::bf16", 8, 7},
      {DType::float32, "float32", kFloat, 32, 4, "F32", 2, "FLOAT", "float", 8, 23},
      {DType::float8_e4m3fn, "float8_e4m3fn", kFloat, 8, 1, "F8_E4M3", 10, "DT_FLOAT8_E4M3", "kw::f8e4m3", 4, 3,
       finite},
      {DType::float8_e5m2, "float8_e5m2", kFloat, 8, 1, "F8_E5M2", 12, "DT_FLOAT8_E5M2", "kw::f8e5m2", 5, 2},
      {DType::hifloat8, "hifloat8", kFloat, 8, 1, "", -1, "DT_HIFLOAT8", "kw::hif8", 5, 3, tapered},
      {DType::int16, "int16", kSigned, 16, 2, "I16", 0, "INT16", "short"},
      {DType::uint8, "uint8", kUnsigned, 8, 1, "U8", 1, "UINT8", "kw::u8"},
      {DType::float64, "float64", kFloat, 64, 8, "F64", 2, "DOUBLE", "double", 11, 52},
      {DType::uint16, "uint16", kUnsigned, 16, 2, "U16", 1, "UINT16", "kw::u16"},
      {DType::uint32, "uint32", kUnsigned, 32, 4, "U32", 1, "UINT32", "kw::u32"},
      {DType::uint64, "uint64", kUnsigned, 64, 8, "U64", 1, "UINT64", "kw::u64"},
  });
}();

inline constexpr auto kAllDTypes = [] {
  std::array<DType, kDTypeTable.size()> all{};
  std::ranges::transform(kDTypeTable, all.begin(), &DTypeInfo::dtype);
  return all;
}();
inline constexpr size_t kMaxRank = 8;

constexpr const DTypeInfo& info_of(DType dtype) { return kDTypeTable[static_cast<size_t>(dtype)]; }
constexpr TypeKind kind_of(DType dtype) { return info_of(dtype).kind; }
constexpr int bits_of(DType dtype) { return info_of(dtype).bits; }

// A bool is none of these.
constexpr bool is_signed_integer(DType dtype) { return kind_of(dtype) == TypeKind::signed_integer; }
constexpr bool is_unsigned_integer(DType dtype) { return kind_of(dtype) == TypeKind::unsigned_integer; }
constexpr bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }
constexpr bool is_float(DType dtype) { return kind_of(dtype) == TypeKind::floating; }
constexpr bool is_float8(DType dtype) { return is_float(dtype) && bits_of(dtype) == 8; }
/// The floats of 16 and 32 bits, which models compute in and the library's operators take. It is false for float64.
constexpr bool is_wide_float(DType dtype) { return is_float(dtype) && bits_of(dtype) >= 16 && bits_of(dtype) <= 32; }

/// The type in which arithmetic on `dtype` is done: floats narrower than float32 are widened to that.
constexpr DType compute_type(DType dtype) { return is_float(dtype) && bits_of(dtype) < 32 ? f32 : dtype; }

std::optional<DType> dtype_named(std::string_view name);
/// The narrowest integer type of that kind with at least `bits` bits. There must be one.
DType integer_type(int bits, TypeKind kind = TypeKind::signed_integer);
/// The range of an integer type or of bool, as far as int64 reaches. number.h has the whole range of uint64.
int64_t least_integer(DType dtype);
int64_t greatest_integer(DType dtype);
/// Whether every value of `from` is also a value of `to`.
bool casts_exactly(DType from, DType to);
/// The type in which values of two types meet: the one of them, or else the narrowest integer, that holds both.
/// Failing that it is float32, or float64 if either is that or both are integers (uint64 and a signed one).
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
