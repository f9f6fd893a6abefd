#include "io/element_type.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "numeric/dtype.h"
#include "numeric/float_format.h"
#include "numeric/number.h"

namespace kw::io {
namespace {

static_assert(std::numeric_limits<long double>::digits >= 64, "it must hold every int64 and uint64");

template <typename Plain>
long double decode_plain(const std::byte* bytes) {
  Plain value{};
  std::memcpy(&value, bytes, sizeof value);
  return static_cast<long double>(value);
}

template <DType Type>
long double decode_ours(const std::byte* bytes) {
  const Number number = read_number(bytes, Type);
  return is_float(Type) ? number.real() : static_cast<long double>(number.integer());
}

/// A float without infinities. One of 8 bits has NaN in place of -0, and the smaller ones have no NaN.
template <int ExponentBits, int MantissaBits, int Bias>
long double decode_finite(const std::byte* byte) {
  const int code = std::to_integer<int>(*byte), sign = 1 << (ExponentBits + MantissaBits), one = 1 << MantissaBits;
  if (code == 0x80) return NAN;
  const int field = code % sign / one;
  const double magnitude = std::ldexp(code % one + (field > 0 ? one : 0), std::max(field, 1) - Bias - MantissaBits);
  return code >= sign ? -magnitude : magnitude;
}

long double decode_e8m0(const std::byte* byte) {
  const int code = std::to_integer<int>(*byte);
  return code == 0xFF ? NAN : std::ldexp(1.0, code - 127);
}

template <DType Type>
ElementType ours(std::string_view in_safetensors, std::string_view in_npy = "") {
  return {name_of(Type),
          in_safetensors,
          in_npy,
          8 * static_cast<int>(size_of(Type)),
          decode_ours<Type>,
          is_wide_float(Type) ? relative_step(Type) : 0,
          Type};
}

}  // namespace

std::span<const ElementType> element_types() {
  constexpr double kDoubleStep = 0x1p-52;
  // uint8 comes before HiFloat8, which safetensors lacks, so that U8 is found as the first.
  static const auto types = std::to_array<ElementType>(
      {ours<boolean>("BOOL", "b1"),
       ours<i8>("I8", "i1"),
       ours<i16>("I16", "i2"),
       ours<i32>("I32", "i4"),
       ours<i64>("I64", "i8"),
       ours<u8>("U8", "u1"),
       ours<f16>("F16", "f2"),
       ours<bf16>("BF16"),
       ours<f32>("F32", "f4"),
       ours<f8e4m3>("F8_E4M3"),
       ours<f8e5m2>("F8_E5M2"),
       ours<hif8>("U8"),
       {"uint16", "U16", "u2", 16, decode_plain<uint16_t>},
       {"uint32", "U32", "u4", 32, decode_plain<uint32_t>},
       {"uint64", "U64", "u8", 64, decode_plain<uint64_t>},
       {"float64", "F64", "f8", 64, decode_plain<double>, kDoubleStep},
       {"longdouble", "", "f16", 128, decode_plain<long double>, kDoubleStep},
       {"complex64", "C64", "c8", 32, decode_plain<float>, relative_step(f32), std::nullopt, true},
       {"complex128", "", "c16", 64, decode_plain<double>, kDoubleStep, std::nullopt, true},
       {"clongdouble", "", "c32", 128, decode_plain<long double>, kDoubleStep, std::nullopt, true},
       {"float8_e8m0fnu", "F8_E8M0", "", 8, decode_e8m0},
       {"float8_e4m3fnuz", "F8_E4M3FNUZ", "", 8, decode_finite<4, 3, 8>},
       {"float8_e5m2fnuz", "F8_E5M2FNUZ", "", 8, decode_finite<5, 2, 16>},
       {"float6_e2m3fn", "F6_E2M3", "", 6, decode_finite<2, 3, 1>},
       {"float6_e3m2fn", "F6_E3M2", "", 6, decode_finite<3, 2, 3>},
       {"float4_e2m1fn", "F4", "", 4, decode_finite<2, 1, 1>}});
  return types;
}

const ElementType& element_type(DType dtype) {
  return *std::ranges::find(element_types(), std::optional(dtype), &ElementType::dtype);
}

}  // namespace kw::io
