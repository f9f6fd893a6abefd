#include <cmath>

#include "backend/triton/lower/arithmetic.h"
#include "backend/triton/lower/halves.h"
#include "numeric/hifloat8.h"

namespace kw::triton {
namespace {

DType bits_type(Term real) { return integer_type(bits_of(real.dtype())); }
Term is_negative(Term real) { return real.bitcast(bits_type(real)) < 0; }

/// Whether a magnitude goes from `low` to the next code. `past_half` and `on_half` say where it lies between them.
Term rounds_up(Round mode, Term negative, Term low, Term inexact, Term past_half, Term on_half) {
  switch (mode) {
    case Round::floor: return inexact & negative;
    case Round::ceil: return inexact & ~negative;
    case Round::round: return past_half | on_half;
    case Round::trunc: return low.code->truth(false);
    case Round::odd: return inexact & equal(low & 1, 0);
    default: return past_half | (on_half & differs(low & 1, 0));
  }
}

Term stays_finite(Round mode, Term negative) {
  if (mode == Round::floor) return ~negative;
  return mode == Round::ceil ? negative : negative.code->truth(overflow_stays_finite(mode, false));
}

/// HiFloat8 has fewer bits of mantissa the longer its exponent is. These are by that length, from 0 to 4.
Term hifloat8_mantissa_bits(Term length) { return minimum(length.like(5) - length, 3); }
Term power_of_two(Term exponent) { return ((exponent + 127) << 23).bitcast(f32); }
/// `x << count`, for a tile of small counts, which Ascend would shift one element at a time.
Term times_power_of_two(Term x, Term count) { return (x.to(f32) * power_of_two(count)).to(i32); }
Term hifloat8_prefix(Term length) { return where(length > 3, 0x60, times_power_of_two(length.like(8), length)); }

Term from_hifloat8(Term bits) {
  const Term code = (bits & 0x7f).named("code");
  Term length = code.like(0);
  for (const int prefix : {0x10, 0x20, 0x40, 0x60}) length = length + (code >= prefix).to(i32);
  const Term mantissa_bits = hifloat8_mantissa_bits(length.named("length")).named("mantissa_bits");
  const Term fields = ((code - hifloat8_prefix(length)).to(f32) * power_of_two(-mantissa_bits)).named("fields");
  // The exponent's sign takes the place of its leading one.
  const Term field = floor_of(fields).to(i32).named("field"),
             leading = power_of_two(length - 1).to(i32).named("leading");
  const Term exponent = where(field < leading, field + leading, -field).named("exponent");
  const Term tiny = where(equal(code, 0), 0, power_of_two(code + (hifloat8::kLeastExponent - 1))).named("tiny");
  const Term finite = where(code < 8, tiny, (fields - floor_of(fields) + 1) * power_of_two(exponent)).named("finite");
  const Term size = where(equal(code, hifloat8::kInfinity), HUGE_VAL, finite).named("size");
  return where(bits < 0, where(equal(code, 0), std::nan(""), -size), size);
}

Term hifloat8_length(Term exponent) {
  Term length = exponent.like(0);
  for (const int least : {1, 2, 4, 8}) length = length + (magnitude(exponent) >= least).to(i32);
  return length;
}

/// Of the power of two with that exponent.
Term hifloat8_code(Term exponent) {
  const Term length = hifloat8_length(exponent);
  const Term field = where(exponent > 0, exponent - power_of_two(length - 1).to(i32), -exponent);
  return where(exponent < -hifloat8::kGreatestExponent, exponent + (1 - hifloat8::kLeastExponent),
               hifloat8_prefix(length) + times_power_of_two(field, hifloat8_mantissa_bits(length)));
}

/// `from` is the type that the float32 had, whose last bits are the threshold of hybrid rounding.
Term to_hifloat8(Term x, Round mode, DType from) {
  using namespace hifloat8;
  const Term size = minimum(magnitude(where(is_nan(x), 0, x)), 65536.0).named("size"), negative = x < 0;
  const Term binade = ((size.bitcast(i32) >> 23) - 127).named("binade");
  const Term exponent = minimum(maximum(binade, kLeastExponent), kGreatestExponent).named("exponent");
  const Term bits =
      where(exponent < -kGreatestExponent, 0, hifloat8_mantissa_bits(hifloat8_length(exponent))).named("bits");
  const Term steps = (size * power_of_two(bits - exponent)).named("steps"), one = power_of_two(bits).named("one");
  const Term whole = floor_of(steps).named("whole"), fraction = (steps - whole).named("fraction");
  const Term low = where(equal(whole, 0), 0, hifloat8_code(exponent) + (whole - one).to(i32)).named("low");
  Term up = rounds_up(mode == Round::hybrid ? Round::round : mode, negative, low, fraction > 0, fraction > 0.5,
                      equal(fraction, 0.5));
  if (mode == Round::hybrid) {
    const Term threshold = from == f32 ? (x.bitcast(i32) & 0x3fff).to(f32) * 0x1p-14
                                       : (x.to(f16).bitcast(i16).to(i32) & 1).to(f32) * 0.5 + 0.25;
    up = selected(magnitude(binade) > kHybridFrom, (binade >= kLeastExponent - 1) & (fraction >= threshold), up);
  }
  const Term next = where(whole + 1 < one * 2, low + 1, hifloat8_code(exponent + 1)).named("next");
  const Term overflows = (exponent >= kGreatestExponent) & (whole + up.to(f32) >= one * 1.5);
  const Term end = low.like(kInfinity) - (stays_finite(mode, negative) & (magnitude(x) < HUGE_VAL)).to(i32);
  const Term code = where(overflows, end, where(up, next, low)).named("code");
  return where(is_nan(x), kNan, where(negative & (code > 0), code | kSign, code)).to(i8);
}

Term decoded(Term held, DType dtype) {
  return held.code->function(fmt::format("from_{}", name_of(dtype)), {held}, [&] {
    if (dtype == hif8) return from_hifloat8(held.to(i32).named("bits"));
    const FloatFormat format = format_of(dtype);
    const int least = format.least_normal_exponent();
    const Term bits = held.to(i32).named("bits"), code = (bits & 0x7f).named("code");
    const Term normal = ((code << (23 - format.mantissa_bits)) + ((126 + least) << 23)).bitcast(f32).named("normal");
    const Term tiny = code.to(f32) * std::ldexp(1.0, least - format.mantissa_bits);
    Term size = where(code < (1 << format.mantissa_bits), tiny, normal).named("finite");
    const auto overflow = static_cast<int64_t>(format.overflow_code());
    if (format.has_infinity) size = where(equal(code, overflow), HUGE_VAL, size);
    size = where(code >= overflow + (format.has_infinity ? 1 : 0), std::nan(""), size).named("size");
    return (size.bitcast(i32) | (bits & INT32_MIN)).bitcast(f32);
  });
}

/// From float32 to a narrower float, on the bits.
Term encoded(Term x, DType dtype, Round mode, DType from = f32) {
  const std::string suffix = Rounding{mode}.is_nearest_even() ? "" : fmt::format("_{}", name_of(mode));
  return x.code->function(
      fmt::format("{}to_{}{}", mode == Round::hybrid && from == f16 ? "float16_" : "", name_of(dtype), suffix), {x},
      [&] {
        if (dtype == hif8) return to_hifloat8(x, mode, from);
        const FloatFormat format = format_of(dtype);
        const int mantissa = format.mantissa_bits, least = 127 + format.least_normal_exponent();
        const auto overflow = static_cast<int64_t>(format.overflow_code());
        const Term bits = x.bitcast(i32).named("bits"), size = (bits & INT32_MAX).named("size"), negative = bits < 0;
        Term low = size >> 16, fraction = (size & 0xffff).to(f32) * 0x1p-16;
        if (dtype != bf16) {
          // Anything from 2^20 up overflows, and a scale for more would not be normal.
          const Term binade = minimum(maximum(size >> 23, least), 147).named("binade");
          const Term scale = ((binade.like(254 + mantissa) - binade) << 23).bitcast(f32);
          const Term steps = (minimum(size, 147 << 23).bitcast(f32) * scale).named("steps");
          const Term whole = floor_of(steps).named("whole");
          low = ((binade - least) << mantissa) + whole.to(i32);
          fraction = steps - whole;
        }
        low.named("low");
        fraction.named("fraction");
        const Term up = rounds_up(mode, negative, low, fraction > 0, fraction > 0.5, equal(fraction, 0.5));
        const Term limit = low.like(overflow) - (stays_finite(mode, negative) & (size < 0x7f800000)).to(i32);
        Term code = minimum(low + up.to(i32), limit).named("code");
        code = where(size > 0x7f800000, static_cast<int64_t>(format.nan_code()), code);
        const Term sign = (bits >> 31) & -static_cast<int64_t>(format.sign_bit());
        return (code | sign).to(integer_type(bits_of(dtype))).bitcast(held_type(dtype));
      });
}

/// Of a float that is integral, or is to be truncated.
Term saturated(Term x, DType to, Round mode) {
  const DType wide = bits_of(to) < 32 || to == i32 ? i32 : i64;
  const double end = std::ldexp(1.0, bits_of(to) - (is_signed_integer(to) ? 1 : 0));
  const double most =
      cast(Number::of_real(std::min(end - 1, std::nextafter(end, 0))), f64, x.dtype(), {Round::trunc}).real();
  Term inside = minimum(maximum(where(is_nan(x), 0, x), is_signed_integer(to) ? -end : 0), most).named("inside");
  // Adding 1.5 * 2^23 leaves no fraction.
  const bool is_small = bits_of(to) <= 16 && x.dtype() == f32 && Rounding{mode}.is_nearest_even();
  if (mode != Round::trunc) inside = is_small ? (inside + 12582912) - 12582912 : rounded_to_integral(inside, mode);
  Term whole = inside.to(wide);
  if (to == u64) whole = where(inside < 0x1p63, whole, (inside - 0x1p63).to(i64) ^ INT64_MIN);
  if (end - 1 > most || bits_of(to) == 64) whole = where(x >= end, greatest_number(to).integer(), whole);
  return whole.to(held_type(to));
}

Term float_to_integer(Term x, DType to, Rounding rounding) {
  const std::string name = fmt::format("{}_to_{}{}", name_of(rounding.is_nearest_even() ? Round::rint : rounding.mode),
                                       name_of(to), rounding.saturate ? "" : "_wrapping");
  return x.code->function(name, {x}, [&] {
    const Term nearest_end = saturated(x, to, rounding.mode);
    if (rounding.saturate) return nearest_end;
    const double period = std::ldexp(1.0, bits_of(to));
    const Term whole = rounded_to_integral(x, rounding.mode);
    const Term rest = whole - rounded_to_integral(whole * (1 / period), Round::rint) * period;
    const DType wide = bits_of(to) == 64 ? i64 : i32;
    const Term low_bits = where(rest < period / 2, rest, -period / 2).to(wide);
    return where(magnitude(x) < HUGE_VAL, low_bits, nearest_end.to(wide)).to(held_type(to));
  });
}

Term integer_to_integer(Term held, DType from, DType to, bool saturates) {
  if (held.is_too_wide() && bits_of(to) < 64 && !saturates) return low_half(held).to(held_type(to));
  Term x = widened(held, from);
  if (from == u32 && (saturates || bits_of(to) == 64)) x = x.to(i64) & UINT32_MAX;
  if (saturates && from == u64 && to != u64) x = computed(ir::Opcode::min, u64, {x, x.like(INT64_MAX)});
  if (saturates && least_integer(to) > least_integer(from))
    x = computed(ir::Opcode::max, x.dtype(), {x, x.like(least_integer(to))});
  if (saturates && greatest_integer(to) < greatest_integer(from))
    x = computed(ir::Opcode::min, x.dtype(), {x, x.like(greatest_integer(to))});
  return (bits_of(to) < 64 && x.is_too_wide() ? low_half(x) : bits_of(to) < 32 ? x.to(i32) : x).to(held_type(to));
}

/// To float32 or float64.
Term nearest_float(Term held, DType from, DType to) {
  if (from == u64) return held.bitcast(u64).to(to);
  return (from == u32 ? integer_to_integer(held, u32, i64, false) : widened(held, from)).to(to);
}

/// From an integer or a float64 to float32 or float64, by way of the nearest and its neighbour.
Term rounded_float(Term held, DType from, DType to, Round mode) {
  const Term nearest = nearest_float(held, from, to);
  if (Rounding{mode}.is_nearest_even() || casts_exactly(from, to)) return nearest;
  return held.code->function(fmt::format("{}_to_{}_{}", name_of(from), name_of(to), name_of(mode)), {held}, [&] {
    // Distances are taken between magnitudes: in float64, or in the 64 bits of an unsigned integer.
    const Term exact = is_float(from) ? held : integer_to_integer(held, from, i64, false);
    const Term size = from == u64 ? exact : magnitude(exact);
    const DType measure = is_float(from) ? f64 : u64;
    const auto less = [&](Term a, Term b) { return in_signed_order(a, measure) < in_signed_order(b, measure); };
    const auto back = [&](Term bits) {
      return is_float(from) ? bits.bitcast(to).to(f64) : float_to_integer(bits.bitcast(to), u64, {Round::trunc, true});
    };
    const Term rounded = nearest_float(held, from, to), bits = magnitude(rounded).bitcast(bits_type(rounded));
    Term too_far = less(size, back(bits));
    if (from == u64) too_far = too_far | (rounded >= 0x1p64);
    const Term low = bits - too_far.to(bits.dtype()), below = size - back(low);
    const Term step = (low + 1).bitcast(to) - low.bitcast(to);
    // The step above the largest finite value is as long as the one below it.
    const Term half = is_float(from) ? minimum(step.to(f64), 0x1p104) * 0.5 : (step * 0.5).to(i64);
    const Term inexact = below > 0;
    const Term up = rounds_up(mode, is_negative(rounded), low, inexact, below > half, inexact & equal(below, half));
    return with_sign_of((low + up.to(low.dtype())).bitcast(to), rounded);
  });
}

Term within_finite(Term real, DType dtype) {
  return minimum(maximum(where(is_nan(real), 0, real), -largest_finite(dtype)), largest_finite(dtype));
}

}  // namespace

DType held_type(DType dtype) {
  return is_unsigned_integer(dtype) || is_float8(dtype) ? integer_type(bits_of(dtype)) : dtype;
}

Term with_sign_of(Term magnitude, Term sign) {
  const DType bits = bits_type(sign);
  return (magnitude.bitcast(bits) | (sign.bitcast(bits) & least_integer(bits))).bitcast(sign.dtype());
}

Term in_signed_order(Term wide, DType dtype) {
  return is_unsigned_integer(dtype) && bits_of(dtype) >= 32 ? wide ^ least_integer(wide.dtype()) : wide;
}

Term widened(Term held, DType dtype) {
  if (const std::optional<Number> code = held.constant(); code && is_float8(dtype))
    return held.code->constant(f32, from_bits(to_bits(*code, i8), dtype));
  if (is_float8(dtype)) return decoded(held, dtype);
  if (is_float(dtype)) return held.to(compute_type(dtype));
  if (bits_of(dtype) >= 32 || dtype == boolean) return held;
  return is_unsigned_integer(dtype) ? held.to(i32) & greatest_integer(dtype) : held.to(i32);
}

Term narrowed(Term wide, DType dtype) {
  return is_float8(dtype) ? encoded(wide, dtype, Round::rint) : wide.to(held_type(dtype));
}

Term rounded_to_integral(Term real, Round mode) {
  if (mode == Round::floor) return floor_of(real);
  if (mode == Round::ceil) return apply(ir::Opcode::ceil, real);
  return real.code->function(fmt::format("round_{}", name_of(mode == Round::none ? Round::rint : mode)), {real}, [&] {
    const Term size = magnitude(real).named("size"), low = floor_of(size).named("low");
    const Term fraction = (size - low).named("fraction");
    const Term parity = (low - floor_of(low * 0.5) * 2).to(i32);
    const Term up = rounds_up(mode, is_negative(real), parity, fraction > 0, fraction > 0.5, equal(fraction, 0.5));
    return with_sign_of(where(up, low + 1, low), real);
  });
}

Term converted(Term held, DType from, DType to, Rounding rounding) {
  if (to == boolean) return from == boolean ? held : computed(ir::Opcode::ne, from, {held, held.like(0)});
  if (from == boolean) return is_float(to) ? narrowed(held.to(compute_type(to)), to) : held.to(i32).to(held_type(to));
  if (is_integer(to) && is_float(from)) return float_to_integer(widened(held, from), to, rounding);
  if (is_integer(to)) return integer_to_integer(held, from, to, rounding.saturate);
  if (rounds_to_integral(from, to) && rounding.mode != Round::none) return rounded_to_integral(held, rounding.mode);

  const bool saturates = rounding.saturate && can_saturate(from, to);
  if (from == to && !saturates) return held;
  if (saturates && from == f64) held = within_finite(held, to);
  if (to == compute_type(to)) return rounded_float(held, from, to, rounding.mode);
  // Rounding to odd first makes two roundings one. An integer that float32 rounds overflows a float16 anyway.
  Term x = rounded_float(held, from, f32, is_integer(from) && to != bf16 ? Round::none : Round::odd);
  if (saturates && from != f64) x = within_finite(x, to);
  return rounding.is_nearest_even() ? narrowed(x, to) : encoded(x, to, rounding.mode, from);
}

}  // namespace kw::triton
