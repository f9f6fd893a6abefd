// Elementwise operations, reductions, scans and joins, with the rules that bring their operands to one type.
#include "frontend/combiners.h"
#include "frontend/tracer/arguments.h"
#include "ir/typing.h"

namespace kw {

using ir::Opcode;
using lang::as_value;
using lang::axis_of;
using lang::Trace;

namespace {

/// A literal takes the type of the values beside it, unless it is of a higher kind: bool, integer, float.
DType common_type(std::span<const Operand> operands) {
  std::optional<DType> of_values;
  DType of_literals = boolean;
  for (const Operand& operand : operands) {
    const DType dtype = Trace::dtype(operand);
    if (!Trace::is_literal(operand))
      of_values = lang::common_type(of_values.value_or(dtype), dtype, Trace::here(operand));
    else if (is_integer(of_literals) && is_integer(dtype))
      of_literals = dtype == u64 ? u64 : of_literals;  // only a literal beyond int64 is uint64
    else
      of_literals = promoted(of_literals, dtype);
  }
  if (!of_values || *of_values == boolean || (is_float(of_literals) && !is_float(*of_values))) return of_literals;
  return *of_values;
}

/// Records `op` on `operands`. Those from `first` on are brought to one type.
Value apply(ir::Op op, const std::vector<Operand>& operands, Here here, size_t first = 0) {
  Trace& trace = Trace::of(operands, here);
  const DType dtype = common_type(std::span(operands).subspan(first));
  ir::Builder& out = trace.builder(here);
  for (size_t i = 0; i < operands.size(); ++i)
    op.operands.push_back(i < first ? trace.read(operands[i]) : out.cast(trace.read(operands[i], dtype), dtype));
  return trace.record(std::move(op), here);
}

Operand truth(const Operand& operand) {
  if (Trace::dtype(operand) != boolean)
    ir::fail_at(Trace::locate(Trace::here(operand)), "!, && and || work on bools, not {}; compare it with 0",
                name_of(Trace::dtype(operand)));
  return operand;
}

Operand converted(const Operand& operand, DType dtype) {
  return {as_value(operand).to(dtype, Trace::here(operand)), Trace::here(operand)};
}

Operand widened_to_sum(const Operand& tile, int axis) {
  const DType dtype = Trace::dtype(tile), accumulator = ir::accumulator_type(dtype);
  const bool could_wrap = accumulator == i32 && dtype != i32 &&
                          as_value(tile).shape()[axis_of(tile, axis)] > most_products_in_int32(dtype, boolean);
  return converted(tile, could_wrap ? i64 : accumulator);
}

Value along_axis(ir::Op op, const Operand& tile, int axis, Reducer reducer) {
  op.axis = axis_of(tile, axis);
  op.combiner = ir::kAxisCombiners.at(static_cast<size_t>(reducer));
  return apply(std::move(op), {reducer == Reducer::add ? widened_to_sum(tile, axis) : tile}, Trace::here(tile));
}

/// A scan if it has a direction, and otherwise a reduction.
std::vector<Value> combined(const std::vector<Operand>& tiles, int axis, const Combiner& combiner,
                            std::optional<Direction> direction, Here here) {
  if (tiles.empty()) ir::fail_at(Trace::locate(here), "a reduction or a scan needs at least one tile");
  Trace& trace = Trace::of(tiles, here);
  const auto read = [&](const auto& operands) {
    ir::Values values;
    for (const auto& operand : operands) values.push_back(trace.read(operand));
    return values;
  };
  const auto wrap = [&](const ir::Values& values) {
    std::vector<Value> wrapped;
    wrapped.reserve(values.size());
    for (const ir::Value value : values) wrapped.push_back(trace.wrap(value, here));
    return wrapped;
  };
  const ir::Combiner traced = [&](const ir::Values& a, const ir::Values& b) {
    return read(combiner(wrap(a), wrap(b)));
  };
  axis = axis_of(tiles[0], axis);
  const ir::Values operands = read(tiles);
  ir::Builder& out = trace.builder(here);
  return wrap(direction ? ir::scan_with(out, operands, axis, traced, direction == Direction::reverse)
                        : ir::reduce_with(out, operands, axis, traced));
}

}  // namespace

DType lang::common_type(DType a, DType b, Here here) {
  if (is_integer(a) && is_integer(b) && is_float(promoted(a, b)))
    ir::fail_at(Trace::locate(here), "no integer type holds both {} and {}; convert one with .to()", name_of(a),
                name_of(b));
  return promoted(a, b);
}

Value lang::arithmetic(std::string_view opcode, const std::vector<Operand>& operands) {
  const std::optional<Opcode> code = ir::opcode_named(opcode);
  if (!code || !is_arithmetic(*code)) internal_error(fmt::format("there is no arithmetic opcode `{}`", opcode));
  return apply({*code}, operands, Trace::here(operands.at(0)));
}

Value operator>(const Operand& a, const Operand& b) { return b < a; }
Value operator>=(const Operand& a, const Operand& b) { return b <= a; }
Value operator&&(const Operand& a, const Operand& b) { return truth(a) & truth(b); }
Value operator||(const Operand& a, const Operand& b) { return truth(a) | truth(b); }
Value operator!(const Operand& a) { return ~truth(a); }
Value rsqrt(const Operand& a) { return Operand(1, Trace::here(a)) / Operand(sqrt(a), Trace::here(a)); }

Value where(const Operand& condition, const Operand& if_true, const Operand& if_false) {
  return apply({Opcode::select}, {condition, if_true, if_false}, Trace::here(condition), 1);
}

Value reduce(const Operand& tile, int axis, Reducer reducer) {
  return along_axis({Opcode::reduce}, tile, axis, reducer);
}

Value scan(const Operand& tile, int axis, Reducer reducer, Direction direction) {
  return along_axis({.code = Opcode::scan, .reverse = direction == Direction::reverse}, tile, axis, reducer);
}

std::vector<Value> reduce(const std::vector<Operand>& tiles, int axis, const Combiner& combiner, Here here) {
  return combined(tiles, axis, combiner, std::nullopt, here);
}

std::vector<Value> scan(const std::vector<Operand>& tiles, int axis, const Combiner& combiner, Direction direction,
                        Here here) {
  return combined(tiles, axis, combiner, direction, here);
}

Value sum(const Operand& tile, int axis) { return reduce(tile, axis, Reducer::add); }

Value mean(const Operand& tile, int axis) {
  const Here here = Trace::here(tile);
  return Operand(sum(converted(tile, promoted(Trace::dtype(tile), f32)), axis), here) /
         Operand(as_value(tile).extent(axis, here), here);
}

Value amax(const Operand& tile, int axis) { return reduce(tile, axis, Reducer::maximum); }
Value amin(const Operand& tile, int axis) { return reduce(tile, axis, Reducer::minimum); }

Value cumsum(const Operand& tile, int axis) { return scan(tile, axis, Reducer::add); }
Value cummax(const Operand& tile, int axis) { return scan(tile, axis, Reducer::maximum); }
Value cummin(const Operand& tile, int axis) { return scan(tile, axis, Reducer::minimum); }

Value concatenate(const std::vector<Operand>& tiles, int axis, Here here) {
  if (tiles.empty()) ir::fail_at(Trace::locate(here), "concatenate needs at least one tile");
  return apply({.code = Opcode::concat, .axis = axis_of(tiles[0], axis)}, tiles, here);
}

}  // namespace kw
