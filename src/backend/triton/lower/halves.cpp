#include "backend/triton/lower/halves.h"

#include "backend/triton/lower/arithmetic.h"

namespace kw::triton {
namespace {

using ir::Opcode;

struct Halves {
  Term high, low;
};

/// A float32 holds 16 bits exactly wherever they stand, and casts are vector code where shifts are not.
Term high_by_casts(Term wide) {
  return wide.code->function("high_word", {wide}, [&] {
    const Term top = ((wide & -(int64_t{1} << 48)).to(f32) * 0x1p-48).to(i32).named("top");
    return (top << 16) | ((wide & (int64_t{0xffff} << 32)).to(f32) * 0x1p-32).to(i32);
  });
}

Halves split(Term wide) {
  Code& code = *wide.code;
  if (!wide.is_tile()) return {(wide >> 32).to(i32), wide.to(i32)};
  if (const std::optional<Terms> parts = code.parts_of(wide)) return {(*parts)[0], (*parts)[1]};
  if (const ir::Op* cast = code.producer(wide, Opcode::cast))
    if (const Term narrow = code.term(cast->operands[0]); !is_float(narrow.dtype()))
      return {code.producer(narrow, Opcode::iota) != nullptr ? code.integer(0, i32) : narrow.to(i32) >> 31, narrow.to(i32)};
  for (const Opcode view : {Opcode::reshape, Opcode::broadcast, Opcode::transpose}) {
    const ir::Op* made = code.producer(wide, view);
    if (made == nullptr || (view == Opcode::reshape && code.kernel().type(made->operands[0]).rank() > std::ssize(wide.shape()))) continue;
    ir::Op op = *made;
    const auto viewed = [&](Term half) {
      op.operands[0] = half.value;
      return half.is_tile() ? code.pure(op, {i32, wide.shape()}) : half;
    };
    const Halves source = split(code.term(made->operands[0]));
    return {viewed(source.high), viewed(source.low)};
  }
  return {high_by_casts(wide), wide.to(i32)};
}

Term joined(Halves x, const Shape& shape) {
  Code& code = *x.low.code;
  if (shape.empty()) return (x.high.to(i64) << 32) | (x.low.to(i64) & UINT32_MAX);
  const Term high = x.high.broadcast(shape), low = x.low.broadcast(shape);
  const Term wide = code.function("join_words", {high, low}, [&] {
    const Term top = ((high >> 16).to(f32) * 0x1p48).to(i64).named("top");
    const Term middle = ((high & 0xffff).to(f32) * 0x1p32).to(i64).named("middle");
    return top | middle | (low.to(i64) & UINT32_MAX);
  });
  code.note_parts(wide, {x.high, x.low});
  return wide;
}

Term is_below_unsigned(Term a, Term b) { return (a ^ INT32_MIN) < (b ^ INT32_MIN); }

Term is_less(Halves a, Halves b, DType dtype) {
  const Term by_high = dtype == u64 ? is_below_unsigned(a.high, b.high) : a.high < b.high;
  return by_high | (equal(a.high, b.high) & is_below_unsigned(a.low, b.low));
}

Halves sum(Halves a, Halves b) {
  const Term low = a.low + b.low;
  return {a.high + b.high + is_below_unsigned(low, a.low).to(i32), low};
}
Halves difference(Halves a, Halves b) {
  return {a.high - b.high - is_below_unsigned(a.low, b.low).to(i32), a.low - b.low};
}
Halves chosen(Term condition, Halves a, Halves b) {
  return {where(condition, a.high, b.high), where(condition, a.low, b.low)};
}

Term logical_right(Term word, int count) { return count == 0 ? word : (word >> count) & (INT32_MAX >> (count - 1)); }

Halves shifted(Opcode code, DType dtype, Halves x, int count) {
  const Term zero = x.low.like(0);
  if (count == 0) return x;
  if (code == Opcode::shl)
    return count >= 32 ? Halves{x.low << (count - 32), zero}
                       : Halves{(x.high << count) | logical_right(x.low, 32 - count), x.low << count};
  const auto right = [&](int steps) { return dtype == u64 ? logical_right(x.high, steps) : x.high >> steps; };
  if (count >= 32) return {dtype == u64 ? zero : x.high >> 31, right(count - 32)};
  return {right(count), (x.high << (32 - count)) | logical_right(x.low, count)};
}

Shape shape_of_all(const Terms& terms) {
  Shape shape;
  for (const Term term : terms) {
    const Shape own = term.shape();
    shape.resize(std::max(shape.size(), own.size()), 1);  // they are aligned, or scalars
    for (size_t axis = 0; axis < own.size(); ++axis) shape[axis] = std::max(shape[axis], own[axis]);
  }
  return shape;
}

}  // namespace

Term low_half(Term wide) {
  return wide.dtype() == i64 && wide.is_tile() ? split(wide).low.broadcast(wide.shape()) : wide.to(i32);
}

Term select_in_halves(Term condition, Term a, Term b) {
  return joined(chosen(condition, split(a), split(b)), shape_of_all({condition, a, b}));
}

std::optional<Term> map_in_halves(Opcode code, DType dtype, const Terms& operands) {
  const Halves a = split(operands[0]), b = split(operands.back()), zero = split(operands[0].like(0));
  const Shape shape = shape_of_all(operands);
  const auto is = [&](auto... codes) { return ((code == codes) || ...); };
  const int64_t known = operands.back().known().value_or(-1);
  if (is(Opcode::lt, Opcode::le)) return is(Opcode::lt) ? is_less(a, b, dtype) : ~is_less(b, a, dtype);
  if (is(Opcode::eq, Opcode::ne)) return apply(code, (a.high ^ b.high) | (a.low ^ b.low), 0);
  if (is(Opcode::bit_and, Opcode::bit_or, Opcode::bit_xor))
    return joined({apply(code, a.high, b.high), apply(code, a.low, b.low)}, shape);
  if (is(Opcode::bit_not)) return joined({~a.high, ~a.low}, shape);
  if (is(Opcode::add, Opcode::sub)) return joined(is(Opcode::add) ? sum(a, b) : difference(a, b), shape);
  if (is(Opcode::neg)) return joined(difference(zero, a), shape);
  if (is(Opcode::abs) && dtype == i64) return joined(chosen(a.high < 0, difference(zero, a), a), shape);
  if (is(Opcode::min, Opcode::max))
    return joined(is(Opcode::min) ? chosen(is_less(a, b, dtype), a, b) : chosen(is_less(a, b, dtype), b, a), shape);
  if (is(Opcode::mul))
    return joined({high_product(u32, a.low, b.low) + a.high * b.low + a.low * b.high, a.low * b.low}, shape);
  if (is(Opcode::shl, Opcode::shr) && known >= 0 && known < 64)
    return joined(shifted(code, dtype, a, static_cast<int>(known)), shape);
  if (known > 0 && std::has_single_bit(static_cast<uint64_t>(known)) && is(Opcode::div, Opcode::mod))
    return map_in_halves(is(Opcode::div) ? Opcode::shr : Opcode::bit_and, dtype,
                         {operands[0], operands[0].like(is(Opcode::div) ? std::countr_zero(static_cast<uint64_t>(known)) : known - 1)});
  return std::nullopt;
}

std::optional<Term> reduce_in_halves(Opcode combiner, DType dtype, Term tile, int axis) {
  Code& code = *tile.code;
  const Halves parts = split(tile);
  const Term high = parts.high.broadcast(tile.shape()), low = parts.low.broadcast(tile.shape());
  // The sums of 16 bits do not overflow.
  if (combiner == Opcode::add && tile.shape()[axis] <= 1 << 15) {
    const Term least = code.reduce(combiner, low & 0xffff, axis), middle = code.reduce(combiner, logical_right(low, 16), axis);
    const Halves rest{code.reduce(combiner, high, axis) + (middle >> 16), middle << 16};
    return joined(sum(rest, {least.like(0), least}), least.shape());
  }
  if (combiner != Opcode::min && combiner != Opcode::max) return std::nullopt;
  const DType high_type = dtype == u64 ? u32 : i32;
  const Term best = in_signed_order(code.reduce(combiner, in_signed_order(high, high_type), axis), high_type);
  Shape kept = tile.shape();
  kept[axis] = 1;
  const Term rivals = where(equal(high, best.reshaped(kept)), low ^ INT32_MIN, combiner == Opcode::min ? INT32_MAX : INT32_MIN);
  return joined({best, code.reduce(combiner, rivals, axis) ^ INT32_MIN}, best.shape());
}

}  // namespace kw::triton
