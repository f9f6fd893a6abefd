#include "backend/cpu/casts.h"

namespace kw::cpu {
namespace {

int bits_of(DType dtype) { return dtype == boolean ? 1 : static_cast<int>(8 * size_of(dtype)); }

Reg widen(Code& code, const Reg& value, DType from) {
  if (from == bf16) return (value.resize(32, false) << 16).convert(LLVMBitCast, code.float_type());
  if (from == f16)
    return value.convert(LLVMBitCast, LLVMHalfTypeInContext(code.context())).convert(LLVMFPExt, code.float_type());
  return value;
}

Reg narrow(Code& code, const Reg& value, DType to) {
  if (to == f32) return value;
  if (to == f16)
    return value.convert(LLVMFPTrunc, LLVMHalfTypeInContext(code.context())).convert(LLVMBitCast, code.int_type(16));
  // Not vcvtneps2bf16, which flushes subnormals.
  const Reg bits = value.convert(LLVMBitCast, code.int_type(32));
  const Reg rounded = bits + 0x7FFF + (bits.logical_shift(16) & 1);
  return value.is_nan().choose(bits.like(0x7FC00000), rounded).logical_shift(16).resize(16);
}

Reg saturate(Code& code, const Reg& value, DType to) {
  const auto low = static_cast<double>(least_integer(to));
  const Reg held = value.is_nan().choose(value.like(0), value.max(low));
  if (to == i8) return held.min(127).convert(LLVMFPToSI, code.int_type(32)).resize(8);
  const Reg converted = held.convert(LLVMFPToSI, register_type(code, to));
  return (held >= -low).choose(converted.like(greatest_integer(to)), converted);
}

/// To float32 with the dropped bits folded into the last kept one, so that rounding again gives the nearest value.
Reg to_float_rounding_to_odd(Code& code, const Reg& value, int bits) {
  const Reg magnitude = (value < 0).choose(-value, value);
  const Reg leading_zeros = code.intrinsic("llvm.ctlz", {value.type()}, {magnitude, code.truth(false)});
  const Reg last_kept = value.like(1) << (value.like(bits - 24) - leading_zeros).max(0);
  const Reg dropped = magnitude & (last_kept - 1);
  const Reg exact = (magnitude - dropped) | dropped.differs(0).choose(last_kept, value.like(0));
  const Reg converted = exact.convert(LLVMUIToFP, code.float_type());
  return (value < 0).choose(-converted, converted);
}

}  // namespace

LLVMTypeRef register_type(const Code& code, DType dtype) {
  return dtype == f32 ? code.float_type() : code.int_type(bits_of(dtype));
}

Reg constant(const Code& code, DType dtype, Number number) {
  const Reg bits = code.reg(LLVMConstInt(code.int_type(bits_of(dtype)), to_bits(number, dtype), 0));
  return bits.convert(LLVMBitCast, register_type(code, dtype));
}

Reg cast(Code& code, const Reg& value, DType from, DType to) {
  if (from == to) return value;
  if (to == boolean) return widen(code, value, from).differs(0);
  if (is_float(from))
    return is_float(to) ? narrow(code, widen(code, value, from), to) : saturate(code, widen(code, value, from), to);
  if (is_integer(to)) return value.resize(bits_of(to), from != boolean);
  // Integers too long for float32 overflow float16 anyway, so only bfloat16 could be rounded twice.
  if (to == bf16 && !casts_exactly(from, f32))
    return narrow(code, to_float_rounding_to_odd(code, value, bits_of(from)), to);
  return narrow(code, value.convert(from == boolean ? LLVMUIToFP : LLVMSIToFP, code.float_type()), to);
}

}  // namespace kw::cpu
