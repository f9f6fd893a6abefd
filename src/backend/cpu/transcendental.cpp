#include "backend/cpu/transcendental.h"

#include <cmath>
#include <numbers>

namespace kw::cpu {
namespace {

/// ln 2 in two parts. The first is short, so that its product with any exponent is exact.
constexpr double kLn2High = 0x1.62e4p-1;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

/// Highest power first.
Reg polynomial(Code& code, const Reg& x, std::initializer_list<double> coefficients) {
  Reg sum;
  for (const double coefficient : coefficients)
    sum = sum ? code.multiply_add(sum, x, x.like(coefficient)) : x.like(coefficient);
  return sum;
}

/// x 2^n, by vscalefps.
Reg scale_by_power(Code& code, const Reg& x, const Reg& n) {
  const Reg all_lanes = code.index(-1).resize(16), usual_rounding = code.index(4).resize(32);
  Regs parts;
  for (int first = 0; first < x.lanes(); first += 16) {
    const Reg part = some_lanes(x, first, 16);
    parts.push_back(code.intrinsic("llvm.x86.avx512.mask.scalef.ps.512", {},
                                   {part, some_lanes(n, first, 16), part, all_lanes, usual_rounding}));
  }
  return joined(parts);
}

}  // namespace

// exp(x) = 2^n exp(r), with |r| <= ln(2) / 2.
Reg emit_exp(Code& code, const Reg& x) {
  // Masked scores are -inf. Computing with 0 in their place avoids underflow, which some CPUs handle in microcode.
  const Reg vanishes = x < -104.0;
  const Reg held = vanishes.choose(x.like(0), x.like(89).min(x));
  // Adding this rounds to an integer, and leaves n plus two exponent biases in the low bits.
  const Reg shifter = x.like(0x1.8p23 + 2 * kExponentBias);
  const Reg shifted = code.multiply_add(held, x.like(std::numbers::log2e), shifter);
  const Reg n = shifted - shifter;
  const Reg r = code.multiply_add(n, x.like(-kLn2Low), code.multiply_add(n, x.like(-kLn2High), held));
  // A minimax fit of (exp(r) - 1 - r) / r^2, in pairs of terms to shorten the chain.
  const Reg square = r * r;
  const Reg high = code.multiply_add(square, x.like(0.00138144311), polynomial(code, r, {0.00836879667, 0.0416683964}));
  const Reg fit = code.multiply_add(high, square, polynomial(code, r, {0.166665196, 0.49999994}));
  const Reg above_one = code.multiply_add(fit, square, r);
  if (code.has_avx512_for(x)) return vanishes.choose(x.like(0), scale_by_power(code, above_one + 1, n));
  // 2^n in two factors, because it may be out of range itself when the result is not.
  const Reg first = as_bits(code, shifted).logical_shift(1) << kMantissaBits;
  const Reg second = (as_bits(code, shifted) << kMantissaBits) - first;
  const Reg scaled = code.multiply_add(above_one, as_float(code, first), as_float(code, first));
  return vanishes.choose(x.like(0), scaled * as_float(code, second));
}

// log(x) = n ln(2) + log(1 + f), with 1 + f within a factor of sqrt(2) of 1, and log(1 + f) = 2 atanh(f / (2 + f)).
Reg emit_log(Code& code, const Reg& x) {
  const Reg subnormal = x < 0x1p-126;
  const Reg bits = as_bits(code, subnormal.choose(x * 0x1p23, x));
  const Reg exponent = (bits - as_bits(code, x.like(std::numbers::sqrt2 / 2))) >> kMantissaBits;
  const Reg f = as_float(code, bits - (exponent << kMantissaBits)) - 1;
  const Reg n = exponent.convert(LLVMSIToFP, code.float_type()) - subnormal.choose(x.like(23), x.like(0));

  const Reg s = f / (f + 2);
  const Reg series = s * s * polynomial(code, s * s, {2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3});
  // 2s = f - s f. Written so, the largest term, f, is exact.
  const Reg correction = code.multiply_add(s, series - f, n * kLn2Low);
  const Reg finite = code.multiply_add(n, x.like(kLn2High), f + correction);

  const Reg not_positive = x.equals(0).choose(x.like(-HUGE_VAL), x.like(std::nan("")));
  return (x > 0).choose((x < HUGE_VAL).choose(finite, x), not_positive);
}

Reg emit_tanh(Code& code, const Reg& x) {
  const Reg magnitude = code.intrinsic("llvm.fabs", {x.type()}, {x});
  const Reg square = x * x;
  // A minimax fit of (tanh(x) - x) / x^3 in x^2. Near zero the other form would cancel.
  const Reg fit = polynomial(code, square, {-0.00571704749, 0.0206505898, -0.0537435003, 0.133314908, -0.333332837});
  const Reg near_zero = code.multiply_add(fit * square, magnitude, magnitude);
  const Reg beyond = x.like(1) - x.like(2) / (emit_exp(code, x.like(20).min(magnitude * 2)) + 1);
  return code.intrinsic("llvm.copysign", {x.type()}, {(magnitude < 0.625).choose(near_zero, beyond), x});
}

}  // namespace kw::cpu
