// Casts, with the interpreter's bits. Every narrower float passes through float32, which holds it exactly.
#pragma once

#include "instructions.cuh"

namespace kw {

enum class Round { none, rint, floor, ceil, round, trunc, odd, hybrid };

KW_INLINE float from_bits(u32 bits) { return __uint_as_float(bits); }

template <class To, class From>
KW_INLINE To bitcast(From x) {
  if constexpr (same<To, From>)
    return x;
  else if constexpr (same<From, float>)
    return To(__float_as_uint(x));
  else if constexpr (same<To, float>)
    return from_bits(u32(x));
  else if constexpr (same<From, double>)
    return To(__double_as_longlong(x));
  else if constexpr (same<To, double>)
    return __longlong_as_double(i64(x));
  else
    return To(x);
}

KW_INLINE float widen(bf16 x) { return from_bits(u32(x) << 16); }
KW_INLINE float widen(f8e5m2 x) { return widen(f16(u32(x) << 8)); }
KW_INLINE float widen(f8e4m3 x) {
  const u32 magnitude = u32(x) & 0x7F;
  return 256 * widen(f16(magnitude == 0x7F ? 0x7E00 : (u32(x) & 0x80) << 8 | magnitude << 7));
}

/// The instruction for float16 drops the sign of a NaN.
template <class T>
KW_INLINE float widen_with_sign(T x) {
  return copysignf(widen(x), from_bits(u32(x) << (32 - 8 * sizeof(T))));
}

// HiFloat8's normal numbers fall into five ranges, by the width of their exponent field.
KW_INLINE u32 hif8_prefix(int width) { return width == 4 ? 0x60 : 8 << width; }
KW_INLINE int hif8_mantissa_bits(int width) { return width < 3 ? 3 : 5 - width; }
KW_INLINE int width_of(int exponent) { return 32 - __clz(exponent < 0 ? -exponent : exponent); }

KW_CALLED float widen(hif8 x) {
  const u32 sign = (u32(x) & 0x80) << 24, magnitude = u32(x) & 0x7F;
  if (magnitude == 0) return from_bits(sign == 0 ? 0 : 0x7FC00000);
  if (magnitude == 0x6F) return from_bits(sign | 0x7F800000);
  if (magnitude < 8) return from_bits(sign | (magnitude + 127 - 23) << 23);
  const int width = magnitude >= 0x60 ? 4 : 28 - __clz(magnitude), bits = hif8_mantissa_bits(width);
  const int field = (magnitude - hif8_prefix(width)) >> bits, leading_one = (1 << width) / 2;
  const int exponent = field < leading_one ? field + leading_one : -field;
  return from_bits(sign | (exponent + 127) << 23 | (magnitude & ((1 << bits) - 1)) << (23 - bits));
}

/// A magnitude in whole steps, and a fraction of one that is 0 only if there is none.
struct Steps {
  u32 whole, fraction;

