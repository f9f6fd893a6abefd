#include "backend/cpu/maps.h"

#include <cmath>

#include "backend/cpu/casts.h"
#include "backend/cpu/transcendental.h"

namespace kw::cpu {
namespace {

using ir::Opcode;

Reg compare(Opcode opcode, const Reg& a, const Reg& b) {
  switch (opcode) {
    case Opcode::eq: return a.equals(b);
    case Opcode::ne: return a.differs(b);
    case Opcode::lt: return a < b;
    default: return a <= b;
  }
}

/// All ones is a NaN, and setting bits is quicker than blending.
Reg nan_where(Code& code, const Reg& condition, const Reg& value) {
  if (value.element_type() != code.float_type()) return condition.choose(value.like(NAN), value);
  return as_float(code, as_bits(code, value) | condition.resize(32));
}

Reg on_floats(Code& code, Opcode opcode, const Reg& a, const Reg& b) {
  const auto call = [&](std::string_view name) { return code.intrinsic(name, {a.type()}, {a}); };
  switch (opcode) {
    case Opcode::div: return a / b;
    case Opcode::mod: {
      const Reg rest = a % b;
      const Reg signed_zero = code.intrinsic("llvm.copysign", {a.type()}, {a.like(0), b});
      return rest.equals(0).choose(signed_zero, ((rest < 0) ^ (b < 0)).choose(rest + b, rest));
    }
    case Opcode::min: return nan_where(code, a.is_nan(), a.min(b));
    case Opcode::max: return nan_where(code, a.is_nan(), a.max(b));
    case Opcode::abs: return call("llvm.fabs");
    case Opcode::floor: return call("llvm.floor");
    case Opcode::ceil: return call("llvm.ceil");
    case Opcode::rint: return call("llvm.rint");
    case Opcode::sqrt: return call("llvm.sqrt");
    case Opcode::exp: return emit_exp(code, a);
    case Opcode::log: return emit_log(code, a);
    case Opcode::tanh: return emit_tanh(code, a);
    default: internal_error("not a float map");
  }
}

/// No CPU here divides vectors of integers. In double precision the floor of the quotient is exact.
Reg floored_division_of_lanes(Code& code, Opcode opcode, int bits, const Reg& a, const Reg& b) {
  LLVMTypeRef real = register_type(code, f64);
  const Reg special = b.equals(0) | b.equals(-1);
  const Reg ratio = a.convert(LLVMSIToFP, real) / special.choose(b.like(1), b).convert(LLVMSIToFP, real);
  const Reg quotient = special.choose(
      a * b, code.intrinsic("llvm.floor", {ratio.type()}, {ratio}).convert(LLVMFPToSI, code.int_type(32)).resize(bits));
  return opcode == Opcode::mod ? a - quotient * b : quotient;
}

Reg floored_division(Opcode opcode, const Reg& a, const Reg& b) {
  // The instruction traps on 0, and on -1 with the least integer.
  const Reg special = b.equals(0) | b.equals(-1);
  const Reg divisor = special.choose(b.like(1), b);
  const Reg rest = a % divisor;
  const Reg rounded_up = rest.differs(0) & ((rest ^ divisor) < 0);
  if (opcode == Opcode::mod) return rounded_up.choose(rest + divisor, rest);
  return special.choose(a * b, a / divisor - rounded_up.choose(a.like(1), a.like(0)));
}

Reg on_integers(Code& code, Opcode opcode, DType dtype, const Reg& a, const Reg& b) {
  const int64_t bits = 8 * size_of(dtype);
  switch (opcode) {
    case Opcode::div:
    case Opcode::mod:
      return a.lanes() > 0 && bits <= 32 ? floored_division_of_lanes(code, opcode, static_cast<int>(bits), a, b)
                                         : floored_division(opcode, a, b);
    case Opcode::min: return dtype == boolean ? a & b : a.min(b);
    case Opcode::max: return dtype == boolean ? a | b : a.max(b);
    case Opcode::bit_and: return a & b;
    case Opcode::bit_or: return a | b;
    case Opcode::bit_xor: return a ^ b;
    case Opcode::shl: return b.below(bits).choose(a << b, a.like(0));
    case Opcode::shr: return a >> b.below(bits).choose(b, b.like(bits - 1));
    case Opcode::abs: return (a < 0).choose(-a, a);
    case Opcode::bit_not: return ~a;
    default: internal_error("not an integer map");
  }
}

Reg arithmetic(Code& code, Opcode opcode, DType dtype, const Reg& a, const Reg& b) {
  switch (opcode) {
    case Opcode::add: return a + b;
    case Opcode::sub: return a - b;
    case Opcode::mul: return a * b;
    case Opcode::neg: return -a;
    default: return is_float(dtype) ? on_floats(code, opcode, a, b) : on_integers(code, opcode, dtype, a, b);
  }
}

}  // namespace

Reg emit_map(Code& code, Opcode opcode, DType dtype, const Reg& a, const Reg& b) {
  if (dtype == f16 || dtype == bf16) {
    if (opcode == Opcode::neg) return a ^ a.like(INT16_MIN);
    if (opcode == Opcode::abs) return a & INT16_MAX;
  }
  // The instructions are signed: as an i1 true would be less than false, and as an i8 255 less than 0.
  const DType wide = dtype == u8 ? i16 : dtype == boolean && is_comparison(opcode) ? i8 : compute_type(dtype);
  const Reg x = cast(code, a, dtype, wide);
  const Reg y = cast(code, b, dtype, wide);
  return is_comparison(opcode) ? compare(opcode, x, y) : cast(code, arithmetic(code, opcode, wide, x, y), wide, dtype);
}

}  // namespace kw::cpu
