// Loop-invariant code motion for tiles. A matmul's operand that a loop does not change is also packed once, outside it.
//
//   for ... {                    %e = exp %x
//     %e = exp %x          ->    %p = pack %e
//     matmul %a, %e              for ... { matmul %a, %p }
//   }
//
// It stands after `split`, so that what is packed ahead is already the size of one chunk.
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

class Hoister {
 public:
  Hoister(Kernel& kernel, int64_t most_packed_elements)
      : kernel_(kernel), most_packed_elements_(most_packed_elements) {}

  void block(Block& block, Opcode owner) {
    scopes_.push_back({owner, {}});
    for (const Value argument : block.arguments) levels_[argument] = scopes_.size() - 1;
    for (Op& op : block.ops) {
      for (Block& inner : op.blocks) this->block(inner, op.code);
      if (op.code == Opcode::matmul) pack_invariant_operands(op);
      size_t level = scopes_.size() - 1;
      if (can_run_early(op)) level = destination(std::max(deepest(op.operands), deepest(kernel_[op.result()].extents)));
      for (const Value result : op.results) levels_[result] = level;
      scopes_[level].ops.push_back(std::move(op));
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
    // Whether the operands' extents are the result's, as a check might otherwise have to see to.
    const auto extents_agree = [&] {
      const Values& wanted = kernel_[op.result()].extents;
      return std::ranges::all_of(op.operands, [&](Value operand) {
        Values extents = kernel_[operand].extents;
        if (op.code == Opcode::concat) extents[op.axis] = wanted[op.axis];
        return extents.empty() || extents == wanted;
      });
    };
    switch (kind_of(op.code)) {
      case Kind::along_axis: return true;
      case Kind::elementwise: return extents_agree();
      case Kind::shape:
        return op.code == Opcode::transpose || op.code == Opcode::iota ||
               ((op.code == Opcode::concat || op.code == Opcode::broadcast) && extents_agree());
      case Kind::matmul:
      case Kind::query:
      case Kind::declaration:
      case Kind::access:
      case Kind::indexed:
      case Kind::control:
      case Kind::diagnostic:
      case Kind::lowered: break;
    }
    return false;
  }

  size_t deepest(const Values& values) {
    size_t level = 0;
    for (const Value value : values) level = std::max(level, levels_[value]);
    return level;
  }

  /// Just outside the outermost loop deeper than `needed`. Nothing leaves a parallel loop: that would make it serial.
  size_t destination(size_t needed) const {
    size_t level = scopes_.size() - 1;
    for (size_t scope = level; scope > needed && scopes_[scope].owner != Opcode::parallel; --scope)
      if (scopes_[scope].owner == Opcode::loop) level = scope - 1;
    return level;
  }

  void pack_invariant_operands(Op& matmul) {
    for (Value& operand : kernel_.operands(matmul, Group::inputs)) {
      const ValueInfo& info = kernel_[operand];
      const size_t level = destination(std::max(levels_[operand], deepest(info.extents)));
      const bool fits = element_count(info.type.shape) <= most_packed_elements_;
      if (level == scopes_.size() - 1 || info.type.rank() != 2 || !fits) continue;
      operand = copy_of(kernel_, {kernel_, scopes_[level].ops, matmul.location}, operand, Opcode::pack);
      levels_[operand] = level;
    }
  }

  Kernel& kernel_;
  int64_t most_packed_elements_;
  std::vector<Scope> scopes_;
  ValueMap<size_t> levels_;  // constants and parameters are absent, which reads as 0
};

}  // namespace

void hoist(Kernel& kernel, int64_t most_packed_elements) {
  Hoister(kernel, most_packed_elements).block(kernel.body, Opcode::branch);
}

}  // namespace kw::passes
