#include "backend/triton/model/dataflow.h"

namespace kw::triton::model {

using ir::Opcode;
using ir::Value;

Dataflow::Dataflow(const ir::Kernel& kernel, const ttir::Constructs& constructs)
    : kernel(kernel),
      addresses(kernel, constructs),
      constructs_(constructs),
      definitions_(kernel.values.size()),
      uses_(kernel.values.size()) {
  std::vector<int> users(kernel.values.size());
  ir::walk(kernel.body, [&](const ir::Op& op) {
    for (const Value result : op.results) definitions_[static_cast<size_t>(result)] = &op;
    for (const Value operand : op.operands) ++users[static_cast<size_t>(operand)];
    for (const ir::Block& block : op.blocks) {
      for (const Value argument : block.arguments) definitions_[static_cast<size_t>(argument)] = &op;
      for (const Value yielded : block.yields) ++users[static_cast<size_t>(yielded)];
    }
  });
  find_products(kernel.body, users);
  const auto is_assertion = [&](Value condition) {
    return constructs.contains(condition) && constructs.at(condition).kind == ttir::Construct::Kind::assertion;
  };
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (ir::is_write(op.code) && is_needed(op)) need_operands_of_access(op);
    if (op.code == Opcode::check && !is_assertion(op.operands[0]))
      for (const Value operand : op.operands) need(operand, Use::scalars);
    if (op.is_while) need(op.blocks[0].arguments[1], Use::scalars);
    if (op.code == Opcode::branch) need(op.operands[0], Use::scalars);
    for (const Value bound : kernel.operands(op, ir::Group::ranges)) need(bound, Use::scalars);
  });
  while (!pending_.empty()) {
    const auto [value, use] = pending_.back();
    pending_.pop_back();
    propagate(value, use);
  }
}

bool Dataflow::is_needed(const ir::Op& op) const {
  // The importer's local tensors are parts of expansions.
  if (ir::is_write(op.code)) return kernel.tensors[op.tensor].role != ir::Role::local;
  return ir::is_control(op.code) || std::ranges::any_of(op.results, [&](Value result) { return is_needed(result); });
}

const ttir::Construct* Dataflow::expansion(Value value) const {
  const auto found = constructs_.find(value);
  return found != constructs_.end() && found->second.is_expanded() ? &found->second : nullptr;
}

bool Dataflow::is_constant(Value value) const {
  const ir::Op* op = definition(value);
  return op != nullptr && op->code == Opcode::broadcast ? is_constant(op->operands[0])
                                                        : kernel[value].constant.has_value();
}

void Dataflow::find_products(const ir::Block& block, const std::vector<int>& users) {
  const auto has_one_user = [&](Value value) { return users[static_cast<size_t>(value)] == 1; };
  const auto addend_of = [&](Value value) -> std::optional<Value> {
    const ir::Op* op = definition(value);
    return op != nullptr && op->code == Opcode::matmul ? kernel.operand(*op, ir::Group::addend) : std::nullopt;
  };
  for (const ir::Op& op : block.ops) {
    if (op.code == Opcode::matmul) {
      const std::optional<Value> addend = addend_of(op.result());
      if (!addend || is_constant(*addend) || (is_product(*addend) && has_one_user(*addend)))
        products_.insert(op.result());
    }
    for (size_t i = 0; op.code == Opcode::loop && i < op.results.size(); ++i) {
      const Value carried = op.blocks[0].arguments[i + 1];
      std::optional<Value> sum = op.blocks[0].yields[i];
      while (sum && *sum != carried && has_one_user(*sum)) sum = addend_of(*sum);
      if (sum == carried && has_one_user(carried) && is_constant(op.operands[ir::kRangeOperands + i]))
        products_.insert({carried, op.results[i]});
    }
    for (const ir::Block& inner : op.blocks) find_products(inner, users);
  }
}

/// The way out of the matrix unit narrows float32 by itself.
bool Dataflow::can_leave_directly(Value value) const {
  const ir::Op* op = definition(value);
  const bool narrows = op != nullptr && op->code == Opcode::cast && is_wide_float(kernel.type(value).dtype) &&
                       kernel.type(op->operands[0]).dtype == f32;
  return is_product(narrows ? op->operands[0] : value);
}

