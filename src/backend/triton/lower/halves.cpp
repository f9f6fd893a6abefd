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

/// The operation that made a tile, if that only arranges the elements of another.
const ir::Op* view_behind(Term tile) {
  for (const Opcode code : {Opcode::reshape, Opcode::broadcast, Opcode::transpose})
    if (const ir::Op* op = tile.code->producer(tile, code))
      return tile.code->kernel().type(op->operands[0]).rank() > std::ssize(tile.shape()) ? nullptr : op;
  return nullptr;
}

/// The same view of a part of its operand, which may not have been broadcast to that.
Term viewed(ir::Op view, Term part) {
  if (!part.is_tile()) return part;
  const ir::Kernel& kernel = part.code->kernel();
  const ir::Type wanted{i32, kernel.type(view.result()).shape};
  view.operands[0] = part.broadcast(Shape(kernel.type(view.operands[0]).shape)).value;
  view.results.clear();
  return part.code->pure(std::move(view), wanted);
}

Halves split(Term wide) {
  Code& code = *wide.code;
  if (!wide.is_tile()) return {(wide >> 32).to(i32), wide.to(i32)};
  if (const std::optional<Terms> parts = code.parts_of(wide)) return {(*parts)[0], (*parts)[1]};
  if (const ir::Op* cast = code.producer(wide, Opcode::cast))
    if (const Term narrow = code.term(cast->operands[0]); !is_float(narrow.dtype()))
      return {code.producer(narrow, Opcode::iota) != nullptr ? code.integer(0, i32) : narrow.to(i32) >> 31,
              narrow.to(i32)};
  if (const ir::Op* view = view_behind(wide)) {
    const Halves source = split(code.term(view->operands[0]));
    return {viewed(*view, source.high), viewed(*view, source.low)};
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

/// A scalar plus a range of int32 that is far from overflowing, which is what most indices are.
struct Ramp {
  Term base, steps;
  int64_t reach;  ///< No step is further from 0.
};
constexpr int64_t kLongestReach = int64_t{1} << 30;

std::optional<Ramp> ramp_of(Term wide) {
  Code& code = *wide.code;
  if (!wide.is_tile()) return Ramp{wide, code.integer(0, i32), 0};
  if (const std::optional<Terms> parts = code.parts_of(wide); parts && parts->size() > 2)
    return Ramp{(*parts)[2], (*parts)[3], (*parts)[4].known().value()};
  if (const ir::Op* cast = code.producer(wide, Opcode::cast))
    if (const Term narrow = code.term(cast->operands[0]); code.producer(narrow, Opcode::iota) != nullptr)
      return Ramp{code.integer(0), narrow, narrow.shape()[0]};
  const ir::Op* view = view_behind(wide);
  std::optional<Ramp> ramp = view != nullptr ? ramp_of(code.term(view->operands[0])) : std::nullopt;
  if (ramp) ramp->steps = viewed(*view, ramp->steps);
  return ramp;
}

Term from_ramp(const Ramp& ramp, const Shape& shape) {
  const Halves halves = sum(split(ramp.base), {ramp.steps >> 31, ramp.steps});
  const Term wide = joined(halves, shape);
  ramp.base.code->note_parts(wide, {halves.high, halves.low, ramp.base, ramp.steps, ramp.base.like(ramp.reach)});
  return wide;
}

/// `b - a` as an int32, or something beyond every ramp's reach.
Term gap(Term a, Term b) {
  const auto clamped = [](Term x) { return minimum(maximum(x, -INT32_MAX), INT32_MAX); };
  if (a.known() == 0) return clamped(b).to(i32);
  return a.code->function("gap", {a, b}, [&] {
    const Term difference = (b - a).named("difference"), overflows = (b > a) ^ (difference > 0);
    return where(overflows, where(b > a, difference.like(INT32_MAX), -INT32_MAX), clamped(difference)).to(i32);
  });
}

std::optional<Term> map_on_ramps(Opcode code, const Terms& operands, const Shape& shape) {
  std::optional<Ramp> a = ramp_of(operands[0]), b = ramp_of(operands.back());
  if (!a || !b || a->reach + b->reach > kLongestReach) return std::nullopt;
  // The compiler of CANN 8.5 compares int32 tiles one element at a time.
  const DType compared = a->reach + b->reach < kExactInFloat32 ? f32 : i32;
  if (is_comparison(code) && !a->steps.is_tile())
    return apply(code, gap(b->base, a->base).to(compared), b->steps.to(compared));
  if (is_comparison(code)) return apply(code, (a->steps - b->steps).to(compared), gap(a->base, b->base).to(compared));
  if (code == Opcode::add || code == Opcode::sub)
    return from_ramp({apply(code, a->base, b->base), apply(code, a->steps, b->steps), a->reach + b->reach}, shape);
  if (code == Opcode::neg) return from_ramp({-a->base, -a->steps, a->reach}, shape);
  if (code == Opcode::mul && operands[0].constant()) std::swap(a, b);
  const int64_t factor = b->steps.is_tile() ? INT64_MAX : b->base.known().value_or(INT64_MAX);
  if (code != Opcode::mul || factor < -kLongestReach || factor > kLongestReach ||
      std::abs(factor) * a->reach > kLongestReach)
    return std::nullopt;
  return from_ramp({a->base * factor, a->steps * factor, std::abs(factor) * a->reach}, shape);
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

Term as_offsets(Term wide) {
  const std::optional<Ramp> ramp = wide.is_too_wide() ? ramp_of(wide) : std::nullopt;
  return ramp ? ramp->steps.broadcast(wide.shape()).to(i64) + ramp->base : wide;
}

Term select_in_halves(Term condition, Term a, Term b) {
  return joined(chosen(condition, split(a), split(b)), shape_of_all({condition, a, b}));
}

std::optional<Term> map_in_halves(Opcode code, DType dtype, const Terms& operands) {
  const Shape shape = shape_of_all(operands);
  if (const std::optional<Term> simple = dtype == i64 ? map_on_ramps(code, operands, shape) : std::nullopt)
    return simple;
  const Halves a = split(operands[0]), b = split(operands.back()), zero = split(operands[0].like(0));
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
    return map_in_halves(
        is(Opcode::div) ? Opcode::shr : Opcode::bit_and, dtype,
        {operands[0], operands[0].like(is(Opcode::div) ? std::countr_zero(static_cast<uint64_t>(known)) : known - 1)});
  return std::nullopt;
}

std::optional<Term> reduce_in_halves(Opcode combiner, DType dtype, Term tile, int axis) {
  Code& code = *tile.code;
  const Halves parts = split(tile);
  const Term high = parts.high.broadcast(tile.shape()), low = parts.low.broadcast(tile.shape());
  // The sums of 16 bits do not overflow.
  if (combiner == Opcode::add && tile.shape()[axis] <= 1 << 15) {
    const Term least = code.reduce(combiner, low & 0xffff, axis),
               middle = code.reduce(combiner, logical_right(low, 16), axis);
    const Halves rest{code.reduce(combiner, high, axis) + (middle >> 16), middle << 16};
    return joined(sum(rest, {least.like(0), least}), least.shape());
  }
  if (combiner != Opcode::min && combiner != Opcode::max) return std::nullopt;
  const DType high_type = dtype == u64 ? u32 : i32;
  const Term best = in_signed_order(code.reduce(combiner, in_signed_order(high, high_type), axis), high_type);
  Shape kept = tile.shape();
  kept[axis] = 1;
  const Term rivals =
      where(equal(high, best.reshaped(kept)), low ^ INT32_MIN, combiner == Opcode::min ? INT32_MAX : INT32_MIN);
  return joined({best, code.reduce(combiner, rivals, axis) ^ INT32_MIN}, best.shape());
}

}  // namespace kw::triton
