// Elementwise arithmetic, without branches. docs/language.md states the accuracy of exp, log and tanh.
#include "backend/cpu/maps.h"

#include <cmath>
#include <numbers>

#include "backend/cpu/casts.h"

namespace kw::cpu {
namespace {

using ir::Opcode;

Reg call(Code& code, std::string_view intrinsic, const Regs& operands) {
  return code.intrinsic(intrinsic, {operands[0].type()}, operands);
}

/// What exp and log need to know of float32 or float64.
struct Precision {
  static Precision of(const Reg& x) {
    return x.bits() == 32 ? Precision{23, 127, 0x1.62e4p-1, std::numbers::ln2 - 0x1.62e4p-1, -104, 89}
                          : Precision{52, 1023, 0x1.62e42feep-1, 0x1.a39ef35793c76p-33, -746, 710};
  }

  int mantissa_bits, bias;
  double ln2_high, ln2_low;  ///< The first part is short, so that its product with any exponent is exact.
  double exp_is_zero, exp_is_infinite;
};

/// Highest power first.
Reg polynomial(Code& code, const Reg& x, const std::vector<double>& coefficients) {
  Reg sum;
  for (const double coefficient : coefficients)
    sum = sum ? code.multiply_add(sum, x, x.like(coefficient)) : x.like(coefficient);
  return sum;
}

/// The sum of coefficient(k) x^k, for k below `terms`.
Reg series(Code& code, const Reg& x, int terms, double (*coefficient)(int)) {
  std::vector<double> coefficients(terms);
  for (int k = 0; k < terms; ++k) coefficients[terms - 1 - k] = coefficient(k);
  return polynomial(code, x, coefficients);
}

double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

/// x 2^n, by vscalefps.
Reg scale_by_power(Code& code, const Reg& x, const Reg& n) {
  const Reg all_lanes = code.index(-1).resize(16), current_rounding = code.index(4).resize(32);
  Regs parts;
  for (int first = 0; first < x.lanes(); first += 16) {
    const Reg part = some_lanes(x, first, 16);
    parts.push_back(code.intrinsic("llvm.x86.avx512.mask.scalef.ps.512", {},
                                   {part, some_lanes(n, first, 16), part, all_lanes, current_rounding}));
  }
  return joined(parts);
}

// exp(x) = 2^n exp(r), with |r| <= ln(2) / 2.
Reg emit_exp(Code& code, const Reg& x) {
  const Precision p = Precision::of(x);
  // Masked scores are -inf. Computing with 0 in their place avoids underflow, which some CPUs handle in microcode.
  const Reg vanishes = x < p.exp_is_zero;
  const Reg held = vanishes.choose(x.like(0), x.like(p.exp_is_infinite).min(x));
  // Adding this rounds to an integer, and leaves n plus two exponent biases in the low bits.
  const Reg shifter = x.like(1.5 * power_of_two(p.mantissa_bits) + 2 * p.bias);
  const Reg shifted = code.multiply_add(held, x.like(std::numbers::log2e), shifter);
  const Reg n = shifted - shifter;
  const Reg r = code.multiply_add(n, x.like(-p.ln2_low), code.multiply_add(n, x.like(-p.ln2_high), held));
  // (exp(r) - 1 - r) / r^2. For float32 it is a minimax fit, in pairs of terms to shorten the chain.
  const Reg square = r * r;
  Reg fit;
  if (x.bits() == 32) {
    const Reg high =
        code.multiply_add(square, x.like(0.00138144311), polynomial(code, r, {0.00836879667, 0.0416683964}));
    fit = code.multiply_add(high, square, polynomial(code, r, {0.166665196, 0.49999994}));
  } else {
    fit = series(code, r, 12, [](int k) { return 1 / factorial(k + 2); });
  }
  const Reg above_one = code.multiply_add(fit, square, r);
  if (x.bits() == 32 && code.has_avx512_for(x))
    return vanishes.choose(x.like(0), scale_by_power(code, above_one + 1, n));
  // 2^n in two factors, because it may be out of range itself when the result is not.
  const Reg first = as_bits(code, shifted).logical_shift(1) << p.mantissa_bits;
  const Reg second = (as_bits(code, shifted) << p.mantissa_bits) - first;
  const Reg scaled = code.multiply_add(above_one, as_float(code, first), as_float(code, first));
  return vanishes.choose(x.like(0), scaled * as_float(code, second));
}

// log(x) = n ln(2) + log(1 + f), with 1 + f within a factor of sqrt(2) of 1, and log(1 + f) = 2 atanh(f / (2 + f)).
Reg emit_log(Code& code, const Reg& x) {
  const Precision p = Precision::of(x);
  const Reg subnormal = x < power_of_two(1 - p.bias);
  const Reg bits = as_bits(code, subnormal.choose(x * power_of_two(p.mantissa_bits), x));
  const Reg exponent = (bits - as_bits(code, x.like(std::numbers::sqrt2 / 2))) >> p.mantissa_bits;
  const Reg f = as_float(code, bits - (exponent << p.mantissa_bits)) - 1;
  const Reg n =
      exponent.resize(32).convert(LLVMSIToFP, x.element_type()) - subnormal.choose(x.like(p.mantissa_bits), x.like(0));

  const Reg s = f / (f + 2);
  const Reg rest = s * s * series(code, s * s, x.bits() == 32 ? 4 : 10, [](int k) { return 2.0 / (2 * k + 3); });
  // 2s = f - s f. Written so, the largest term, f, is exact.
  const Reg correction = code.multiply_add(s, rest - f, n * p.ln2_low);
  const Reg finite = code.multiply_add(n, x.like(p.ln2_high), f + correction);

  const Reg not_positive = x.equals(0).choose(x.like(-HUGE_VAL), x.like(std::nan("")));
  return (x > 0).choose((x < HUGE_VAL).choose(finite, x), not_positive);
}

Reg emit_tanh(Code& code, const Reg& x) {
  const Reg magnitude = call(code, "llvm.fabs", {x});
  const Reg square = x * x;
  // (tanh(x) - x) / x^3, in x^2, since near zero the other form would cancel. For float32 it is a minimax fit, and for
  // float64 the series of (sinh(x) - x cosh(x)) / x^3 over that of cosh(x).
  const Reg fit = x.bits() == 32 ? polynomial(code, square,
                                              {-0.00571704749, 0.0206505898, -0.0537435003, 0.133314908, -0.333332837})
                                 : series(code, square, 8, [](int k) { return -(2 * k + 2) / factorial(2 * k + 3); }) /
                                       series(code, square, 9, [](int k) { return 1 / factorial(2 * k); });
  const Reg near_zero = code.multiply_add(fit * square, magnitude, magnitude);
  const Reg held = x.like(x.bits() == 32 ? 20 : 40).min(magnitude * 2);
  const Reg beyond = x.like(1) - x.like(2) / (emit_exp(code, held) + 1);
  return call(code, "llvm.copysign", {(magnitude < 0.625).choose(near_zero, beyond), x});
}

/// Of floats, it is NaN if either is.
Reg extreme(Code& code, bool is_min, DType dtype, const Reg& a, const Reg& b) {
  if (dtype == boolean) return is_min ? a & b : a | b;
  if (is_unsigned_integer(dtype)) return (is_min ? a.below(b) : b.below(a)).choose(a, b);
  const Reg chosen = is_min ? a.min(b) : a.max(b);
  if (!is_float(dtype)) return chosen;
  // All ones is a NaN, and setting bits is quicker than blending.
  const Reg is_nan = a.is_nan();
  return as_float(code, as_bits(code, chosen) | is_nan.resize(a.bits()));
}

Reg floored_remainder(Code& code, const Reg& a, const Reg& b) {
  const Reg rest = a % b;
  const Reg signed_zero = call(code, "llvm.copysign", {a.like(0), b});
  return rest.equals(0).choose(signed_zero, ((rest < 0) ^ (b < 0)).choose(rest + b, rest));
}

/// The floored quotient or remainder.
Reg divide_integers(Code& code, Opcode opcode, bool is_signed, const Reg& a, const Reg& b) {
  // The instruction traps on 0, and on -1 with the least integer. For both, the product serves as the quotient.
  const Reg special = is_signed ? b.equals(0) | b.equals(-1) : b.equals(0);
  const Reg divisor = special.choose(b.like(1), b);
  if (a.lanes() > 0 && a.bits() <= 32) {
    // No CPU here divides vectors of integers. In double precision the floor of the quotient is exact.
    const auto real = [&](const Reg& x) { return x.convert(is_signed ? LLVMSIToFP : LLVMUIToFP, code.float_type(64)); };
    const Reg whole = call(code, "llvm.floor", {real(a) / real(divisor)});
    const LLVMOpcode back = is_signed || a.bits() < 32 ? LLVMFPToSI : LLVMFPToUI;
    const Reg quotient = special.choose(a * b, whole.convert(back, code.int_type(32)).resize(a.bits()));
    return opcode == Opcode::mod ? a - quotient * b : quotient;
  }
  if (!is_signed) return opcode == Opcode::mod ? a.remainder(divisor) : special.choose(b, a.quotient(divisor));
  const Reg rest = a % divisor;
  const Reg rounded_up = rest.differs(0) & ((rest ^ divisor) < 0);
  if (opcode == Opcode::mod) return rounded_up.choose(rest + divisor, rest);
  return special.choose(a * b, a / divisor - rounded_up.choose(a.like(1), a.like(0)));
}

/// `dtype` is its own compute_type.
Reg arithmetic(Code& code, Opcode opcode, DType dtype, const Reg& a, const Reg& b) {
  const bool has_sign = is_float(dtype) || is_signed_integer(dtype);
  const int bits = bits_of(dtype);
  switch (opcode) {
    case Opcode::add: return a + b;
    case Opcode::sub: return a - b;
    case Opcode::mul: return a * b;
    case Opcode::div: return is_float(dtype) ? a / b : divide_integers(code, opcode, has_sign, a, b);
    case Opcode::mod:
      return is_float(dtype) ? floored_remainder(code, a, b) : divide_integers(code, opcode, has_sign, a, b);
    case Opcode::min:
    case Opcode::max: return extreme(code, opcode == Opcode::min, dtype, a, b);
    case Opcode::bit_and: return a & b;
    case Opcode::bit_or: return a | b;
    case Opcode::bit_xor: return a ^ b;
    case Opcode::shl: return b.below(bits).choose(a << b, a.like(0));
    case Opcode::shr:
      return has_sign ? a >> b.below(bits).choose(b, b.like(bits - 1))
                      : b.below(bits).choose(a.logical_shift(b), a.like(0));
    case Opcode::eq: return a.equals(b);
    case Opcode::ne: return a.differs(b);
    case Opcode::lt: return has_sign ? a < b : a.below(b);
    case Opcode::le: return has_sign ? a <= b : ~b.below(a);
    case Opcode::neg: return -a;
    case Opcode::abs: return is_float(dtype) ? call(code, "llvm.fabs", {a}) : has_sign ? (a < 0).choose(-a, a) : a;
    case Opcode::bit_not: return ~a;
    case Opcode::floor: return call(code, "llvm.floor", {a});
    case Opcode::ceil: return call(code, "llvm.ceil", {a});
    case Opcode::rint: return call(code, "llvm.rint", {a});
    case Opcode::sqrt: return call(code, "llvm.sqrt", {a});
    case Opcode::exp: return emit_exp(code, a);
    case Opcode::log: return emit_log(code, a);
    case Opcode::tanh: return emit_tanh(code, a); KW_CASES_BUT_ARITHMETIC break;
  }
  internal_error("not an arithmetic opcode");
}

}  // namespace

Reg emit_map(Code& code, Opcode opcode, DType dtype, const Reg& a, const Reg& b) {
  if (is_float(dtype) && bits_of(dtype) == 16) {
    if (opcode == Opcode::neg) return a ^ format_of(dtype).sign_bit();
    if (opcode == Opcode::abs) return a & (format_of(dtype).sign_bit() - 1);
  }
  const DType wide = compute_type(dtype);
  const Reg x = cast(code, a, dtype, wide);
  const Reg y = cast(code, b, dtype, wide);
  const Reg result = arithmetic(code, opcode, wide, x, y);
  return is_comparison(opcode) ? result : cast(code, result, wide, dtype);
}

}  // namespace kw::cpu
