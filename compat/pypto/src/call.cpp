#include "call.h"

namespace npu::tile_fwk::detail {

VariablePtr Call::any(const Tensor& tensor) {
  VariablePtr variable = read(tensor, place);
  is_full = is_full && is_surely_full(*variable, place);
  tensors_.push_back(variable->type);
  return variable;
}

VariablePtr Call::tile(const Tensor& tensor) {
  VariablePtr variable = any(tensor);
  require(!variable->type.is_dynamic(),
          "computation needs static shapes, but an operand is {}; cut it into tiles with View",
          to_string(variable->type));
  require_tile_shape(variable->type.shape);
  return variable;
}

VariablePtr Call::numbers(const Tensor& tensor) {
  VariablePtr variable = tile(tensor);
  require_type(variable->type.dtype != DT_BOOL, *variable, "numbers");
  return variable;
}

VariablePtr Call::floats(const Tensor& tensor) {
  VariablePtr variable = tile(tensor);
  require_type(is_float(variable->type.dtype), *variable, "floats");
  return variable;
}

void Call::require_tile_shape(const Shape& shape) const {
  require(!shape.empty() && shape.size() <= kw::kMaxRank && std::ranges::min(shape) > 0,
          "a shape needs 1 to {} positive extents, unlike {}", kw::kMaxRank, kw::to_string(shape));
  require(kw::checked_byte_count(kw::i8, shape).value_or(INT64_MAX) <= kw::ir::kMaxTileElements,
          "{} has more than 2^28 elements; cut it into tiles with View", kw::to_string(shape));
}

Nodes Call::scalars(const std::vector<SymbolicScalar>& values, int rank, std::string_view what) const {
  require(std::ssize(values) == rank, "the tensor has {} axes, but there are {} {}", rank, values.size(), what);
  return usable(values, place);
}

Nodes Call::valid_shape(const std::vector<SymbolicScalar>& values, int rank) {
  is_full = values.empty();
  return values.empty() ? Nodes() : scalars(values, rank, "valid extents");
}

Shape Call::broadcast(const Shape& a, const Shape& b) const {
  Shape result = a.size() < b.size() ? b : a;
  for (int64_t from_end = std::min(std::ssize(a), std::ssize(b)); from_end > 0; --from_end) {
    const auto [small, large] = std::minmax(a.end()[-from_end], b.end()[-from_end]);
    require(small == large || small == 1, "the shapes {} and {} do not broadcast", kw::to_string(a), kw::to_string(b));
    result.end()[-from_end] = large;
  }
  return result;
}

void Call::require_type(bool holds, const Variable& operand, std::string_view kinds) const {
  require(holds, "it needs {}, not {}", kinds, to_string(operand.type));
}

VariablePtr Call::result(Type type) {
  tensors_.push_back(type);
  VariablePtr variable = new_variable(std::move(type), place);
  variable->is_full = is_full;
  return variable;
}

void Call::runs_on_vector_core(const Shape& hint) const {
  recording(place).hinted.push_back({name, place, tensors_, hint.empty() ? Access::vector_tile() : hint, std::nullopt});
}

Tensor Call::rearrange(Type type, std::function<kw::Value(Emitter&)> make) {
  require_tile_shape(type.shape);
  const VariablePtr variable = result(std::move(type));
  record([variable, make = std::move(make)](Emitter& e) { e.define(*variable, make(e)); });
  return wrap(variable);
}

Tensor Call::compute(Type type, std::function<kw::Value(Emitter&)> make, const Shape& hint) {
  tensors_.push_back(type);
  runs_on_vector_core(hint);
  return rearrange(std::move(type), std::move(make));
}

Term::Term(Call& call, const Operand& operand)
    : variable_(operand.tensor != nullptr ? call.tile(*operand.tensor) : nullptr),
      dtype_(variable_ != nullptr ? variable_->type.dtype : operand.element->GetDataType()) {
  if (variable_ == nullptr) value_ = Access::value(*operand.element);
}

kw::Value Term::get(Emitter& e, DataType dtype) const {
  if (variable_ != nullptr) return e.tile(*variable_);
  const kw::DType storage = storage_of(dtype);
  if (const auto* integer = std::get_if<int64_t>(&value_)) return e.k.constant(*integer).to(storage);
  const double real = std::get<double>(value_);
  if (is_float(dtype)) return e.k.full(storage, {}, kw::number_from_real(real, storage).real());
  return e.k.constant(kw::cast(kw::Number::of_real(real), kw::f32, dtype == DT_BOOL ? kw::boolean : kw::i64).integer())
      .to(storage);
}

DataType common_type(const Call& call, const Term& a, const Term& b) {
  if (a.variable() != nullptr && b.variable() != nullptr)
    call.require(a.dtype() == b.dtype(), "the types differ: {} and {}; Cast one", to_string(a.variable()->type),
                 to_string(b.variable()->type));
  return a.variable() == nullptr && b.variable() != nullptr ? b.dtype() : a.dtype();
}

}  // namespace npu::tile_fwk::detail
