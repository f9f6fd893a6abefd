#include "ir/builder.h"

#include <utility>

#include "ir/evaluate.h"
#include "ir/typing.h"

namespace kw::ir {

Builder& Builder::at(Location location) {
  location_ = std::move(location);
  return *this;
}

Value Builder::named(const std::string& name, DType dtype) {
  check_name(name, location_);
  const Value value = kernel_.add_value({dtype});
  kernel_[value].name = name;
  return value;
}

Value Builder::size(const std::string& name) { return kernel_.sizes.emplace_back(named(name, i64)); }

Value Builder::scalar(const std::string& name, DType dtype) {
  return kernel_.parameters.emplace_back(Parameter{.scalar = named(name, dtype)}).scalar;
}

int Builder::tensor(std::string name, DType dtype, Role role, Values sizes) {
  const auto rank = static_cast<int>(sizes.size());
  return declare({std::move(name), dtype, role, rank}, std::move(sizes));
}

int Builder::declare(TensorInfo tensor, Values operands) {
  if (std::cmp_greater(tensor.rank, kMaxRank) || tensor.rank < 0)
    fail_at(location_, "`{}` has {} axes; the most is {}", tensor.name, tensor.rank, kMaxRank);
  const auto index = static_cast<int>(kernel_.tensors.size());
  TensorInfo& added = kernel_.tensors.emplace_back(std::move(tensor));
  added.location = location_;
  if (is_scoped(added.role)) {
    const Opcode code = std::ranges::find(kDeclarations, added.role, &std::pair<Role, Opcode>::first)->second;
    statement({.code = code, .operands = std::move(operands), .tensor = index});
  } else {
    added.shape = std::move(operands);
    kernel_.parameters.push_back({.tensor = index});
  }
  return index;
}

Value Builder::value(Op op, const Type& requested) {
  op.location = location_;
  op.results = {kernel_.add_value(result_type(kernel_, op, requested))};
  return ops_at(depth()).emplace_back(std::move(op)).result();
}

Value Builder::fold(Op op, const Type& requested) {
  const Value result = value(std::move(op), requested);
  const std::optional<Value> simpler = simplest(kernel_, ops_at(depth()).back());
  if (simpler) ops_at(depth()).pop_back();
  return simpler.value_or(result);
}

void Builder::statement(Op op) {
  op.location = location_;
  check_types(kernel_, op);
  ops_at(depth()).push_back(std::move(op));
}

Values Builder::loop(Range range, const Values& initial, const std::function<Values(Value, const Values&)>& body) {
  Op op{Opcode::loop, {range.begin, range.end, range.step}};
  op.operands.insert(op.operands.end(), initial.begin(), initial.end());
  const Values arguments = open(std::move(op));
  block().yields = body(arguments[0], {arguments.begin() + 1, arguments.end()});  // the right side runs first
  return close();
}

void Builder::parallel(Range range, const std::function<void(Value)>& body) {
  body(open({Opcode::parallel, {range.begin, range.end, range.step}})[0]);
  close();
}

Values Builder::branch(Value condition, const std::function<Values()>& then, const std::function<Values()>& otherwise) {
  open({Opcode::branch, {condition}});
  block().yields = then();
  switch_arm();
  block().yields = otherwise();
  return close();
}

Values Builder::open(Op op) {
  op.location = location_;
  check_statement(kernel_, op);
  if (depth() >= kMaxNesting) fail_at(location_, "loops and branches nest more than {} deep", kMaxNesting);
  if (op.blocks.empty()) {
    op.blocks.resize(op.code == Opcode::branch ? 2 : 1);
    Values& arguments = op.blocks[0].arguments;
    while (arguments.size() < kernel_.operands(op, Group::ranges).size() / kRangeOperands)
      arguments.push_back(kernel_.add_value({i64}));
    for (const Value initial : kernel_.operands(op, Group::initial))
      arguments.push_back(kernel_.add_value(kernel_.type(initial)));
  }
  open_.push_back({std::move(op)});
  return block().arguments;
}

void Builder::switch_arm() { open_.back().arm ^= 1U; }

Op Builder::take() {
  Op op = std::move(open_.back().op);
  open_.pop_back();
  return op;
}

Values Builder::close() {
  Op op = take();
  for (const Value yielded : op.blocks[0].yields) op.results.push_back(kernel_.add_value(kernel_.type(yielded)));
  location_ = op.location;
  statement(std::move(op));
  return ops_at(depth()).back().results;
}

Builder Builder::outside() { return {kernel_, ops_at(depth() - 1), location_}; }

Value Builder::tile(Op op, const Type& requested, Values extents) {
  op.bounds = Bounds::unchecked;
  const Value result = value(std::move(op), requested);
  kernel_[result].extents = std::move(extents);
  return result;
}

Value Builder::slice(Value source, const Shape& offsets, Shape capacities, Values extents) {
  Op op{Opcode::slice, {source}};
  for (const int64_t offset : offsets) op.operands.push_back(kernel_.constant(offset));
  op.operands.insert(op.operands.end(), extents.begin(), extents.end());
  return tile(std::move(op), {kernel_.type(source).dtype, std::move(capacities)}, std::move(extents));
}

Value Builder::cast(Value source, DType dtype) {
  return kernel_.type(source).dtype == dtype ? source : value({Opcode::cast, {source}}, {dtype});
}

Value Builder::extreme(Opcode combiner, Value offsets, std::optional<Value> mask) {
  Op op{.code = Opcode::extreme, .operands = {offsets}, .combiner = combiner};
  if (mask) op.operands.push_back(*mask);
  return value(std::move(op));
}

Value Builder::reduce_all(Opcode combiner, Value source) {
  for (int axis = 0; axis < kernel_.type(source).rank(); ++axis) {
    Values extents = kernel_[source].extents;
    if (kernel_.lowered) extents[axis] = kernel_.constant(1);
    source = tile({.code = Opcode::reduce, .operands = {source}, .axis = axis, .combiner = combiner}, {}, extents);
  }
  return kernel_.is_tile(source) ? value({Opcode::reshape, {source}}) : source;
}

Value Builder::clamp(Value value, Value limit) {
  return map(Opcode::max, {map(Opcode::min, {value, limit}), kernel_.constant(0)});
}

Value Builder::is_empty(const Values& extents) {
  Value empty = kernel_.constant(boolean, Number::of_integer(0));
  for (const Value extent : extents)
    empty = map(Opcode::bit_or, {empty, map(Opcode::le, {extent, kernel_.constant(0)})});
  return empty;
}

void Builder::check(Value condition, std::string message, Values shown) {
  shown.insert(shown.begin(), condition);
  statement({.code = Opcode::check, .operands = std::move(shown), .message = std::move(message)});
}

}  // namespace kw::ir
