// Moves loads, and what is computed from them alone, down to their first use in their block. A compiler that gives
// each tile a buffer from its definition to its last use then needs fewer at once.
//
//   %a = load @x ...                  %a = load @x ...
//   %b = load @y ...          ->      %s = reduce add %a axis 0
//   %s = reduce add %a axis 0         %b = load @y ...
//   store mul %b, %s ...              store mul %b, %s ...
//
// It stands last, since other passes put operations wherever their operands allow.
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

class Sinker {
 public:
  Sinker(Kernel& kernel, Block& block) : kernel_(kernel), block_(block) {}

  void run() {
    for (Op& op : std::exchange(block_.ops, {})) {
      for (Block& inner : op.blocks) Sinker(kernel_, inner).run();
      if (can_wait(op)) {
        const Value result = op.result();
        waiting_.emplace(result, std::move(op));
        continue;
      }
      release_loads_before(op);
      walk_values(op, [&](const Values& values) { release(values); });
      block_.ops.push_back(std::move(op));
    }
    release(block_.yields);
  }

 private:
  bool can_wait(const Op& op) const {
    if (op.code != Opcode::load && op.code != Opcode::pad && !is_map(op.code) && kind_of(op.code) != Kind::shape)
      return false;
    return kernel_.is_tile(op.result()) && std::ranges::all_of(op.operands, [&](Value operand) {
             return !kernel_.is_tile(operand) || waiting_.contains(operand);
           });
  }

  void release(const Values& values) {
    for (const Value value : values) {
      auto found = waiting_.extract(value);
      if (!found) continue;
      release(found.mapped().operands);
      block_.ops.push_back(std::move(found.mapped()));
    }
  }

  /// An atomic may order the accesses around it.
  void release_loads_before(const Op& op) {
    Values loads;
    for (const auto& [value, waiting] : waiting_) {
      const int memory = waiting.code == Opcode::load ? kernel_.tensors[waiting.tensor].memory : 0;
      const auto overwrites = [&](const Op& each) {
        return each.code == Opcode::atomic || (is_write(each.code) && kernel_.tensors[each.tensor].memory == memory);
      };
      if (waiting.code == Opcode::load && any_op(op, overwrites)) loads.push_back(value);
    }
    release(loads);
  }

  Kernel& kernel_;
  Block& block_;
  std::map<Value, Op> waiting_;
};

}  // namespace

void sink_loads(Kernel& kernel, Block& block) { Sinker(kernel, block).run(); }

}  // namespace kw::passes
