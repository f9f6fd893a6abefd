// The maps that C++ defines otherwise than the language does, or not at all.
#pragma once

#include "casts.cuh"

namespace kw {

// Integers wrap. A float product never becomes part of a multiply-add, whatever the compiler's flags.
template <class T>
KW_INLINE T add(T a, T b) {
  return T(u64(a) + u64(b));
}
template <class T>
KW_INLINE T sub(T a, T b) {
  return T(u64(a) - u64(b));
}
template <class T>
KW_INLINE T mul(T a, T b) {
  return T(u64(a) * u64(b));
}
KW_INLINE float add(float a, float b) { return a + b; }
KW_INLINE float sub(float a, float b) { return a - b; }
KW_INLINE float mul(float a, float b) { return __fmul_rn(a, b); }
KW_INLINE float div(float a, float b) { return __fdiv_rn(a, b); }

// A check reports division by zero, but lanes past an extent are computed too.
template <class T>
KW_INLINE T div(T a, T b) {
  if (b == 0 || (is_signed<T> && b == T(-1))) return mul(a, b);
  return T(a / b - (a % b != 0 && (a > 0) != (b > 0)));
}
template <class T>
KW_INLINE T mod(T a, T b) {
  return sub(a, mul(div(a, b), b));
}
KW_INLINE float mod(float a, float b) {
  const float rest = fmodf(a, b);
  return rest == 0 ? copysignf(0.0f, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
KW_INLINE T quot(T a, T b) {
  return b == 0 || (is_signed<T> && b == T(-1)) ? mul(a, b) : T(a / b);
}
template <class T>
KW_INLINE T rem(T a, T b) {
  return sub(a, mul(quot(a, b), b));
}
KW_INLINE float rem(float a, float b) { return fmodf(a, b); }
template <class T>
KW_INLINE T mulhi(T a, T b) {
  if constexpr (sizeof(T) < 8)
    return T(u64(a) * u64(b) >> 8 * sizeof(T));
  else  // as a uint64, a negative factor is 2^64 too great
    return T(__umul64hi(a, b) - (a < 0 ? b : 0) - (b < 0 ? a : 0));
}

template <class T>
KW_INLINE T fmin(T a, T b) {
  return a < b || b != b ? a : b;
}
template <class T>
KW_INLINE T fmax(T a, T b) {
  return a > b || b != b ? a : b;
}
template <class T>
KW_INLINE T min(T a, T b) {
  return a < b || a != a ? a : b;
}
template <class T>
KW_INLINE T max(T a, T b) {
  return a > b || a != a ? a : b;
}
template <class T>
KW_INLINE T shl(T a, T b) {
  return u64(b) < 8 * sizeof(T) ? T(u64(a) << b) : T(0);
}
template <class T>
KW_INLINE T shr(T a, T b) {
  return T(u64(b) < 8 * sizeof(T) ? a >> b : a >> (8 * sizeof(T) - 1) >> 1);
}
template <class T>
KW_INLINE T neg(T a) {
  return sub(T(0), a);
}
template <class T>
KW_INLINE T abs(T a) {
  return a > 0 ? a : neg(a);
}
KW_INLINE float neg(float a) { return -a; }
KW_INLINE float abs(float a) { return fabsf(a); }
KW_INLINE float floor(float a) { return floorf(a); }
KW_INLINE float ceil(float a) { return ceilf(a); }
KW_INLINE float rint(float a) { return rintf(a); }
KW_INLINE float sqrt(float a) { return __fsqrt_rn(a); }
KW_INLINE float fma(float a, float b, float c) { return fmaf(a, b, c); }
/// CUDA's own squares a root to reach subnormal results, and so misses their powers of two.
KW_INLINE float exp2(float a) {
  const bool is_subnormal = a < -126;
  const float power = normal_exp2(is_subnormal ? a + 24 : a);
  return is_subnormal ? mul(power, 0x1p-24f) : power;
}
KW_INLINE float expm1(float a) { return expm1f(a); }
KW_INLINE float log(float a) { return logf(a); }
KW_INLINE float log2(float a) { return log2f(a); }
KW_INLINE float log1p(float a) { return log1pf(a); }
KW_INLINE float sin(float a) { return sinf(a); }
KW_INLINE float cos(float a) { return cosf(a); }
KW_INLINE float erf(float a) { return erff(a); }
KW_INLINE float pow(float a, float b) { return powf(a, b); }

KW_INLINE double add(double a, double b) { return a + b; }
KW_INLINE double mul(double a, double b) { return __dmul_rn(a, b); }
KW_INLINE double div(double a, double b) { return a / b; }
KW_INLINE double mod(double a, double b) {
  const double rest = ::fmod(a, b);
  return rest == 0 ? ::copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}
KW_INLINE double rem(double a, double b) { return ::fmod(a, b); }
KW_INLINE double neg(double a) { return -a; }
KW_INLINE double abs(double a) { return ::fabs(a); }
KW_INLINE double floor(double a) { return ::floor(a); }
KW_INLINE double ceil(double a) { return ::ceil(a); }
KW_INLINE double rint(double a) { return ::rint(a); }
KW_INLINE double sqrt(double a) { return ::sqrt(a); }
KW_INLINE double exp(double a) { return ::exp(a); }
KW_INLINE double log(double a) { return ::log(a); }
KW_INLINE double tanh(double a) { return ::tanh(a); }
KW_INLINE double fma(double a, double b, double c) { return ::fma(a, b, c); }
KW_INLINE double exp2(double a) { return ::exp2(a); }
KW_INLINE double expm1(double a) { return ::expm1(a); }
/// CUDA's own is not exact for every power of two.
KW_INLINE double log2(double a) {
  const u64 bits = bitcast<u64>(a);
  return bits << 12 == 0 || (bits & (bits - 1)) == 0 ? ::rint(::log2(a)) : ::log2(a);
}
KW_INLINE double log1p(double a) { return ::log1p(a); }
KW_INLINE double sin(double a) { return ::sin(a); }
KW_INLINE double cos(double a) { return ::cos(a); }
KW_INLINE double erf(double a) { return ::erf(a); }
KW_INLINE double pow(double a, double b) { return ::pow(a, b); }

// CUDA's own expf is not within the language's bound, so these are the CPU's formulas, which
// backend/cpu/maps.cpp explains.
constexpr float kLn2High = 0x1.62e4p-1f, kLn2Low = 0x1.7f7d1cp-20f;

KW_INLINE float exp(float x) {
  const float held = lesser_or_nan(greater_or_nan(x, -104), 89), shifter = 0x1.8p23f + 254;
  const float shifted = fmaf(held, 0x1.715476p0f, shifter), n = shifted - shifter;
  const float r = fmaf(n, -kLn2Low, fmaf(n, -kLn2High, held)), square = mul(r, r);
  const float high = fmaf(square, 0.00138144311f, fmaf(0.00836879667f, r, 0.0416683964f));
  const float above_one = fmaf(fmaf(high, square, fmaf(0.166665196f, r, 0.49999994f)), square, r);
  const u32 first = __float_as_uint(shifted) >> 1 << 23, second = (__float_as_uint(shifted) << 23) - first;
  return mul(fmaf(above_one, from_bits(first), from_bits(first)), from_bits(second));
}

/// For a divisor of moderate size. It is all but correctly rounded, and has no branch for the ends of the range.
KW_INLINE float quotient(float a, float b) {
  const float inverse = rough_inverse(b), first = mul(a, inverse);
  return fmaf(fmaf(-first, b, a), inverse, first);
}

KW_INLINE float tanh(float x) {
  const float magnitude = fabsf(x), square = mul(x, x);
  if (!(magnitude < 0.625f)) return copysignf(1 - quotient(2.0f, exp(min(2 * magnitude, 20.0f)) + 1), x);
  const float high = fmaf(fmaf(-0.00571704749f, square, 0.0206505898f), square, -0.0537435003f);
  const float fit = fmaf(fmaf(high, square, 0.133314908f), square, -0.333332837f);
  return copysignf(fmaf(mul(fit, square), magnitude, magnitude), x);
}

KW_INLINE float sigmoid(float x) {
  const float small = exp(-abs(x));
  return quotient(x < 0 ? small : 1, 1 + small);
}
KW_INLINE double sigmoid(double x) {
  const double small = exp(-abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

}  // namespace kw
