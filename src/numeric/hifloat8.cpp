#include "numeric/hifloat8.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>

namespace kw::hifloat8 {
namespace {

/// The normal numbers whose exponent field has as many bits as the place in kRanges.
struct Range {
  uint32_t prefix;
  int mantissa_bits;
};
constexpr std::array<Range, 5> kRanges{{{0x08, 3}, {0x10, 3}, {0x20, 3}, {0x40, 2}, {0x60, 1}}};

int exponent_bits(int exponent) { return static_cast<int>(std::bit_width(static_cast<unsigned>(std::abs(exponent)))); }
bool is_denormal(int exponent) { return exponent < -kGreatestExponent; }
int mantissa_bits(int exponent) { return is_denormal(exponent) ? 0 : kRanges[exponent_bits(exponent)].mantissa_bits; }

uint32_t code_of(int exponent, uint32_t mantissa) {
  if (is_denormal(exponent)) return exponent - kLeastExponent + 1;
  const int bits = exponent_bits(exponent);
  // The exponent's sign takes the place of its leading one.
  const uint32_t field = exponent > 0 ? exponent - (1 << (bits - 1)) : -exponent;
  return kRanges[bits].prefix | field << kRanges[bits].mantissa_bits | mantissa;
}

uint32_t encode_magnitude(const Exact& value, Round mode, Threshold hybrid) {
  const int binade = value.binade();
  if (binade > kGreatestExponent) return kInfinity;
  const int exponent = std::max(binade, kLeastExponent);
  const int bits = mantissa_bits(exponent);
  const Between steps = Between::of(value.significand, exponent - bits - value.exponent);
  const uint32_t low = steps.low == 0 ? 0 : code_of(exponent, steps.low - (1U << bits));

  // Denormals have no mantissa, so it is the code that is odd or even.
  bool up = Between{low, steps.fraction}.rounds_up(mode == Round::hybrid ? Round::round : mode, value.negative);
  if (mode == Round::hybrid && std::abs(binade) > kHybridFrom)
    up = binade >= kLeastExponent - 1 && steps.fraction >> (64 - hybrid.bits) >= hybrid.value;
  if (!up) return low;
  if (steps.low + 1 < 2U << bits) return low + 1;
  return exponent == kGreatestExponent ? kInfinity : code_of(exponent + 1, 0);
}

}  // namespace

uint32_t encode(const Exact& value, Rounding rounding, Threshold hybrid) {
  if (value.kind == Exact::Kind::nan) return rounding.saturate ? 0 : kNan;
  const bool finite = value.kind == Exact::Kind::finite;
  if (finite && value.significand == 0) return 0;
  uint32_t code = finite ? encode_magnitude(value, rounding.mode, hybrid) : kInfinity;
  if (code == kInfinity && (rounding.saturate || (finite && overflow_stays_finite(rounding.mode, value.negative))))
    --code;
  return value.negative && code != 0 ? code | kSign : code;
}

double decode(uint32_t code) {
  if (code == kNan) return std::numeric_limits<double>::quiet_NaN();
  const double sign = (code & kSign) != 0 ? -1 : 1;
  const uint32_t magnitude = code & (kSign - 1);
  if (magnitude == kInfinity) return sign * std::numeric_limits<double>::infinity();
  if (magnitude < kRanges[0].prefix)
    return magnitude == 0 ? 0 : sign * power_of_two(static_cast<int>(magnitude) - 1 + kLeastExponent);
  int bits = static_cast<int>(kRanges.size()) - 1;
  while (magnitude < kRanges[bits].prefix) --bits;
  const auto [prefix, mantissa_bits] = kRanges[bits];
  const auto field = static_cast<int>((magnitude - prefix) >> mantissa_bits);
  const int leading_one = (1 << bits) / 2;
  const int exponent = field < leading_one ? field + leading_one : -field;
  const uint32_t one = 1U << mantissa_bits;
  return sign * (one + magnitude % one) * power_of_two(exponent - mantissa_bits);
}

}  // namespace kw::hifloat8
