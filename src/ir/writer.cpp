#include "ir/writer.h"

#include "ir/typing.h"

namespace kw::ir {

Value Writer::value(Op op, const Type& requested) {
  op.location = location_;
  op.results = {kernel_.add_value(result_type(kernel_, op, requested))};
  return ops_.emplace_back(std::move(op)).result();
}

void Writer::statement(Op op) {
  op.location = location_;
  check_statement(kernel_, op);
  ops_.push_back(std::move(op));
}

Value Writer::tile(Op op, const Type& requested, Values extents) {
  op.bounds = Bounds::unchecked;
  const Value result = value(std::move(op), requested);
  kernel_[result].extents = std::move(extents);
  return result;
}

Value Writer::slice(Value source, const Shape& offsets, Shape capacities, Values extents) {
  Op op{Opcode::slice, {source}};
  for (const int64_t offset : offsets) op.operands.push_back(kernel_.constant(offset));
  op.operands.insert(op.operands.end(), extents.begin(), extents.end());
  return tile(std::move(op), {kernel_.type(source).dtype, std::move(capacities)}, std::move(extents));
}

Value Writer::cast(Value source, DType dtype) {
  return kernel_.type(source).dtype == dtype ? source : value({Opcode::cast, {source}}, {dtype});
}

Value Writer::clamp(Value value, Value limit) {
  return map(Opcode::max, {map(Opcode::min, {value, limit}), kernel_.constant(0)});
}

Value Writer::is_empty(const Values& extents) {
  Value empty = kernel_.constant(boolean, Number::of_integer(0));
  for (const Value extent : extents)
    empty = map(Opcode::bit_or, {empty, map(Opcode::le, {extent, kernel_.constant(0)})});
  return empty;
}

void Writer::check(Value condition, std::string message, Values shown) {
  shown.insert(shown.begin(), condition);
  statement({.code = Opcode::check, .operands = std::move(shown), .message = std::move(message)});
}

}  // namespace kw::ir