void Dataflow::need(Value value, Use use) {
  if (!kernel.is_tile(value)) use = Use::scalars;
  if (has(value, use)) return;
  uses_[static_cast<size_t>(value)] |= 1 << static_cast<int>(use);
  pending_.emplace_back(value, use);
}

void Dataflow::need_operands_of_access(const ir::Op& op) {
  if (!ir::is_indexed(op.code)) return;
  const Transfer transfer = addresses.transfer(op);
  for (const Value offset : kernel.offsets(op)) need(offset, Use::scalars);
  if (const std::optional<Value> mask = kernel.operand(op, ir::Group::mask))
    need(*mask, transfer.keeps_mask ? Use::scalars : Use::vector);
  for (const ir::Group group : {ir::Group::fill, ir::Group::expected})
    if (const std::optional<Value> operand = kernel.operand(op, group)) need(*operand, Use::vector);
  if (!ir::is_write(op.code)) return;
  const bool is_plain =
      transfer.pattern == Transfer::Pattern::window && transfer.keeps_mask && transfer.innermost.is(1);
  need(op.operands[0], is_plain && can_leave_directly(op.operands[0]) ? Use::product : Use::vector);
}

void Dataflow::need_carried(const ir::Op& op, Value value, Use use) {
  const ir::Values& arguments = op.blocks[0].arguments;
  auto position = std::ranges::find(op.results, value) - op.results.begin();
  if (position == std::ssize(op.results))
    position = std::ranges::find(arguments, value) - arguments.begin() - static_cast<int64_t>(ir::index_count(op));
  if (position < 0) return;
  if (is_product(value)) {
    use = Use::product;
  } else if (kernel.is_tile(value) && use != Use::vector && (use != Use::scalars || !addresses.is_regular(value))) {
    return need(value, Use::vector);
  }
  for (const ir::Block& block : op.blocks) need(block.yields[position], use);
  if (op.code != Opcode::loop) return;
  need(arguments[position + 1], use);
  if (use != Use::product) need(op.operands[ir::kRangeOperands + position], use);
}

void Dataflow::propagate(Value value, Use use) {
  const ir::Op* op = definition(value);
  if (op == nullptr) return;
  if (const ttir::Construct* construct = expansion(value)) {
    need(value, Use::vector);
    const bool is_slice = construct->kind == ttir::Construct::Kind::slice;
    // The indices of an argmax are only numbered.
    const bool second_is_free = is_slice || construct->kind == ttir::Construct::Kind::arg_reduce;
    for (size_t i = 0; i < construct->operands.size(); ++i)
      need(construct->operands[i], i == 1 && second_is_free ? Use::scalars : Use::vector);
    return;
  }
  if (ir::is_control(op->code)) return need_carried(*op, value, use);
  if (use == Use::operand && can_leave_directly(value)) return need(value, Use::product);
  const bool is_tile = kernel.is_tile(value);
  if (op->code == Opcode::matmul) {
    if (use != Use::product) need(value, Use::vector);
    for (size_t i = 0; i < op->operands.size(); ++i)
      need(op->operands[i], i < 2                                                ? Use::operand
                            : is_product(value) && !is_constant(op->operands[i]) ? Use::product
                                                                                 : Use::vector);
    return;
  }
  if (ir::is_access(op->code)) {
    need_operands_of_access(*op);
    if (use == Use::operand && op->code == Opcode::gather) {
      const Transfer transfer = addresses.transfer(*op);
      if (transfer.pattern == Transfer::Pattern::window && transfer.keeps_mask) return;
    }
    return need(value, Use::vector);
  }
  // Addresses are computed lane by lane, or not at all.
  const bool is_view = op->code == Opcode::iota || op->code == Opcode::broadcast || op->code == Opcode::reshape ||
                       op->code == Opcode::transpose;
  const bool passes_on = use == Use::scalars   ? is_tile && (is_view || ir::is_map(op->code))
                         : use == Use::operand ? op->code == Opcode::transpose
                                               : true;
  if (!passes_on) need(value, Use::vector);
  for (const Value operand : op->operands) need(operand, passes_on ? use : Use::vector);
}

}  // namespace kw::triton::model
