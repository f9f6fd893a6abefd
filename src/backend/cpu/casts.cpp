#include "backend/cpu/casts.h"

#include <algorithm>

#include "numeric/float_format.h"

namespace kw::cpu {
namespace {

Reg to_integral(Code& code, const Reg& value, Round mode) {
  const auto call = [&](std::string_view name, const Reg& operand) {
    return code.intrinsic(name, {value.type()}, {operand});
  };
  if (mode == Round::floor) return call("llvm.floor", value);
  if (mode == Round::ceil) return call("llvm.ceil", value);
  if (mode == Round::trunc) return call("llvm.trunc", value);
  if (mode != Round::round && mode != Round::odd) return call("llvm.rint", value);
  const Reg magnitude = call("llvm.fabs", value);
  const Reg low = call("llvm.floor", magnitude);
  const Reg rounded = mode == Round::round ? (magnitude - low >= 0.5).choose(low + 1, low)
                                           : (low < magnitude).choose(call("llvm.floor", low * 0.5) * 2 + 1, low);
  return code.intrinsic("llvm.copysign", {value.type()}, {rounded, value});
}

Reg saturate(Code& code, const Reg& value, DType to) {
  const Reg held = value.is_nan().choose(value.like(0), value.max(static_cast<double>(least_integer(to))));
  if (casts_exactly(to, f32))
    return held.min(greatest_integer(to)).convert(LLVMFPToSI, code.int_type(32)).resize(bits_of(to));
  const bool is_signed = is_signed_integer(to);
  const Reg converted = held.convert(is_signed ? LLVMFPToSI : LLVMFPToUI, register_type(code, to));
  const Reg is_beyond = held >= power_of_two(bits_of(to) - (is_signed ? 1 : 0));
  return is_beyond.choose(converted.like(greatest_number(to).integer()), converted);
}

/// The low bits of an integral value. Every step is exact. Infinities and NaN have no bits, and saturate.
Reg wrap(Code& code, const Reg& integral, DType to) {
  const double period = power_of_two(bits_of(to));
  const Reg rest = integral - to_integral(code, integral * (1 / period), Round::rint) * period;
  const Reg as_signed = rest.equals(period / 2).choose(-rest, rest);
  return rest.is_nan().choose(saturate(code, integral, to), as_signed.convert(LLVMFPToSI, register_type(code, to)));
}

/// vcvtps2dq rounds, and gives the least int32 for what is too small. The packing instructions saturate.
Reg to_nearest_short_integer(Code& code, const Reg& value, DType to) {
  const Reg nearest = in_parts(value, code.lanes(), [&](const Reg& part) {
    if (code.lanes() == 8)
      return code.intrinsic("llvm.x86.avx.cvt.ps2dq.256", {},
                            {part.is_nan().choose(part.like(0), part).min(greatest_integer(to))});
    const Reg are_numbers = (~part.is_nan()).reinterpret(code.int_type(16), 0);
    const Reg current_rounding = code.index(4).resize(32);
    return code.intrinsic("llvm.x86.avx512.mask.cvtps2dq.512", {},
                          {part.min(greatest_integer(to)), as_bits(code, part).like(0), are_numbers, current_rounding});
  });
  if (code.lanes() == 8 || nearest.lanes() % 64 != 0 || bits_of(to) != 8)
    return nearest.max(least_integer(to)).min(greatest_integer(to)).resize(bits_of(to));
  // LLVM would narrow each register by itself. These pack within each 128 bits, so the words are put in order after.
  return in_parts(nearest, 64, [&](const Reg& four) {
    const auto two = [&](int first) {
      return code.intrinsic("llvm.x86.avx512.packssdw.512", {},
                            {some_lanes(four, first, 16), some_lanes(four, first + 16, 16)});
    };
    const Reg low = two(0), high = two(32);
    const Reg words =
        code.intrinsic(is_signed_integer(to) ? "llvm.x86.avx512.packsswb.512" : "llvm.x86.avx512.packuswb.512", {},
                       {low, high})
            .reinterpret(code.int_type(32), 16);
    return words.shuffle(words, 16, [](int word) { return word % 4 * 4 + word / 4; }).reinterpret(code.int_type(8), 64);
  });
}

Reg float_to_integer(Code& code, const Reg& value, DType to, Rounding rounding) {
  if (rounding == Rounding{Round::rint, true} && value.bits() == 32 && bits_of(to) <= 16 &&
      (code.has_avx2_for(value) || code.has_avx512_for(value)))
    return to_nearest_short_integer(code, value, to);
  // The conversion instruction truncates by itself.
  if (rounding == Rounding{Round::trunc, true}) return saturate(code, value, to);
  return (rounding.saturate ? saturate : wrap)(code, to_integral(code, value, rounding.mode), to);
}

Reg integer_to_integer(Reg value, DType from, DType to, bool saturates) {
  if (saturates && !casts_exactly(from, to)) {
    const int64_t greatest = std::min(greatest_integer(from), greatest_integer(to));
    value = is_signed_integer(from) ? value.max(least_integer(to)).min(greatest)
                                    : value.below(greatest).choose(value, value.like(greatest));
  }
  return value.resize(bits_of(to), is_signed_integer(from));
}

/// To float32 or float64.
Reg integer_to_float(Code& code, const Reg& value, DType from, DType to, Round mode) {
  if (casts_exactly(from, to) || Rounding{mode}.is_nearest_even())
    return value.convert(is_signed_integer(from) ? LLVMSIToFP : LLVMUIToFP, register_type(code, to));
  if (!is_signed_integer(from)) {
    // Beyond int64, half of it rounds the same way if its last bit is kept.
    const Reg wide = value.resize(64, false), is_beyond = wide < 0;
    const Reg real = integer_to_float(code, is_beyond.choose(wide.logical_shift(1) | (wide & 1), wide), i64, to, mode);
    return is_beyond.choose(real * 2, real);
  }
  const Reg magnitude = (value < 0).choose(-value, value);
  const Reg leading_zeros = code.intrinsic("llvm.ctlz", {value.type()}, {magnitude, code.truth(false)});
  const Reg dropped = (value.like(bits_of(from) - info_of(to).mantissa_bits - 1) - leading_zeros).max(0);
  const Reg exact = shift_right_rounding(magnitude, dropped, mode, value < 0) << dropped;
  const Reg converted = exact.convert(LLVMUIToFP, register_type(code, to));
  return (value < 0).choose(-converted, converted);
}

/// Of a float64. The instruction rounds to nearest, and the other modes take a neighbour of that.
Reg to_float32(Code& code, Reg value, Rounding rounding) {
  if (rounding.saturate)
    value = value.is_nan().choose(value.like(0), value.max(-largest_finite(f32)).min(largest_finite(f32)));
  const Reg nearest = value.convert(LLVMFPTrunc, code.float_type());
  if (rounding.is_nearest_even()) return nearest;
  const auto magnitude = [&](const Reg& real) {
    return code.intrinsic("llvm.fabs", {value.type()}, {real.convert(LLVMFPExt, value.element_type())});
  };
  const Reg rounded = magnitude(nearest), exact = magnitude(value);
  const Reg truncated = as_bits(code, nearest) - (rounded > exact).resize(32, false);
  const Reg is_inexact = (rounded > exact) | (rounded < exact), next = as_float(code, truncated + 1);
  switch (rounding.mode) {
    case Round::floor: return (is_inexact & (value < 0)).choose(next, as_float(code, truncated));
    case Round::ceil: return (is_inexact & (value > 0)).choose(next, as_float(code, truncated));
    case Round::round: return (exact - rounded).equals(magnitude(next) - exact).choose(next, nearest);
    case Round::odd: return as_float(code, truncated | is_inexact.resize(32, false));
    default: return as_float(code, truncated);
  }
}

}  // namespace

LLVMTypeRef register_type(const Code& code, DType dtype) {
  return is_float(dtype) && dtype == compute_type(dtype) ? code.float_type(bits_of(dtype))
                                                         : code.int_type(bits_of(dtype));
}

Reg constant(const Code& code, DType dtype, Number number) {
  const Reg bits = code.reg(LLVMConstInt(code.int_type(bits_of(dtype)), to_bits(number, dtype), 0));
  return bits.convert(LLVMBitCast, register_type(code, dtype));
}

Reg cast(Code& code, const Reg& value, DType from, DType to, Rounding rounding) {
  if (from == to && rounding == Rounding{}) return value;
  if (to == boolean) return (is_float(from) ? widen(code, value, from) : value).differs(0);
  if (!is_float(from)) {
    if (is_integer(to)) return integer_to_integer(value, from, to, rounding.saturate);
    if (to == compute_type(to)) return integer_to_float(code, value, from, to, rounding.mode);
    // Integers too long for float32 overflow the other floats anyway. For bfloat16, rounding to odd keeps all that a
    // second rounding needs.
    return narrow(code, integer_to_float(code, value, from, f32, to == bf16 ? Round::odd : Round::rint), to, rounding);
  }
  if (rounding.mode == Round::hybrid) return narrow_hybrid(code, value, from, rounding.saturate);
  const Reg wide = widen(code, value, from);
  if (is_integer(to)) return float_to_integer(code, wide, to, rounding);
  if (to == compute_type(from)) return rounding.mode == Round::none ? wide : to_integral(code, wide, rounding.mode);
  if (to == f64) return wide.convert(LLVMFPExt, register_type(code, f64));
  if (to == f32) return to_float32(code, value, rounding);
  // A narrower float rounds a float32 that was rounded to odd as it would round the float64 itself.
  return narrow(code, from == f64 ? to_float32(code, value, {Round::odd}) : wide, to, rounding);
}

}  // namespace kw::cpu
