#include "frontend/tracer/trace.h"

#include <algorithm>
#include <utility>

#include "ir/typing.h"
#include "ir/verify.h"

namespace kw::lang {

using ir::fail_at;

Trace::Trace(const std::string& name, Here here) {
  kernel_.name = name;
  kernel_.location = locate(here);
  ir::check_name(name, kernel_.location);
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
  if (finished_) fail_at(locate(here), "this kernel is already finished; start another Builder");
  if (kernel_.values.size() > ir::kMaxValues)
    fail_at(locate(here), "a kernel has at most {} values; use range() in place of a C++ loop", ir::kMaxValues);
}

ir::Builder& Trace::builder(Here here) {
  require_usable(here);
  return builder_.at(place(here));
}

frontend::Variables& Trace::variables(Here here) {
  builder(here);
  return variables_;
}

void Trace::require_top_level(Here here) {
  require_usable(here);
  if (builder_.depth() > 0) fail_at(locate(here), "this must stand outside every loop and branch");
}

ir::Kernel Trace::finish(Here here) {
  require_top_level(here);
  finished_ = true;
  variables_.finish();
  // The author's values may outlive this, and still tell their types.
  ir::Block body = std::move(kernel_.body);
  ir::Kernel kernel = kernel_;
  kernel.body = std::move(body);
  for (ir::TensorInfo& tensor : kernel.tensors)
    if (ir::is_scoped(tensor.role)) tensor.shape.clear();  // kept only for TensorRef::size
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

void Trace::label(const Value& value, std::string_view name) {
  const Variable& variable = *value.variable_;
  if (!variable.trace->finished_) frontend::give_label(variable.trace->kernel_[variable.value], name);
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
  if (casts_exactly(dtype, i64)) return kernel_.is_tile(value) ? value : builder(operand.here_).cast(value, i64);
  // A uint64 beyond int64 is past the end of every tensor, and must not wrap to something small.
  return builder(operand.here_)
      .value({.code = Opcode::cast, .operands = {value}, .rounding = Rounding{.saturate = true}}, {i64});
}

ir::Values Trace::indices(const Indices& indices, ir::Values operands) {
  for (const Operand& operand : indices) operands.push_back(index(operand));
  return operands;
}

ir::Type Trace::append_extents(ir::Values& operands, DType dtype, const Dims& dims) {
  ir::Type requested{dtype};
  for (const Dim& dim : dims) {
    operands.push_back(index(dim.extent_));
    requested.shape.push_back(dim.capacity_);
  }
  return requested;
}

Value Trace::record(ir::Op op, Here here, DType dtype, const Dims& dims) {
  const ir::Type requested = append_extents(op.operands, dtype, dims);
  return record(std::move(op), here, requested);
}

TensorRef Trace::declare_tensor(ir::TensorInfo tensor, const Indices& operands, Here here) {
  if (!ir::is_scoped(tensor.role)) require_top_level(here);
  // A helper that declares a local may be called twice, so a repeated name gets a number.
  if (ir::is_scoped(tensor.role) && std::ranges::count(kernel_.tensors, tensor.name, &ir::TensorInfo::name) > 0)
    tensor.name += fmt::format(".{}", kernel_.tensors.size());
  const ir::Values values = indices(operands);
  if (tensor.role != ir::Role::list && tensor.role != ir::Role::item) tensor.rank = static_cast<int>(values.size());
  const int index = builder(here).declare(std::move(tensor), values);
  kernel_.tensors[index].shape = values;
  return {shared_from_this(), index};
}

std::shared_ptr<Variable> Trace::declare(ir::Value value, size_t depth, Here here) {
  require_usable(here);
  return std::make_shared<Variable>(Variable{variables_.declare(value, depth), shared_from_this(), here});
}

void Trace::require_in_scope(const Variable& variable, Here here) const {
  require_usable(here);
  if (variable.trace.get() != this)
    fail_at(locate(here), "a value of kernel `{}` is used in kernel `{}`", variable.trace->kernel_.name, kernel_.name);
  if (!variables_.in_scope(variable))
    fail_at(locate(here),
            "the value from line {} belongs to a loop or branch that has ended; "
            "declare a variable before that, and assign to it inside",
            variable.origin.line);
}

std::shared_ptr<Variable> Trace::snapshot(const std::shared_ptr<Variable>& variable, Here here) {
  require_in_scope(*variable, here);
  return declare(variables_.read(variable), builder_.depth(), variable->origin);
}

void Trace::assign(const std::shared_ptr<Variable>& variable, const Operand& operand) {
  const ir::Type old_type = variable->trace->kernel_.type(variable->value);
  if (is_literal(operand) && !old_type.is_scalar())
    fail_at(locate(operand.here_), "a number cannot replace {}; use full()", to_string(old_type));
  const ir::Value value = read(operand, old_type.dtype);
  if (finished_ || variable->trace.get() != this || !variables_.in_scope(*variable))
    *variable = *declare(value, builder_.depth(), operand.here_);
  variables_.assign(variable, value, locate(operand.here_));
  variable->origin = operand.here_;
}

ir::Value Trace::open_loop(ir::Op op, const Indices& range, Here here) {
  op.operands = indices(range);
  return variables(here).open(std::move(op))[0];
}

ir::Value Trace::open_while(Indices range, const Operand& condition, Here here) {
  range.push_back(condition);
  return open_loop({.code = ir::Opcode::loop, .is_while = true}, range, here);
}

void Trace::go_on_if(const Operand& condition, Here here) { builder(here).block().yields = {read(condition)}; }

void Trace::abandon(Here here) noexcept {
  if (!abandoned_) abandoned_ = here;
  variables_.abandon();  // variables own their trace, so open scopes would keep both alive
}

}  // namespace kw::lang
