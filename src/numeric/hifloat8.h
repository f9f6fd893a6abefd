// HiFloat8, whose mantissa shrinks as its exponent grows. docs/formats.md has the fields.
#pragma once

#include "numeric/float_format.h"

namespace kw::hifloat8 {

inline constexpr uint32_t kSign = 0x80;
inline constexpr uint32_t kNan = 0x80;
inline constexpr uint32_t kInfinity = 0x6F;  ///< The largest finite value has the code before.
inline constexpr int kLeastExponent = -22;
inline constexpr int kGreatestExponent = 15;
/// Up to this exponent, of either sign, hybrid rounding is the same as `round`.
inline constexpr int kHybridFrom = 3;

/// Hybrid rounding goes up when the fraction of a step, cut to `bits` bits, reaches `value`.
struct Threshold {
  int bits = 0;
  uint64_t value = 0;

  /// It comes from the low bits of the float32 or float16 that is being cast.
  static Threshold of(DType dtype, uint64_t code) {
    return dtype == f32 ? Threshold{14, code & 0x3FFF} : Threshold{2, 2 * (code & 1) + 1};
  }
};

uint32_t encode(const Exact& value, Rounding rounding, Threshold hybrid = {});
double decode(uint32_t code);

}  // namespace kw::hifloat8
