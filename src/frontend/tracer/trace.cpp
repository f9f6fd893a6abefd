#include "frontend/tracer/trace.h"

#include <algorithm>
#include <utility>

#include "frontend/tracer/choose_bounds.h"
#include "ir/typing.h"
#include "ir/verify.h"

namespace kw::lang {

using ir::fail_at;
using ir::Opcode;

Trace::Trace(const std::string& name, Here here) {
  kernel_.name = name;
  kernel_.location = locate(here);
  ir::check_name(name, kernel_.location);
  scopes_.push_back({next_serial_++});
}

Trace& Trace::of(std::span<const Operand> operands, Here here) {
  for (const Operand& operand : operands)
    if (!is_literal(operand)) return *operand.snapshot_->trace;
  fail_at(locate(here), "no operand is a value of the kernel; make one with constant(), or compute this in C++");
}

void Trace::require_usable(Here here) const {
  if (abandoned_)
    fail_at(locate(*abandoned_),
            "this loop or branch was left by break, return or an exception, which cannot happen at run time; "
            "guard the rest of the body with when()");
  if (scopes_.empty()) fail_at(locate(here), "this kernel is already finished; start another Builder");
  if (kernel_.values.size() > ir::kMaxValues)
    fail_at(locate(here), "a kernel has at most {} values; use range() in place of a C++ loop", ir::kMaxValues);
}

ir::Writer Trace::writer(Here here) {
  require_usable(here);
  return {kernel_, scopes_.back().block.ops, place(here)};
}

void Trace::require_top_level(Here here) {
  require_usable(here);
  if (scopes_.size() > 1) fail_at(locate(here), "this must stand outside every loop and branch");
}

ir::Kernel Trace::finish(Here here) {
  require_top_level(here);
  ir::Kernel kernel = kernel_;
  kernel.body = std::move(scopes_[0].block);
  scopes_.clear();
  for (ir::TensorInfo& tensor : kernel.tensors)
    if (ir::is_scoped(tensor.role)) tensor.shape.clear();  // kept only for TensorRef::size
  ir::replace_uses(kernel, unchanged_);
  choose_bounds(kernel);
  ir::verify(kernel);
  return kernel;
}

DType Trace::dtype(const Operand& operand) {
  if (!is_literal(operand)) return operand.snapshot_->trace->kernel_.type(operand.snapshot_->value).dtype;
  if (std::holds_alternative<double>(operand.literal_)) return f32;
  if (const auto* large = std::get_if<uint64_t>(&operand.literal_); large != nullptr && *large > INT64_MAX) return u64;
  return std::holds_alternative<bool>(operand.literal_) ? boolean : i64;
}

ir::Value Trace::read(const Operand& operand, std::optional<DType> literal_type) {
  if (!is_literal(operand)) {
    require_in_scope(*operand.snapshot_, operand.here_);
    return operand.snapshot_->value;
  }
  const DType type = literal_type.value_or(dtype(operand));
  const auto refuse = [&](auto number) {
    fail_at(place(operand.here_), "{} does not fit {}; widen the other operand with .to()", number, name_of(type));
  };
  if (const auto* real = std::get_if<double>(&operand.literal_)) {
    if (!is_float(type))
      fail_at(locate(operand.here_), "the float {} stands where {} is needed; write an integer", *real, name_of(type));
    if (overflows(*real, type)) refuse(*real);
    return kernel_.constant(type, number_from_real(*real, type));
  }
  const Int128 integer = std::visit([](auto number) { return static_cast<Int128>(number); }, operand.literal_);
  if (is_float(type) ? overflows(static_cast<double>(integer), type) : !holds_integer(type, integer)) refuse(integer);
  return kernel_.constant(type, number_from_integer(integer, type));
}

ir::Value Trace::index(const Operand& operand) {
  const ir::Value value = read(operand);
  const DType dtype = kernel_.type(value).dtype;
  if (!is_integer(dtype)) return value;
  if (casts_exactly(dtype, i64)) return kernel_.is_tile(value) ? value : writer(operand.here_).cast(value, i64);
  // A uint64 beyond int64 is past the end of every tensor, and must not wrap to something small.
  return writer(operand.here_)
      .value({.code = Opcode::cast, .operands = {value}, .rounding = Rounding{.saturate = true}}, {i64});
}

void Trace::append_indices(ir::Values& operands, const Indices& indices) {
  for (const Operand& operand : indices) operands.push_back(index(operand));
}

Shape Trace::append_dims(ir::Values& operands, const Dims& dims) {
  Shape capacities;
  for (const Dim& dim : dims) {
    operands.push_back(index(dim.extent_));
    capacities.push_back(dim.capacity_);
  }
  return capacities;
}

TensorRef Trace::declare_tensor(ir::TensorInfo tensor, const Indices& shape, Here here) {
  append_indices(tensor.shape, shape);
  tensor.rank = static_cast<int>(shape.size());
  tensor.location = place(here);
  const int index = static_cast<int>(kernel_.tensors.size());
  // A helper that declares a local may be called twice, so a repeated name gets a number.
  if (ir::is_scoped(tensor.role) && std::ranges::count(kernel_.tensors, tensor.name, &ir::TensorInfo::name) > 0)
    tensor.name += fmt::format(".{}", index);
  const ir::TensorInfo& added = kernel_.tensors.emplace_back(std::move(tensor));
  if (ir::is_scoped(added.role)) {
    const Opcode code = added.role == ir::Role::local ? Opcode::alloc : Opcode::view;
    writer(here).statement({.code = code, .operands = added.shape, .tensor = index});
  } else {
    require_top_level(here);
    kernel_.parameters.push_back({.tensor = index});
  }
  return wrap_tensor(index);
}

std::shared_ptr<Variable> Trace::declare(ir::Value value, Here here) {
  require_usable(here);
  const size_t depth = scopes_.size() - 1;
  return std::make_shared<Variable>(Variable{shared_from_this(), value, depth, scopes_.back().serial, depth, here});
}

bool Trace::in_scope(const Variable& variable) const {
  return variable.depth < scopes_.size() && scopes_[variable.depth].serial == variable.scope;
}

void Trace::require_in_scope(const Variable& variable, Here here) const {
  require_usable(here);
  if (variable.trace.get() != this)
    fail_at(locate(here), "a value of kernel `{}` is used in kernel `{}`", variable.trace->kernel_.name, kernel_.name);
  if (!in_scope(variable))
    fail_at(locate(here),
            "the value from line {} belongs to a loop or branch that has ended; "
            "declare a variable before that, and assign to it inside",
            variable.origin.line);
}

void Trace::track(const std::shared_ptr<Variable>& variable) {
  while (variable->tracked + 1 < scopes_.size()) {
    Scope& scope = scopes_[++variable->tracked];
    const ir::Value before = variable->value;
    // Whether the loop assigns to it is not known yet, so earlier reads must be able to become carried ones.
    if (scope.op.code == Opcode::loop) variable->value = kernel_.add_value(kernel_.type(before));
    scope.crossings.push_back({variable, before, variable->value});
  }
}

std::shared_ptr<Variable> Trace::snapshot(const std::shared_ptr<Variable>& variable, Here here) {
  require_in_scope(*variable, here);
  track(variable);
  return declare(variable->value, variable->origin);
}

void Trace::assign(const std::shared_ptr<Variable>& variable, const Operand& operand) {
  const ir::Type old_type = variable->trace->kernel_.type(variable->value);
  if (is_literal(operand) && !old_type.is_scalar())
    fail_at(locate(operand.here_), "a number cannot replace {}; use full()", to_string(old_type));
  const ir::Value value = read(operand, old_type.dtype);
  if (variable->trace.get() != this || !in_scope(*variable)) {
    *variable = *declare(value, operand.here_);
    return;
  }
  for (size_t depth = variable->depth + 1; depth < scopes_.size(); ++depth) {
    if (scopes_[depth].op.code == Opcode::parallel)
      fail_at(locate(operand.here_),
              "a variable from outside the parallel loop at line {} is assigned inside it; "
              "use range() to carry a value, or store to a tensor",
              scopes_[depth].op.location.line);
    if (kernel_.type(value) != old_type)
      fail_at(locate(operand.here_),
              "a variable that holds {} is assigned {} inside a loop or branch; "
              "give it the same type and capacities before",
              to_string(old_type), to_string(kernel_.type(value)));
  }
  track(variable);
  variable->value = value;
  variable->origin = operand.here_;
}

Value Trace::declare_outside(const ir::Type& type, const Operand& fill) {
  ir::Op op{Opcode::broadcast, {read(fill, type.dtype)}};
  for (const int64_t capacity : type.shape) op.operands.push_back(kernel_.constant(capacity));
  const size_t depth = scopes_.size() - 2;
  // The open operation joins this block only when it closes, so this comes before it.
  const ir::Value value = type.is_scalar()
                              ? op.operands[0]
                              : ir::Writer(kernel_, scopes_[depth].block.ops, place(fill.here_)).value(op, type);
  return Value(
      std::make_shared<Variable>(Variable{shared_from_this(), value, depth, scopes_[depth].serial, depth, fill.here_}));
}

Value Trace::declare_parameter(const std::string& name, DType dtype, Here here) {
  require_usable(here);
  ir::check_name(name, locate(here));
  const ir::Value value = kernel_.add_value({dtype});
  kernel_[value].name = name;
  kernel_.parameters.push_back({.scalar = value});
  return Value(std::make_shared<Variable>(Variable{shared_from_this(), value, 0, scopes_[0].serial, 0, here}));
}

void Trace::open(ir::Op op, Here here) {
  require_usable(here);
  op.location = place(here);
  ir::check_statement(kernel_, op);
  if (scopes_.size() > ir::kMaxNesting)
    fail_at(op.location, "loops and branches nest more than {} deep", ir::kMaxNesting);
  Scope scope{next_serial_++, std::move(op)};
  if (scope.op.code != Opcode::branch) scope.block.arguments = {kernel_.add_value({i64})};
  scope.tensors_before = kernel_.tensors.size();
  scopes_.push_back(std::move(scope));
}

void Trace::begin_else() {
  Scope& scope = scopes_.back();
  require_usable(Here());
  scope.op.blocks.push_back(std::exchange(scope.block, {}));
  scope.other_serial = std::exchange(scope.serial, next_serial_++);
  for (Crossing& crossing : scope.crossings)
    crossing.after_then = std::exchange(crossing.variable->value, crossing.before);
}

void Trace::switch_arm() {
  Scope& scope = scopes_.back();
  std::swap(scope.block, scope.op.blocks[0]);
  std::swap(scope.serial, scope.other_serial);
  for (Crossing& crossing : scope.crossings)
    crossing.after_then = std::exchange(crossing.variable->value, crossing.after_then.value_or(crossing.before));
}

void Trace::discard() {
  for (const Crossing& crossing : scopes_.back().crossings) {
    --crossing.variable->tracked;
    crossing.variable->value = crossing.before;
  }
  kernel_.tensors.resize(scopes_.back().tensors_before);
  scopes_.pop_back();
}

void Trace::abandon(Here here) noexcept {
  if (!abandoned_) abandoned_ = here;
  // Variables own their trace, so open scopes would keep both alive.
  for (Scope& scope : scopes_) scope.crossings.clear();
}

void Trace::merge(Scope& scope, const Crossing& crossing) {
  Variable& variable = *crossing.variable;
  --variable.tracked;
  const ir::Value after_then = crossing.after_then.value_or(crossing.inside);
  const ir::Value last = std::exchange(variable.value, crossing.before);
  if (last == crossing.inside && after_then == crossing.inside) {
    if (crossing.inside != crossing.before) unchanged_[crossing.inside] = crossing.before;
    return;
  }
  if (scope.op.code == Opcode::loop) {
    scope.op.operands.push_back(crossing.before);
    scope.block.arguments.push_back(crossing.inside);
  } else {
    scope.op.blocks[0].yields.push_back(after_then);
  }
  scope.block.yields.push_back(last);
  variable.value = scope.op.results.emplace_back(kernel_.add_value(kernel_.type(last)));
}

void Trace::close() {
  require_usable(Here());
  Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  for (const Crossing& crossing : scope.crossings) merge(scope, crossing);
  scope.op.blocks.push_back(std::move(scope.block));
  scopes_.back().block.ops.push_back(std::move(scope.op));
}

}  // namespace kw::lang
