#pragma once

#include "ir/ir.h"

namespace kw::ir {

/// Numbers a kernel's operations in the order of its text, and knows where each value is defined.
class ProgramOrder {
 public:
  struct Place {
    int begin;
    int end;  ///< After the last thing that the operation holds.
    const Op* parent;
  };

  explicit ProgramOrder(const Kernel& kernel) { number(kernel.body, nullptr); }

  const Place& place(const Op& op) const { return places_.at(&op); }
  /// When the block yields.
  int end_of(const Block& block) const { return block_ends_.at(&block); }
  /// Null for block arguments, parameters and constants.
  const Op* definition(Value value) const {
    const auto found = definitions_.find(value);
    return found == definitions_.end() ? nullptr : found->second;
  }
  bool is_defined_by(Value value, Opcode code) const {
    return definition(value) != nullptr && definition(value)->code == code;
  }

  /// The outermost loop around `op` that starts after `position`, which makes `op` run many times for one pass there.
  const Op* loop_entered_after(int position, const Op& op) const {
    const Op* loop = nullptr;
    for (const Op* outer = place(op).parent; outer != nullptr; outer = place(*outer).parent)
      if (outer->code != Opcode::branch && place(*outer).begin >= position) loop = outer;
    return loop;
  }

  bool inside_parallel(const Op& op) const {
    const Op* parent = place(op).parent;
    return parent != nullptr && (parent->code == Opcode::parallel || inside_parallel(*parent));
  }

 private:
  void number(const Block& block, const Op* parent) {
    for (const Op& op : block.ops) {
      const int begin = next_++;
      for (const Block& inner : op.blocks) number(inner, &op);
      places_[&op] = {begin, next_ - 1, parent};
      for (const Value result : op.results) definitions_[result] = &op;
    }
    block_ends_[&block] = next_++;
  }

  int next_ = 0;
  std::unordered_map<const Op*, Place> places_;
  std::unordered_map<const Block*, int> block_ends_;
  ValueMap<const Op*> definitions_;
};

}  // namespace kw::ir
