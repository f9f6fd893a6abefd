#include "backend/triton/lower/arithmetic.h"

#include <bit>
#include <cmath>

#include "backend/triton/lower/halves.h"

namespace kw::triton {
namespace {

using ir::Opcode;

Term signs_differ(Term rest, Term divisor) { return differs(rest, 0) & ((rest ^ divisor) < 0); }

/// Ascend divides int32 tiles in float32. Two such estimates and a correction are exact, and are all vector code.
Term floored_by_estimates(Term a, Term b) {
  const Term divisor = b.to(f32).named("divisor");
  const Term rough = minimum(a.to(f32) / divisor, 2147483520.0).to(i32).named("rough");
  const Term close = (rough + floor_of((a - rough * b).to(f32) / divisor).to(i32)).named("close");
  const Term rest = (a - close * b).named("rest"), is_over = signs_differ(rest, b).named("is_over");
  const Term is_under = (~is_over & (((b > 0) & (rest >= b)) | ((b < 0) & (rest <= b)))).named("is_under");
  return close - is_over.to(i32) + is_under.to(i32);
}

Term quotient(bool floors, DType dtype, Term a, Term b, OperandFacts facts) {
  const bool is_natural = is_unsigned_integer(dtype) || (facts.first_is_natural && facts.second_is_positive);
  if (dtype == u64) return (a.bitcast(u64) / b.bitcast(u64)).bitcast(i64);
  if (dtype == u32) return (converted(a, u32, i64, {}) / converted(b, u32, i64, {})).to(i32);
  const bool is_tile = a.is_tile() || b.is_tile();
  if (const auto known = static_cast<uint64_t>(b.known().value_or(0));
      std::has_single_bit(known) && b.known() > 0 && (is_natural ? is_tile : floors))
    return a >> std::countr_zero(known);
  if (is_tile && a.dtype() == i32 && is_ascend(a.code->target))
    return a.code->function(floors ? "floor_divide" : "divide", {a, b}, [&] {
      const Term floored = floored_by_estimates(a, b).named("floored");
      return floors ? floored : floored + (differs(floored * b, a) & ((a ^ b) < 0)).to(i32);
    });
  if (is_natural) return a / b;
  // In Triton's interpreter a loop's index is one of Python's integers, whose `//` floors. This suits either.
  return a.code->function(floors ? "floor_divide" : "divide", {a, b}, [&] {
    const Term whole = (a / b).named("whole"), rest = (a - whole * b).named("rest");
    return floors ? whole - signs_differ(rest, b).to(a.dtype()) : whole + signs_differ(rest, a).to(a.dtype());
  });
}

Term divided(Opcode code, DType dtype, Term a, Term b, OperandFacts facts) {
  const bool floors = code == Opcode::div || code == Opcode::mod,
             gives_rest = code == Opcode::mod || code == Opcode::rem;
  if (const int64_t known = b.known().value_or(0); code == Opcode::mod && known > 0 && (known & (known - 1)) == 0)
    return a & (known - 1);
  facts.second_is_positive = facts.second_is_positive || b.known() > 0;
  if (gives_rest && !a.is_tile() && !b.is_tile() && facts.first_is_natural && facts.second_is_positive) return a % b;
  // Lanes beyond an extent, and a divisor whose check has failed, may be 0.
  const Term is_zero = facts.second_is_positive ? a.code->truth(false) : equal(b, 0);
  const Term whole = quotient(floors, dtype, a, where(is_zero, 1, b), facts);
  if (gives_rest) return a - whole * b;
  return floors ? whole : where(is_zero, 0, whole);
}

Term low_bits(Term x, int count) { return x & static_cast<int64_t>((uint64_t{1} << count) - 1); }

Term shifted(Opcode code, DType dtype, Term a, Term count) {
  const int bits = bits_of(dtype);
  const Term is_inside = (count >= 0) & (count < bits), steps = where(is_inside, count, bits - 1);
  if (code == Opcode::shl) return where(is_inside, a << steps, 0);
  if (is_signed_integer(dtype)) return a >> steps;
  if (bits < 32) return where(is_inside, a >> steps, 0);
  return where(is_inside, (a >> steps) & ~((a.like(least_integer(a.dtype())) >> steps) << 1), 0);
}

/// C's fmod, exactly: the divisor is scaled to just below the rest and taken from it, until nothing is left to take.
Term remainder_by_steps(Term a, Term b) {
  Code& code = *a.code;
  const Term divisor = magnitude(b), is_defined = (magnitude(a) < HUGE_VAL) & (divisor > 0);
  const auto exponent = [](Term x) {
    return where(x < 0x1p-100, ((x * 0x1p64).bitcast(i32) >> 23) - 64, x.bitcast(i32) >> 23);
  };
  const auto any_left = [&](Term rest) {
    Term left = (rest >= divisor).to(i32);
    while (left.is_tile()) left = code.reduce(Opcode::max, left, 0);
    return left > 0;
  };
  const Term start = where(is_defined, magnitude(a), std::nan(""));
  const Code::Body step = [&](Term /*index*/, const Terms& carried) {
    const Term rest = carried[1].named("rest");
    Term gap = maximum(exponent(rest) - exponent(divisor), 0), scaled = divisor;
    for (int part = 0; part < 3; ++part) {
      scaled = scaled * ((minimum(gap, 126) + 127) << 23).bitcast(f32);
      gap = gap - minimum(gap, 126);
    }
    const Term next = where(rest >= divisor, rest - where(scaled > rest, scaled * 0.5, scaled), rest);
    return Terms{any_left(next), next};
  };
  return with_sign_of(
      code.loop(code.integer(0), code.integer(INT32_MAX), code.integer(1), {any_left(start), start}, step, true)[1], a);
}

Term float_remainder(Opcode code, Term a, Term b) {
  const Term rest = is_ascend(a.code->target) ? remainder_by_steps(a, b) : a % b;
  if (code == Opcode::rem) return rest;
  return where(equal(rest, 0), with_sign_of(b.like(0), b), where((rest < 0) ^ (b < 0), rest + b, rest));
}

Term on_bools(Opcode code, const Terms& x) {
  if (code == Opcode::min || code == Opcode::max) return code == Opcode::min ? x[0] & x[1] : x[0] | x[1];
  if (code == Opcode::eq || code == Opcode::ne) return code == Opcode::eq ? ~(x[0] ^ x[1]) : x[0] ^ x[1];
  if (code == Opcode::lt || code == Opcode::le) return code == Opcode::lt ? ~x[0] & x[1] : ~x[0] | x[1];
  return x[0].code->map(code, x);
}

Term on_widened(Opcode code, DType dtype, const Terms& x, OperandFacts facts) {
  const Term a = x[0], b = x.back();
  switch (code) {
    KW_CASES_BUT_ARITHMETIC internal_error("not arithmetic");
    case Opcode::div:
    case Opcode::quot: return is_float(dtype) ? a / b : divided(code, dtype, a, b, facts);
    case Opcode::mod:
    case Opcode::rem: return is_float(dtype) ? float_remainder(code, a, b) : divided(code, dtype, a, b, facts);
    case Opcode::mulhi: return high_product(dtype, a, b);
    case Opcode::shl:
    case Opcode::shr: return shifted(code, dtype, a, b);
    case Opcode::lt:
    case Opcode::le: return apply(code, in_signed_order(a, dtype), in_signed_order(b, dtype));
    case Opcode::min:
    case Opcode::max: return in_signed_order(apply(code, in_signed_order(a, dtype), in_signed_order(b, dtype)), dtype);
    case Opcode::neg: return -a;
    case Opcode::abs: return is_unsigned_integer(dtype) ? a : magnitude(a);
    case Opcode::rint: return rounded_to_integral(a, Round::rint);
    case Opcode::expm1:
    case Opcode::log1p:
    case Opcode::pow:
    case Opcode::tanh:
    case Opcode::sigmoid: return transcendental(code, x);
    case Opcode::add:
    case Opcode::sub:
    case Opcode::mul:
    case Opcode::fmin:
    case Opcode::fmax:
    case Opcode::bit_and:
    case Opcode::bit_or:
    case Opcode::bit_xor:
    case Opcode::bit_not:
    case Opcode::eq:
    case Opcode::ne:
    case Opcode::floor:
    case Opcode::ceil:
    case Opcode::sqrt:
    case Opcode::fma:
    case Opcode::exp:
    case Opcode::exp2:
    case Opcode::log:
    case Opcode::log2:
    case Opcode::sin:
    case Opcode::cos:
    case Opcode::erf: break;
  }
  return a.code->map(code, x);
}

/// Ascend reduces only by sums and extremes, so each bit takes one of those.
Term reduced_by_bits(Opcode combiner, Term x, int axis, int bits) {
  Code& code = *x.code;
  const Opcode how = combiner == Opcode::bit_xor ? Opcode::add : combiner == Opcode::bit_or ? Opcode::max : Opcode::min;
  const auto one_bit = [&](Term place) { return code.reduce(how, (x >> place) & 1, axis) & 1; };
  const Code::Body next = [&](Term index, const Terms& carried) {
    return Terms{carried[0] | (one_bit(index.to(x.dtype())) << index.to(x.dtype()))};
  };
  const Term lowest = one_bit(x.like(0));
  return bits == 1 ? lowest : code.loop(code.integer(1), code.integer(bits), code.integer(1), {lowest}, next)[0];
}

/// `tl.max` may drop a NaN or keep it, so that is settled apart. Adding 0 leaves no -0.
Term float_extreme(Opcode combiner, Term x, int axis) {
  Code& code = *x.code;
  const bool is_max = combiner == Opcode::max || combiner == Opcode::fmax;
  const bool keeps_nan = combiner == Opcode::max || combiner == Opcode::min;
  const Opcode plain = is_max ? Opcode::fmax : Opcode::fmin;
  return code.function(fmt::format("{}{}_axis{}", keeps_nan ? "" : "nan", is_max ? "max" : "min", axis), {x}, [&] {
    if (keeps_nan) {
      const Term any_nan = is_nan(code.reduce(Opcode::add, magnitude(x), axis).named("total"));
      return where(any_nan, std::nan(""), code.reduce(plain, x, axis) + 0);
    }
    const Term all_nan = code.reduce(Opcode::min, is_nan(x).to(i32), axis) > 0;
    return where(all_nan, std::nan(""),
                 code.reduce(plain, where(is_nan(x), is_max ? -HUGE_VAL : HUGE_VAL, x), axis) + 0);
  });
}

}  // namespace

Term high_product(DType dtype, Term a, Term b) {
  if (bits_of(dtype) < 32) return (a * b) >> bits_of(dtype);
  return a.code->function(fmt::format("high_product_{}", name_of(dtype)), {a, b}, [&] {
    // The unsigned product, from halves, which needs no wider type.
    const int half = bits_of(dtype) / 2;
    const auto low = [&](Term x) { return low_bits(x, half); };
    const auto high = [&](Term x) { return low(x >> half); };
    const Term middle = (high(a) * low(b) + high(low(a) * low(b))).named("middle");
    const Term product = high(a) * high(b) + high(middle) + high(low(a) * high(b) + low(middle));
    const int sign = bits_of(dtype) - 1;
    return is_signed_integer(dtype) ? product - ((a >> sign) & b) - ((b >> sign) & a) : product;
  });
}

Term computed(Opcode code, DType dtype, Terms operands, OperandFacts facts) {
  if (dtype == boolean) return on_bools(code, operands);
  if (std::ranges::any_of(operands, &Term::is_too_wide))
    if (const std::optional<Term> result = map_in_halves(code, dtype, operands)) return *result;
  for (Term& operand : operands) operand = widened(operand, dtype);
  const Term result = on_widened(code, dtype, operands, facts);
  return is_comparison(code) ? result : narrowed(result, dtype);
}

Term selected(Term condition, Term a, Term b) {
  if (condition.known()) return condition.known() != 0 ? a : b;
  if (a.dtype() == boolean) return (condition & a) | (~condition & b);
  const bool is_tile = condition.is_tile() || a.is_tile() || b.is_tile();
  if (a.dtype() == i64 && is_tile && is_ascend(a.code->target)) return select_in_halves(condition, a, b);
  const DType wide = a.dtype() == i8 ? i32 : a.dtype() == bf16 ? f32 : a.dtype();
  return where(condition, a.to(wide), b.to(wide)).to(a.dtype());
}

Term reduced(Opcode combiner, DType dtype, Term held, int axis) {
  if (held.is_too_wide())
    if (const std::optional<Term> result = reduce_in_halves(combiner, dtype, held, axis)) return *result;
  const Term x = dtype == boolean ? held.to(i32) : widened(held, dtype);
  Term result;
  if (combiner == Opcode::add)
    result = x.code->reduce(combiner, x, axis);
  else if (is_float(dtype))
    result = float_extreme(combiner, x, axis);
  else if (combiner == Opcode::min || combiner == Opcode::max)
    result = in_signed_order(x.code->reduce(combiner, in_signed_order(x, dtype), axis), dtype);
  else
    result = reduced_by_bits(combiner, x, axis, bits_of(dtype));
  return dtype == boolean ? result > 0 : narrowed(result, dtype);
}

}  // namespace kw::triton
