#include "io/element_type.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iterator>
#include <limits>
#include <vector>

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

ElementType element_type_of(const DTypeInfo& row) {
  // NumPy has the integers, and the floats that DLPack just calls floats.
  constexpr std::string_view kLetters = "biuf";  // in the order of TypeKind
  const bool is_in_numpy = !is_float(row.dtype) || row.dlpack == info_of(f32).dlpack;
  return {.name = row.name,
          .in_safetensors = row.safetensors,
          .in_npy = is_in_numpy ? kLetters[static_cast<size_t>(row.kind)] + std::to_string(row.bytes) : "",
          .bits = 8 * row.bytes,
          .decode = nullptr,
          .step = is_float(row.dtype) && !is_float8(row.dtype) ? relative_step(row.dtype) : 0,
          .dtype = row.dtype};
}

}  // namespace

std::span<const ElementType> element_types() {
  static const std::vector<ElementType> types = [] {
    std::vector<ElementType> all;
    std::ranges::transform(kDTypeTable, std::back_inserter(all), element_type_of);
    all.insert(all.end(),
               {{"longdouble", "", "f16", 128, decode_plain<long double>, relative_step(f64)},
                {"complex64", "C64", "c8", 32, decode_plain<float>, relative_step(f32), std::nullopt, true},
                {"complex128", "", "c16", 64, decode_plain<double>, relative_step(f64), std::nullopt, true},
                {"clongdouble", "", "c32", 128, decode_plain<long double>, relative_step(f64), std::nullopt, true},
                {"float8_e8m0fnu", "F8_E8M0", "", 8, decode_e8m0},
                {"float8_e4m3fnuz", "F8_E4M3FNUZ", "", 8, decode_finite<4, 3, 8>},
                {"float8_e5m2fnuz", "F8_E5M2FNUZ", "", 8, decode_finite<5, 2, 16>},
                {"float6_e2m3fn", "F6_E2M3", "", 6, decode_finite<2, 3, 1>},
                {"float6_e3m2fn", "F6_E3M2", "", 6, decode_finite<3, 2, 3>},
                {"float4_e2m1fn", "F4", "", 4, decode_finite<2, 1, 1>}});
    return all;
  }();
  return types;
}

const ElementType& element_type(DType dtype) { return element_types()[static_cast<size_t>(dtype)]; }

long double ElementType::value_at(const std::byte* bytes) const {
  if (!dtype) return decode(bytes);
  const Number number = read_number(bytes, *dtype);
  return is_float(*dtype) ? number.real() : static_cast<long double>(integer_value(number, *dtype));
}

}  // namespace kw::io
