#include "numeric/rounding.h"

#include <fmt/format.h>

namespace kw {

std::string_view name_of(Round mode) {
  static constexpr auto kNames =
      std::to_array<std::string_view>({"none", "rint", "floor", "ceil", "round", "trunc", "odd", "hybrid"});
  const auto index = static_cast<size_t>(mode);
  return index < kNames.size() ? kNames[index] : "undefined";
}

std::optional<Round> round_named(std::string_view name) {
  for (const Round mode : kAllRounds)
    if (name_of(mode) == name) return mode;
  return std::nullopt;
}

Rounding default_rounding(DType from, DType to) {
  return is_float(from) && is_integer(to) ? Rounding{Round::trunc, true} : Rounding{};
}

std::optional<std::string> objection_to(Round mode, DType from, DType to) {
  std::string_view reason;
  if (mode > Round::hybrid) {
    reason = "there is no such mode";
  } else if (mode == Round::hybrid) {
    if (to != hif8 || (from != f32 && from != f16)) reason = "it is for float32 or float16 to hifloat8";
  } else if (mode != Round::none && !rounds_to_integral(from, to)) {
    if (to == boolean || casts_exactly(from, to) || (!is_float(from) && !is_float(to)))
      reason = "that cast never rounds, so use `none`";
  }
  if (reason.empty()) return std::nullopt;
  return fmt::format("the rounding mode `{}` has no meaning for {} to {}: {}", name_of(mode), name_of(from),
                     name_of(to), reason);
}

Between Between::of(uint64_t significand, int shift) {
  if (shift <= 0) return {shift > -64 ? significand << -shift : 0, 0};
  if (shift < 64) return {significand >> shift, significand << (64 - shift)};
  const uint64_t fraction = shift < 128 ? significand >> (shift - 64) : 0;
  const bool lost = shift < 128 ? fraction << (shift - 64) != significand : significand != 0;
  return {0, fraction | (lost ? 1 : 0)};
}

bool Between::rounds_up(Round mode, bool negative) const {
  constexpr uint64_t kHalf = uint64_t{1} << 63;
  switch (mode) {
    case Round::floor: return fraction > 0 && negative;
    case Round::ceil: return fraction > 0 && !negative;
    case Round::round: return fraction >= kHalf;
    case Round::trunc: return false;
    case Round::odd: return fraction > 0 && low % 2 == 0;
    default: return fraction > kHalf || (fraction == kHalf && low % 2 == 1);
  }
}

bool overflow_stays_finite(Round mode, bool negative) {
  return mode == Round::trunc || mode == Round::odd || mode == (negative ? Round::ceil : Round::floor);
}

}  // namespace kw
