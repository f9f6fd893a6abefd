#include "frontend/ttir/emitter.h"

namespace kw::ttir {
namespace {

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

Shape tile_shape(const Shape& shape) { return shape.size() > kMaxRank ? Shape{element_count(shape)} : shape; }

Shape around_axis(const Shape& shape, int axis) {
  const auto at = shape.begin() + axis;
  return {element_count({shape.begin(), at}), *at, element_count({at + 1, shape.end()})};
}

Values Emitter::constants(const Shape& numbers) {
  Values values;
  for (const int64_t number : numbers) values.push_back(kernel().constant(number));
  return values;
}

Value Emitter::apply(Opcode code, Values operands) {
  const Value result = fold(code, operands);
  for (size_t i = 0; i < (code == Opcode::add ? 2 : code == Opcode::sub ? 1 : 0); ++i)
    if (const std::optional<Value> start = ramp_start(operands[i]); start && !kernel().is_tile(operands[1 - i]))
      ramp_starts_.emplace(result, apply(code, {*start, operands[1 - i]}));
  return result;
}

Value Emitter::select(Value condition, Value if_true, Value if_false) {
  if (const std::optional<int64_t> known = kernel().known(condition)) return *known != 0 ? if_true : if_false;
  return if_true == if_false ? if_true : map(Opcode::select, {condition, if_true, if_false});
}

Value Emitter::convert(Value source, DType to) {
  if (const std::optional<Number> constant = kernel()[source].constant)
    return kernel().constant(to, kw::cast(*constant, dtype(source), to));
  const Value result = cast(source, to);
  if (const std::optional<Value> start = ramp_start(source); start && (to == i32 || to == i64))
    ramp_starts_.emplace(result, convert(*start, to));
  return result;
}

Value Emitter::convert(Value source, DType to, Round mode) {
  return value({.code = Opcode::cast, .operands = {source}, .rounding = Rounding{mode}}, {to});
}

Value Emitter::bitcast(Value source, DType to) {
  return dtype(source) == to ? source : value({Opcode::bitcast, {source}}, {to});
}

Value Emitter::read(Value source, Reading reading) {
  const DType type = dtype(source);
  if (reading == Reading::without_sign) return convert(source, integer_type(bits_of(type), TypeKind::unsigned_integer));
  if (reading == Reading::with_sign && type == boolean) return apply(Opcode::neg, {convert(source, i8)});
  return source;
}

Value Emitter::wrap(Value source, DType to) {
  if (to == boolean && dtype(source) != boolean) source = apply(Opcode::bit_and, {source, number(source, 1)});
  return convert(source, to);
}

Value Emitter::positions(int64_t count, int axis, int rank) {
  const Value ramp = value({Opcode::iota, {kernel().constant(count)}}, {i32, {count}});
  ramp_starts_.emplace(ramp, number(i32, 0));
  Shape shape(rank, 1);
  shape[axis] = count;
  return reshape(ramp, {count}, shape);
}

std::optional<Value> Emitter::ramp_start(Value tile) const {
  const auto found = ramp_starts_.find(tile);
  return found == ramp_starts_.end() ? std::nullopt : std::optional(found->second);
}

Value Emitter::expand(Value source, const Shape& shape) {
  const Shape full = tile_shape(shape);
  if (this->shape(source) == full) return source;
  Values operands = constants(full);
  operands.insert(operands.begin(), source);
  return value({Opcode::broadcast, operands}, {dtype(source), full});
}

Value Emitter::reshape(Value source, const Shape& from, const Shape& to) {
  if (!kernel().is_tile(source)) return source;
  Shape wanted = tile_shape(to);
  if (const Shape had = tile_shape(from), held = shape(source); without_ones(had) == without_ones(wanted)) {
    // Only axes of 1 come and go, so what is left out stays so.
    size_t axis = 0;
    for (int64_t& size : wanted) {
      while (size != 1 && had[axis] == 1) ++axis;
      if (size != 1) size = held[axis++];
    }
  } else {
    source = expand(source, from);
  }
  if (shape(source) == wanted) return source;
  const Value result = value({Opcode::reshape, {source}}, {dtype(source), wanted});
  if (const std::optional<Value> start = ramp_start(source); start && without_ones(wanted).size() == 1)
    ramp_starts_.emplace(result, *start);
  return result;
}

Value Emitter::transpose(Value source, std::vector<int> order) {
  if (!kernel().is_tile(source)) return source;
  return value({.code = Opcode::transpose, .operands = {source}, .order = std::move(order)});
}

Value Emitter::window(Value source, int axis, Value offset, int64_t size) {
  Shape sizes = shape(source);
  sizes[axis] = size;
  Values operands(1 + sizes.size(), kernel().constant(0));
  operands[0] = source;
  operands[1 + axis] = offset;
  std::ranges::copy(constants(sizes), std::back_inserter(operands));
  return value({Opcode::slice, operands}, {dtype(source), sizes});
}

Value Emitter::reduce(Opcode combiner, Value source, int axis) {
  return value({.code = Opcode::reduce, .operands = {source}, .axis = axis, .combiner = combiner});
}

int Emitter::spill(Value tile) {
  const int local =
      tensor(fmt::format("tile.{}", kernel().tensors.size()), dtype(tile), ir::Role::local, constants(shape(tile)));
  Values operands(1 + shape(tile).size(), kernel().constant(0));
  operands[0] = tile;
  statement({.code = Opcode::store, .operands = operands, .tensor = local});
  return local;
}

Value Emitter::gather(int tensor, Values offsets, std::optional<Value> mask, std::optional<Value> fill) {
  const size_t count = offsets.size();
  ir::Op op = masked({.code = Opcode::gather, .operands = std::move(offsets), .tensor = tensor}, mask);
  if (fill && op.operands.size() > count) op.operands.push_back(*fill);
  return value(std::move(op));
}

ir::Op Emitter::masked(ir::Op op, std::optional<Value> mask) {
  if (mask && kernel().known(*mask) != 1) op.operands.push_back(*mask);
  return op;
}

}  // namespace kw::ttir