  template <Round Mode>
  KW_INLINE bool rounds_up(bool negative) const {
    constexpr u32 kHalf = 1U << 31;
    if (Mode == Round::floor || Mode == Round::ceil) return fraction > 0 && negative == (Mode == Round::floor);
    if (Mode == Round::round || Mode == Round::hybrid) return fraction >= kHalf;
    if (Mode == Round::odd) return fraction > 0 && whole % 2 == 0;
    return Mode != Round::trunc && (fraction > kHalf || (fraction == kHalf && whole % 2 == 1));
  }
};

/// A finite float32 in steps of 2^exponent, which are longer than its own. Far below a step, the fraction is only
/// small.
KW_INLINE Steps in_steps(u32 magnitude, int exponent) {
  const int field = magnitude >> 23, exact_shift = exponent - (field > 0 ? field : 1) + 150;
  const int shift = exact_shift < 31 ? exact_shift : 31;  // with a branch for long shifts, NVRTC 13.0 never returns
  const u32 significand = (magnitude & 0x7FFFFF) | (field > 0 ? 0x800000 : 0);
  return {significand >> shift, significand << (32 - shift)};
}

template <Round Mode>
KW_INLINE bool overflow_stays_finite(bool negative) {
  return Mode == Round::trunc || Mode == Round::odd || Mode == (negative ? Round::ceil : Round::floor);
}

template <int ExponentBits, int MantissaBits, Round Mode, bool Saturate>
KW_CALLED u32 encode(float x) {
  constexpr int kLeast = 2 - (1 << (ExponentBits - 1));
  constexpr u32 kSign = 1U << (ExponentBits + MantissaBits);
  constexpr u32 kOverflow = kSign - (ExponentBits == 4 ? 1 : 1U << MantissaBits);  // E4M3 has no infinity
  const u32 magnitude = __float_as_uint(x) & 0x7FFFFFFF;
  const bool negative = magnitude != __float_as_uint(x);
  const u32 sign = negative ? kSign : 0;
  if (magnitude > 0x7F800000) return Saturate ? 0 : sign | kOverflow | 1U << (MantissaBits - 1);
  if (magnitude == 0x7F800000) return sign | (kOverflow - Saturate);
  const int own = int(magnitude >> 23) - 127, binade = own > kLeast ? own : kLeast;
  const Steps steps = in_steps(magnitude, binade - MantissaBits);
  const u32 code = ((binade - kLeast) << MantissaBits) + steps.whole + steps.rounds_up<Mode>(negative);
  return sign | (code < kOverflow ? code : kOverflow - (Saturate || overflow_stays_finite<Mode>(negative)));
}

KW_INLINE u32 hif8_code(int exponent, u32 mantissa) {
  if (exponent < -15) return exponent + 23;
  const int width = width_of(exponent);
  return hif8_prefix(width) | (exponent > 0 ? exponent - (1 << width) / 2 : -exponent) << hif8_mantissa_bits(width) |
         mantissa;
}

/// Hybrid rounding goes up where the first `bits` of the fraction reach `threshold`.
template <Round Mode, bool Saturate>
KW_CALLED hif8 encode_hif8(float x, int bits, u32 threshold) {
  constexpr u32 kInfinity = 0x6F;
  const u32 magnitude = __float_as_uint(x) & 0x7FFFFFFF;
  const bool negative = magnitude != __float_as_uint(x);
  if (magnitude > 0x7F800000) return hif8(Saturate ? 0 : 0x80);
  const int binade = int(magnitude >> 23) - 127, exponent = binade > -22 ? binade : -22;
  u32 code = kInfinity;
  if (binade <= 15) {
    const int mantissa_bits = exponent < -15 ? 0 : hif8_mantissa_bits(width_of(exponent));
    const Steps steps = in_steps(magnitude, exponent - mantissa_bits);
    code = steps.whole == 0 ? 0 : hif8_code(exponent, steps.whole - (1 << mantissa_bits));
    const bool up = Mode == Round::hybrid && (binade > 3 || binade < -3)
                        ? binade >= -23 && steps.fraction >> (32 - bits) >= threshold
                        : Steps{code, steps.fraction}.rounds_up<Mode>(negative);
    if (up)
      code = steps.whole + 1 < 2U << mantissa_bits ? code + 1 : exponent == 15 ? kInfinity : hif8_code(exponent + 1, 0);
  }
  if (code == kInfinity && (Saturate || (binade < 128 && overflow_stays_finite<Mode>(negative)))) --code;
  return hif8(negative && code != 0 ? code | 0x80 : code);
}

template <class T, Round Mode, bool Saturate>
KW_INLINE u32 encode_float8(float x) {
  constexpr bool kE4M3 = same<T, f8e4m3>;
#if __CUDA_ARCH__ >= 890
  if constexpr (Mode == Round::none || Mode == Round::rint) {
    const u32 code = nearest_finite_float8<T>(x), sign = __float_as_uint(x) >> 24 & 0x80;
    if (Saturate) return x == x ? code : 0;
    // Halfway past the largest number, the even neighbour is that number in E4M3, and infinity in E5M2.
    if (kE4M3) return fabsf(x) <= 464 ? code : sign | 0x7F;
    return fabsf(x) < 61440 ? code : sign | (x == x ? 0x7C : 0x7E);
  }
#endif
  return encode<kE4M3 ? 4 : 5, kE4M3 ? 3 : 2, Mode, Saturate>(x);
}

template <class T, Round Mode = Round::none, bool Saturate = false>
KW_INLINE T narrow(float x) {
  constexpr bool kUsual = (Mode == Round::none || Mode == Round::rint) && !Saturate;
  const u32 sign = __float_as_uint(x) >> 16 & 0x8000;  // which the instructions drop from a NaN
  if constexpr (same<T, f16>)
    return !kUsual ? T(encode<5, 10, Mode, Saturate>(x)) : x == x ? nearest_f16(x) : T(sign | 0x7E00);
  else if constexpr (same<T, bf16>)
    return !kUsual ? T(encode<8, 7, Mode, Saturate>(x)) : x == x ? nearest_bf16(x) : T(sign | 0x7FC0);
  else if constexpr (!same<T, hif8>)
    return T(encode_float8<T, Mode, Saturate>(x));
  else
    return encode_hif8<Mode, Saturate>(x, 14, __float_as_uint(x) & 0x3FFF);
}

template <bool Saturate>
KW_INLINE hif8 narrow_hybrid(f16 x) {
  return encode_hif8<Round::hybrid, Saturate>(widen(x), 2, 2 * (u32(x) & 1) + 1);
}

template <Round Mode>
KW_INLINE float to_integral(float x) {
  if (Mode == Round::floor) return floorf(x);
  if (Mode == Round::ceil) return ceilf(x);
  if (Mode == Round::round) return roundf(x);
  if (Mode == Round::trunc) return truncf(x);
  if (Mode != Round::odd) return rintf(x);
  return truncf(x) == x ? x : copysignf(2 * truncf(fabsf(x) / 2) + 1, x);
}

template <Round Mode>
KW_INLINE double to_integral(double x) {
  if (Mode == Round::floor) return ::floor(x);
  if (Mode == Round::ceil) return ::ceil(x);
  if (Mode == Round::round) return ::round(x);
  if (Mode == Round::trunc) return ::trunc(x);
  if (Mode != Round::odd) return ::rint(x);
  return ::trunc(x) == x ? x : ::copysign(2 * ::trunc(::fabs(x) / 2) + 1, x);
}

/// The instructions drop the sign of a NaN.
template <Round Mode, class Real>
KW_INLINE Real to_integral_with_sign(Real x) {
  return x == x ? to_integral<Mode>(x) : x;
}

template <class T>
inline constexpr bool is_signed = T(-1) < T(1);
template <class T>
inline constexpr T greatest = T(~u64(0) >> (64 - 8 * sizeof(T) + is_signed<T>));
template <class T>
inline constexpr T least = T(~greatest<T>);

template <class T, class From>
KW_INLINE T saturate(From x) {
  constexpr From kHigh = u64(greatest<T>) < u64(greatest<From>) ? From(greatest<T>) : greatest<From>;
  constexpr From kLow = i64(least<T>) > i64(least<From>) ? From(least<T>) : least<From>;
  return T(x > kHigh ? kHigh : x > kLow ? x : kLow);
}

template <class T, Round Mode, bool Saturate, class Real>
KW_INLINE T to_integer(Real x) {
  if constexpr (Saturate && same<Real, float> && sizeof(T) < 4 + is_signed<T>)  // the instruction makes 0 of NaN
    return saturate<T>(__float2int_rn(Mode == Round::none || Mode == Round::rint ? x : to_integral<Mode>(x)));
  constexpr Real kLimit = 2 * Real(greatest<T> / 2 + 1);
  const Real whole = to_integral<Mode>(x);
  if (whole >= Real(least<T>) && whole < kLimit) return T(whole);
  if (x != x) return 0;
  if (Saturate || whole - whole != 0) return whole > 0 ? greatest<T> : least<T>;
  constexpr int kMantissaBits = same<Real, float> ? 23 : 52, kBias = same<Real, float> ? 127 : 1023;
  const u64 bits = bitcast<u64>(whole < 0 ? -whole : whole), one = u64(1) << kMantissaBits;
  const int shift = int(bits >> kMantissaBits) - kBias - kMantissaBits;
  const u64 significand = (bits & (one - 1)) | one;
  const u64 low_bits = shift < 0 ? significand >> -shift : shift < 64 ? significand << shift : 0;
  return T(whole < 0 ? 0 - low_bits : low_bits);
}

/// The instruction rounds to nearest, and the other modes take a neighbour of that.
template <Round Mode, bool Saturate>
KW_INLINE float to_float32(double x) {
  constexpr double kLargest = 0x1.fffffep127;
  if (Saturate) x = x != x ? 0 : x > kLargest ? kLargest : x < -kLargest ? -kLargest : x;
  const float nearest = float(x);
  const double rounded = ::fabs(double(nearest)), exact = ::fabs(x);
  if (Mode == Round::none || Mode == Round::rint || !(rounded > exact || rounded < exact)) return nearest;
  const u32 truncated = __float_as_uint(nearest) - (rounded > exact);
  const float next = from_bits(truncated + 1);
  if (Mode == Round::round) return exact - rounded == ::fabs(double(next)) - exact ? next : nearest;
  return Steps{truncated, 1}.rounds_up<Mode>(x < 0) ? next : from_bits(truncated);
}

/// From an integer, to float or double.
template <class Real, Round Mode, class From>
KW_INLINE Real to_float(From x) {
  const bool negative = is_signed<From> && i64(x) < 0;
  const u64 magnitude = negative ? 0 - u64(x) : u64(x);
  const int shift = 64 - (same<Real, float> ? 24 : 53) - __clzll(magnitude);
  if (shift <= 0) return Real(x);
  const u64 whole = magnitude >> shift, rest = magnitude << (64 - shift);
  const bool up = Steps{u32(whole), u32(rest >> 32) | (u32(rest) != 0)}.rounds_up<Mode>(negative);
  return Real(whole + up) * from_bits((negative ? 1U << 31 : 0) | (shift + 127) << 23);
}

}  // namespace kw
