#include "frontend/variables.h"

namespace kw::frontend {

using ir::Opcode;

bool Variables::in_scope(const Variable& variable) const {
  return variable.depth < scopes_.size() && scopes_[variable.depth].serial == variable.scope;
}

ir::Value Variables::read(const VariablePtr& variable) {
  for (size_t depth = variable->depth + 1; depth < scopes_.size(); ++depth) {
    AssignmentLog<VariablePtr>& captured = scopes_[depth].captured;
    if (captured.contains(variable)) continue;
    captured.note(variable);
    // Whether the loop assigns to it is not known yet, so reads get a value that can become a block argument.
    if (builder_.open_op(depth - 1).code != Opcode::loop) continue;
    variable->value = builder_.kernel().add_value(builder_.kernel().type(variable->value));
    captured.entries.back().other = *variable;
  }
  return variable->value;
}

void Variables::assign(const VariablePtr& variable, ir::Value value, const ir::Location& location) {
  const ir::Kernel& kernel = builder_.kernel();
  for (size_t level = variable->depth; level < builder_.depth(); ++level) {
    if (const ir::Op& around = builder_.open_op(level); around.code == Opcode::parallel)
      ir::fail_at(location,
                  "a variable from outside the parallel loop at line {} is assigned inside it; "
                  "use range() to carry a value, or store to a tensor",
                  around.location.line);
    if (kernel.type(value) != kernel.type(variable->value))
      ir::fail_at(location,
                  "a variable that holds {} is assigned {} inside a loop or branch; "
                  "give it the same type and capacities before",
                  to_string(kernel.type(variable->value)), to_string(kernel.type(value)));
  }
  read(variable);
  variable->value = value;
}

ir::Values Variables::open(ir::Op op) {
  ir::Values arguments = builder_.open(std::move(op));
  scopes_.push_back({++last_serial_, ++last_serial_, builder_.kernel().tensors.size()});
  return arguments;
}

void Variables::switch_arm() {
  builder_.switch_arm();
  std::swap(scopes_.back().serial, scopes_.back().other_serial);
  scopes_.back().captured.switch_arm();
}

void Variables::close() {
  ir::Op& op = builder_.open_op(builder_.depth() - 1);
  ir::Block& block = builder_.block();
  const bool is_loop = op.code == Opcode::loop;
  const size_t own = block.yields.size();  // the condition of a while
  ir::Kernel& kernel = builder_.kernel();
  std::vector<VariablePtr> assigned;
  std::vector<std::string> labels;
  for (const auto& [variable, before, other] : scopes_.back().captured.entries) {
    const ir::Value last = std::exchange(variable->value, before.value);
    if (last == other.value && (is_loop || last == before.value)) {
      if (is_loop) unchanged_[last] = before.value;
      continue;
    }
    assigned.push_back(variable);
    block.yields.push_back(last);
    labels.push_back(kernel[kernel[before.value].label.empty() ? last : before.value].label);
    if (is_loop) {
      kernel[other.value].label = labels.back();
      op.operands.push_back(before.value);
      block.arguments.push_back(other.value);
    } else {
      op.blocks[&block == op.blocks.data() ? 1 : 0].yields.push_back(other.value);
    }
  }
  scopes_.pop_back();
  const ir::Values results = builder_.close();
  for (size_t i = 0; i < assigned.size(); ++i) {
    assigned[i]->value = results[own + i];
    give_label(kernel[results[own + i]], labels[i]);
  }
}

void Variables::discard() {
  for (const auto& entry : scopes_.back().captured.entries) entry.variable->value = entry.before.value;
  builder_.kernel().tensors.resize(scopes_.back().tensors_before);
  builder_.take();
  scopes_.pop_back();
}

void Variables::abandon() noexcept {
  for (Scope& scope : scopes_) scope.captured.entries.clear();
}

}  // namespace kw::frontend
