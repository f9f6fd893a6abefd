// The two choices that a cast makes.
#pragma once

#include <array>
#include <compare>
#include <optional>
#include <string>

#include "numeric/dtype.h"

namespace kw {

inline constexpr std::array kAllRounds{Round::none,  Round::rint,  Round::floor, Round::ceil,
                                       Round::round, Round::trunc, Round::odd,   Round::hybrid};

struct Rounding {
  Round mode = Round::none;
  bool saturate = false;

  bool is_nearest_even() const { return mode == Round::none || mode == Round::rint; }
  auto operator<=>(const Rounding&) const = default;
};

std::string_view name_of(Round mode);
std::optional<Round> round_named(std::string_view name);

/// What a cast does unless its author says otherwise.
Rounding default_rounding(DType from, DType to);
/// Whether the cast is float32 or float64 to itself, where a mode rounds to a whole number.
constexpr bool rounds_to_integral(DType from, DType to) { return from == to && is_float(to) && to == compute_type(to); }
/// Saturation changes nothing in a cast to float32 or float64, unless it is from a wider float.
constexpr bool can_saturate(DType from, DType to) {
  return !is_float(to) || to != compute_type(to) || (is_float(from) && bits_of(from) > bits_of(to));
}
/// Why `mode` means nothing for this pair of types; nothing if it does mean something.
std::optional<std::string> objection_to(Round mode, DType from, DType to);

/// Where a magnitude lies between its two neighbours in another type.
struct Between {
  uint64_t low;       ///< The lower neighbour, in steps.
  uint64_t fraction;  ///< Of a step, in units of 2^-64. It is 0 only if the magnitude is exact.

  /// `significand` measured in steps of 2^shift.
  static Between of(uint64_t significand, int shift);
  /// Whether `mode`, which is not hybrid, takes the higher neighbour.
  bool rounds_up(Round mode, bool negative) const;
};

/// Whether a finite overflow stops at the largest finite value, as IEEE 754 has it for a mode that rounds inward.
bool overflow_stays_finite(Round mode, bool negative);

}  // namespace kw
