// Drops the operations without side effects whose results nothing needs, and likewise what loops carry and branches
// give.
//
//   %a, %b = for ... carry %x = 0, %y = 0 { yield %x + 1, %y + 2 }   ->   %a = for ... carry %x = 0 { yield %x + 1 }
//   store %a ...                                                          store %a ...
//
// It ends each round of `simplify`. Before `lower_extents` it would drop the errors of unused operations with them.
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

class Liveness {
 public:
  explicit Liveness(const Kernel& kernel) : kernel_(kernel), live_(kernel.values.size()) {
    // What a loop carries is found one trip round it at a time.
    while (std::exchange(changed_, false)) mark_block(kernel.body);
  }

  void erase_dead(Block& block) const {
    for (Op& op : block.ops) {
      for (Block& inner : op.blocks) erase_dead(inner);
      for (size_t i = op.results.size(); is_control(op.code) && i-- > 0;)
        if (!is_slot_live(op, i)) erase_slot(op, static_cast<ptrdiff_t>(i));
    }
    std::erase_if(block.ops, [&](const Op& op) {
      if (!is_control(op.code)) return !is_needed(op);
      return op.results.empty() && std::ranges::all_of(op.blocks, [](const Block& inner) { return inner.ops.empty(); });
    });
  }

 private:
  bool is_live(Value value) const { return live_[static_cast<size_t>(value)]; }
  bool is_needed(const Op& op) const {
    return has_side_effects(op.code) || std::ranges::any_of(op.results, [&](Value result) { return is_live(result); });
  }
  bool is_slot_live(const Op& op, size_t i) const {
    return is_live(op.results[i]) || (op.code == Opcode::loop && is_live(op.blocks[0].arguments[1 + i]));
  }

  static void erase_slot(Op& op, ptrdiff_t i) {
    const auto erase = [](Values& values, ptrdiff_t position) { values.erase(values.begin() + position); };
    erase(op.results, i);
    for (Block& inner : op.blocks) erase(inner.yields, i);
    if (op.code != Opcode::loop) return;
    erase(op.operands, i + static_cast<ptrdiff_t>(kRangeOperands));
    erase(op.blocks[0].arguments, i + 1);
  }

  void mark(Value value) {
    if (is_live(value)) return;
    live_[static_cast<size_t>(value)] = changed_ = true;
    for (const Value extent : kernel_[value].extents) mark(extent);
  }

  /// Gives whether anything in the block is needed.
  bool mark_block(const Block& block) {
    bool any = false;
    for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
      const bool needed = is_control(op->code) ? mark_control(*op) : is_needed(*op);
      if (!needed) continue;
      any = true;
      const size_t count = op->code == Opcode::loop ? kRangeOperands : op->operands.size();
      for (const Value operand : std::span(op->operands).first(count)) mark(operand);
    }
    return any;
  }

  bool mark_control(const Op& op) {
    bool needed = false;
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (!is_slot_live(op, i)) continue;
      needed = true;
      mark(op.results[i]);  // for its extents, like the argument
      for (const Block& inner : op.blocks) mark(inner.yields[i]);
      if (op.code != Opcode::loop) continue;
      mark(op.operands[kRangeOperands + i]);
      mark(op.blocks[0].arguments[1 + i]);
    }
    for (const Block& inner : op.blocks) needed = mark_block(inner) || needed;
    if (needed && op.is_while) mark(op.blocks[0].arguments[1]);
    return needed;
  }

  const Kernel& kernel_;
  std::vector<bool> live_;
  bool changed_ = true;
};

}  // namespace

void remove_dead_code(Kernel& kernel) { Liveness(kernel).erase_dead(kernel.body); }

}  // namespace kw::passes
