// Values as variables, and the operations that change a tile's shape.
#include <algorithm>
#include <numeric>

#include "frontend/tracer/arguments.h"

namespace kw {

using ir::Opcode;
using lang::rank_of;
using lang::resolve_axis;
using lang::Trace;

namespace {

/// Records `op` with `tile` as its first operand.
Value apply(const Operand& tile, ir::Op op, const ir::Type& requested = {}) {
  const Here here = Trace::here(tile);
  Trace& trace = Trace::of({&tile, 1}, here);
  op.operands.insert(op.operands.begin(), trace.read(tile));
  return trace.record(std::move(op), here, requested);
}

}  // namespace

Operand::Operand(const Value& value, Here here)
    : snapshot_(value.variable_->trace->snapshot(value.variable_, here)), here_(here) {}

Dim upto(int64_t capacity, Operand extent) { return {capacity, std::move(extent)}; }

Value::Value(const Value& other, Here here) : variable_(other.variable_->trace->snapshot(other.variable_, here)) {}

// An operator cannot learn its caller's line, so errors name the line that made the right side.
// NOLINTNEXTLINE(bugprone-unhandled-self-assignment): the operand is a snapshot
Value& Value::operator=(const Value& other) {
  *this = Operand(other, other.variable_->origin);
  return *this;
}

Value& Value::operator=(const Operand& other) {
  Trace& trace = Trace::is_literal(other) ? *variable_->trace : Trace::of({&other, 1}, Trace::here(other));
  trace.assign(variable_, other);
  return *this;
}

Value& Value::operator+=(const Operand& other) { return *this = Operand(*this, Trace::here(other)) + other; }
Value& Value::operator-=(const Operand& other) { return *this = Operand(*this, Trace::here(other)) - other; }
Value& Value::operator*=(const Operand& other) { return *this = Operand(*this, Trace::here(other)) * other; }
Value& Value::operator/=(const Operand& other) { return *this = Operand(*this, Trace::here(other)) / other; }

DType Value::dtype() const { return variable_->trace->kernel().type(variable_->value).dtype; }
Shape Value::shape() const { return variable_->trace->kernel().type(variable_->value).shape; }

Value Value::extent(int axis, Here here) const {
  return apply({*this, here}, {.code = Opcode::extent, .axis = resolve_axis(axis, rank_of(*this), here)});
}

Dim Value::dim(int axis, Here here) const {
  return upto(shape()[resolve_axis(axis, rank_of(*this), here)], {extent(axis, here), here});
}

Value Value::to(DType dtype, Here here) const {
  return dtype == this->dtype() ? Value(*this, here) : apply({*this, here}, {Opcode::cast}, {dtype});
}

Value Value::to(DType dtype, Round mode, Saturation saturation, Here here) const {
  return apply({*this, here}, {.code = Opcode::cast, .rounding = Rounding{mode, saturation == Saturation::on}},
               {dtype});
}

Value Value::bitcast(DType dtype, Here here) const { return apply({*this, here}, {Opcode::bitcast}, {dtype}); }

Value Value::item(Here here) const { return reshape({}, here); }

Value Value::reshape(Shape shape, Here here) const {
  return apply({*this, here}, {Opcode::reshape}, {dtype(), std::move(shape)});
}

Value Value::transpose(Here here) const {
  std::vector<int> order(rank_of(*this));
  std::iota(order.begin(), order.end(), 0);
  std::reverse(order.begin() + resolve_axis(-2, rank_of(*this), here), order.end());
  return permute(std::move(order), here);
}

Value Value::permute(std::vector<int> order, Here here) const {
  for (int& axis : order) axis = resolve_axis(axis, rank_of(*this), here);
  return apply({*this, here}, {.code = Opcode::transpose, .order = std::move(order)});
}

Value Value::broadcast(const Dims& dims, Here here) const {
  Trace& trace = *variable_->trace;
  return trace.record({Opcode::broadcast, {trace.read({*this, here})}}, here, dtype(), dims);
}

Value Value::slice(const Indices& offsets, const Dims& dims, Bounds bounds, Here here) const {
  Trace& trace = *variable_->trace;
  const ir::Values operands = trace.indices(offsets, {trace.read({*this, here})});
  return trace.record({.code = Opcode::slice, .operands = operands, .bounds = lang::ir_bounds(bounds)}, here, dtype(),
                      dims);
}

Value Value::narrow(int axis, const Operand& extent, Here here) const {
  const Shape capacities = shape();
  Dims dims(capacities.begin(), capacities.end());
  axis = resolve_axis(axis, rank_of(*this), here);
  dims[axis] = upto(capacities[axis], extent);
  return slice(Indices(dims.size(), Operand(0, here)), dims, Bounds::clipped, here);
}

}  // namespace kw
