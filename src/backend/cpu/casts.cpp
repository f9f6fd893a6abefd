#include "backend/cpu/casts.h"

#include <algorithm>

#include "backend/cpu/narrow_floats.h"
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
  const auto low = static_cast<double>(least_integer(to));
  const Reg held = value.is_nan().choose(value.like(0), value.max(low));
  if (casts_exactly(to, f32))
    return held.min(greatest_integer(to)).convert(LLVMFPToSI, code.int_type(32)).resize(bits_of(to));
  const Reg converted = held.convert(LLVMFPToSI, register_type(code, to));
  return (held >= -low).choose(converted.like(greatest_integer(to)), converted);
}

/// An integral value with the same low bits that lies within the range of `to`. Every step is exact.
Reg wrap(Code& code, const Reg& integral, DType to) {
  const double period = power_of_two(bits_of(to));
  const Reg rest = integral - to_integral(code, integral * (1 / period), Round::rint) * period;
  const Reg within = to == u8 ? (rest < 0).choose(rest + period, rest) : rest.equals(period / 2).choose(-rest, rest);
  return rest.is_nan().choose(integral, within);
}

Reg float_to_integer(Code& code, const Reg& value, DType to, Rounding rounding) {
  // The conversion instruction truncates by itself.
  if (rounding == Rounding{Round::trunc, true}) return saturate(code, value, to);
  const Reg integral = to_integral(code, value, rounding.mode);
  return saturate(code, rounding.saturate ? integral : wrap(code, integral, to), to);
}

Reg integer_to_float32(Code& code, const Reg& value, DType from, Round mode) {
  if (casts_exactly(from, f32) || Rounding{mode}.is_nearest_even())
    return value.convert(from == boolean ? LLVMUIToFP : LLVMSIToFP, code.float_type());
  const Reg magnitude = (value < 0).choose(-value, value);
  const Reg leading_zeros = code.intrinsic("llvm.ctlz", {value.type()}, {magnitude, code.truth(false)});
  const Reg dropped = (value.like(bits_of(from) - 24) - leading_zeros).max(0);
  const Reg exact = shift_right_rounding(magnitude, dropped, mode, value < 0) << dropped;
  const Reg converted = exact.convert(LLVMUIToFP, code.float_type());
  return (value < 0).choose(-converted, converted);
}

/// Of a float64, which a narrower float can then round as if from that.
Reg to_odd_float32(Code& code, const Reg& value) {
  const Reg nearest = value.convert(LLVMFPTrunc, code.float_type());
  const auto magnitude = [&](const Reg& real) { return code.intrinsic("llvm.fabs", {real.type()}, {real}); };
  const Reg rounded = magnitude(nearest.convert(LLVMFPExt, value.type())), exact = magnitude(value);
  const Reg truncated = as_bits(code, nearest) - (rounded > exact).resize(32, false);
  return as_float(code, truncated | ((rounded > exact) | (rounded < exact)).resize(32, false));
}

}  // namespace

LLVMTypeRef register_type(const Code& code, DType dtype) {
  if (dtype == f64) return LLVMDoubleTypeInContext(code.context());
  return dtype == f32 ? code.float_type() : code.int_type(bits_of(dtype));
}

Reg constant(const Code& code, DType dtype, Number number) {
  const Reg bits = code.reg(LLVMConstInt(code.int_type(bits_of(dtype)), to_bits(number, dtype), 0));
  return bits.convert(LLVMBitCast, register_type(code, dtype));
}

Reg cast(Code& code, const Reg& value, DType from, DType to, Rounding rounding) {
  if (from == to && rounding == Rounding{}) return value;
  if (from == u8) return cast(code, value.resize(16, false), i16, to, rounding);  // all below is signed
  if (to == boolean) return (is_float(from) ? widen(code, value, from) : value).differs(0);
  if (to == f64 && is_float(from)) return widen(code, value, from).convert(LLVMFPExt, register_type(code, f64));
  if (to == f64) return value.convert(from == boolean ? LLVMUIToFP : LLVMSIToFP, register_type(code, f64));
  if (from == f64 && to == f32) return value.convert(LLVMFPTrunc, code.float_type());
  if (from == f64 && is_float(to)) return narrow(code, to_odd_float32(code, value), to, rounding);
  if (is_float(from)) {
    const Reg wide = widen(code, value, from);
    if (is_integer(to)) return float_to_integer(code, wide, to, rounding);
    if (to == f32) return rounding.mode == Round::none ? wide : to_integral(code, wide, rounding.mode);
    return rounding.mode == Round::hybrid ? narrow_hybrid(code, value, from, rounding.saturate)
                                          : narrow(code, wide, to, rounding);
  }
  if (is_integer(to)) {
    const bool clamps = rounding.saturate && !casts_exactly(from, to);
    const int64_t greatest = std::min(greatest_integer(from), greatest_integer(to));
    return (clamps ? value.max(least_integer(to)).min(greatest) : value).resize(bits_of(to), from != boolean);
  }
  if (to == f32) return integer_to_float32(code, value, from, rounding.mode);
  // Integers too long for float32 overflow the other floats anyway. For bfloat16, rounding to odd keeps all that a
  // second rounding needs.
  return narrow(code, integer_to_float32(code, value, from, to == bf16 ? Round::odd : Round::rint), to, rounding);
}

}  // namespace kw::cpu
