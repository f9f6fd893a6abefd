// The functions that Triton has only in a vendor's library, whose name and accuracy differ from one device to the next.
#include <cmath>

#include "backend/triton/lower/arithmetic.h"

namespace kw::triton {
namespace {

/// The sum of `coefficient(i) * x^i`, with as many terms as the type needs where the functions below use it.
Term series(Term x, int terms_for_float32, const std::function<double(int)>& coefficient) {
  int power = (x.dtype() == f32 ? terms_for_float32 : 2 * terms_for_float32 + 1) - 1;
  Term sum = x.like(coefficient(power));
  while (power-- > 0) sum = x * sum + coefficient(power);
  return sum.named("series");
}

Term expm1_of(Term x) {
  const Term small = x * series(x, 7, [](int i) { return 1 / std::tgamma(i + 2); });
  return where(magnitude(x) < 0.35, small, apply(ir::Opcode::exp, x) - 1);
}

/// Near 0 it is 2 atanh(x / (2 + x)).
Term log1p_of(Term x) {
  const Term twice = (x / (x * 0.5 + 1)).named("twice");
  const Term small = twice * series((twice * twice * 0.25).named("square"), 6, [](int i) { return 1.0 / (2 * i + 1); });
  return where(magnitude(x) < 0.35, small, apply(ir::Opcode::log, x + 1));
}

Term tanh_of(Term x) {
  const Term decay = expm1_of((magnitude(x) * -2).named("exponent")).named("decay");
  return with_sign_of(magnitude(decay / (decay + 2)), x);
}

Term sigmoid_of(Term x) {
  const Term decay = apply(ir::Opcode::exp, -magnitude(x)).named("decay");
  return where(x < 0, decay, 1) / (decay + 1);
}

Term power_of(Term x, Term y) {
  const Term base = magnitude(x).named("base"), is_whole = equal(floor_of(y), y).named("is_whole");
  const Term size = apply(ir::Opcode::exp2, y * apply(ir::Opcode::log2, base)).named("size");
  const Term is_odd = (is_whole & differs(floor_of(y * 0.5) * 2, y)).named("is_odd");
  const Term is_one = (equal(y, 0) | (equal(base, 1) & ((x > 0) | equal(magnitude(y), HUGE_VAL)))).named("is_one");
  const Term real = where((x < 0) & (base < HUGE_VAL) & ~is_whole, std::nan(""), size).named("real");
  return where(is_one, 1, where(is_odd, with_sign_of(size, x), real));
}

}  // namespace

Term transcendental(ir::Opcode code, const Terms& operands) {
  const Term x = operands[0];
  if (code == ir::Opcode::pow && operands[1].constant() == Number::of_real(2)) return x * x;
  return x.code->function(std::string(name_of(code)), operands, [&] {
    if (code == ir::Opcode::pow) return power_of(x, operands[1]);
    if (code == ir::Opcode::expm1) return expm1_of(x);
    if (code == ir::Opcode::log1p) return log1p_of(x);
    return code == ir::Opcode::tanh ? tanh_of(x) : sigmoid_of(x);
  });
}

}  // namespace kw::triton
