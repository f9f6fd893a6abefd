#include <algorithm>

#include "ir/writer.h"
#include "passes/passes.h"

namespace kw::passes {
namespace {

using namespace ir;
using ir::Kernel;  // not the public one

class Hoister {
 public:
  Hoister(Kernel& kernel, int64_t most_packed_elements)
      : kernel_(kernel), most_packed_elements_(most_packed_elements) {}

  void block(Block& block, Opcode owner) {
    scopes_.push_back({owner, {}});
    for (const Value argument : block.arguments) depths_[argument] = scopes_.size() - 1;
    for (Op& op : block.ops) {
      for (Block& inner : op.blocks) this->block(inner, op.code);
      if (op.code == Opcode::matmul) pack_invariant_operands(op);
      size_t depth = scopes_.size() - 1;
      if (can_run_early(op)) depth = destination(std::max(deepest(op.operands), deepest(kernel_[op.result()].extents)));
      for (const Value result : op.results) depths_[result] = depth;
      scopes_[depth].ops.push_back(std::move(op));
    }
    block.ops = std::move(scopes_.back().ops);
    scopes_.pop_back();
  }

 private:
  struct Scope {
    Opcode owner;
    std::vector<Op> ops;
  };

  /// Checks stay where they are, so only an operation that relies on none may pass them.
  bool can_run_early(const Op& op) const {
    if (!is_pure(op.code) || !kernel_.is_tile(op.result())) return false;
    if (op.code == Opcode::transpose || op.code == Opcode::reduce || op.code == Opcode::scan || op.code == Opcode::iota)
      return true;
    const ValueInfo& result = kernel_[op.result()];
    if (op.code == Opcode::concat)
      return std::ranges::all_of(op.operands, [&](Value piece) {
        Values extents = kernel_[piece].extents;
        extents[op.axis] = result.extents[op.axis];
        return extents == result.extents;
      });
    return (is_map(op.code) || op.code == Opcode::broadcast) && std::ranges::all_of(op.operands, [&](Value operand) {
             return !kernel_.is_tile(operand) || kernel_[operand].extents == result.extents;
           });
  }

  size_t deepest(const Values& values) {
    size_t depth = 0;
    for (const Value value : values) depth = std::max(depth, depths_[value]);
    return depth;
  }

  /// Just outside the outermost loop deeper than `needed`. Nothing leaves a parallel loop: that would make it serial.
  size_t destination(size_t needed) const {
    size_t depth = scopes_.size() - 1;
    for (size_t scope = depth; scope > needed && scopes_[scope].owner != Opcode::parallel; --scope)
      if (scopes_[scope].owner == Opcode::loop) depth = scope - 1;
    return depth;
  }

  void pack_invariant_operands(Op& matmul) {
    for (Value& operand : std::span(matmul.operands).first(2)) {
      const ValueInfo info = kernel_[operand];
      const size_t depth = destination(std::max(depths_[operand], deepest(info.extents)));
      const bool fits = element_count(info.type.shape) <= most_packed_elements_;
      if (depth == scopes_.size() - 1 || info.type.rank() != 2 || !fits) continue;
      operand = Writer(kernel_, scopes_[depth].ops, matmul.location).value({Opcode::pack, {operand}});
      kernel_[operand].extents = info.extents;
      depths_[operand] = depth;
    }
  }

  Kernel& kernel_;
  int64_t most_packed_elements_;
  std::vector<Scope> scopes_;
  ValueMap<size_t> depths_;  // constants and parameters are absent, which reads as 0
};

}  // namespace

void hoist(Kernel& kernel, int64_t most_packed_elements) {
  Hoister(kernel, most_packed_elements).block(kernel.body, Opcode::branch);
}

}  // namespace kw::passes
