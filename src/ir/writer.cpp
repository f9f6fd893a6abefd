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

Value Writer::cast(Value source, DType dtype) {
  return kernel_.type(source).dtype == dtype ? source : value({Opcode::cast, {source}}, {dtype});
}

Value Writer::clamp(Value value, Value limit) {
  return map(Opcode::max, {map(Opcode::min, {value, limit}), kernel_.constant(0)});
}

void Writer::check(Value condition, std::string message, Values shown) {
  shown.insert(shown.begin(), condition);
  statement({.code = Opcode::check, .operands = std::move(shown), .message = std::move(message)});
}

}  // namespace kw::ir
