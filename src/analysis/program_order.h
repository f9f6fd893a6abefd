#pragma once

#include "ir/ir.h"

namespace kw::analysis {

/// Numbers a kernel's operations in the order of its text, and knows where each value is defined.
class ProgramOrder {
 public:
  struct Place {
    int begin;
    int end;  ///< After the last thing that the operation holds.
    const ir::Op* parent;
  };

  explicit ProgramOrder(const ir::Kernel& kernel) { number(kernel.body, nullptr); }

  const Place& place(const ir::Op& op) const { return places_.at(&op); }
  /// When the block yields.
  int end_of(const ir::Block& block) const { return block_ends_.at(&block); }
  /// Null for block arguments, parameters and constants.
  const ir::Op* definition(ir::Value value) const {
    const auto found = definitions_.find(value);
    return found == definitions_.end() ? nullptr : found->second;
  }

  /// The outermost loop around `op` that starts after `position`, which makes `op` run many times for one pass there.
  const ir::Op* loop_entered_after(int position, const ir::Op& op) const {
    const ir::Op* loop = nullptr;
    for (const ir::Op* outer = place(op).parent; outer != nullptr; outer = place(*outer).parent)
      if (outer->code != ir::Opcode::branch && place(*outer).begin >= position) loop = outer;
    return loop;
  }

  bool inside_parallel(const ir::Op& op) const {
    const ir::Op* parent = place(op).parent;
    return parent != nullptr && (parent->code == ir::Opcode::parallel || inside_parallel(*parent));
  }

 private:
  void number(const ir::Block& block, const ir::Op* parent) {
    for (const ir::Op& op : block.ops) {
      const int begin = next_++;
      for (const ir::Block& inner : op.blocks) number(inner, &op);
      places_[&op] = {begin, next_ - 1, parent};
      for (const ir::Value result : op.results) definitions_[result] = &op;
    }
    block_ends_[&block] = next_++;
  }

  int next_ = 0;
  std::unordered_map<const ir::Op*, Place> places_;
  std::unordered_map<const ir::Block*, int> block_ends_;
  ir::ValueMap<const ir::Op*> definitions_;
};

}  // namespace kw::analysis
