// Small questions about a block that several passes ask.
#pragma once

#include <algorithm>
#include <set>
#include <unordered_set>

#include "ir/ir.h"

namespace kw::analysis {

using ValueSet = std::unordered_set<ir::Value>;

struct Range {
  ir::Value index, begin, end, step;
};

/// One for each index of a loop or a parallel loop, and none for any other operation.
inline std::vector<Range> ranges_of(const ir::Kernel& kernel, const ir::Op& op) {
  std::vector<Range> ranges;
  for (auto left = kernel.operands(op, ir::Group::ranges); !left.empty(); left = left.subspan(ir::kRangeOperands))
    ranges.push_back({op.blocks[0].arguments[ranges.size()], left[0], left[1], left[2]});
  return ranges;
}

/// Visits every list of values that an operation, or one under it, uses or defines.
template <typename AnyOp, typename Visit>
void walk_values(AnyOp& op, const Visit& visit) {
  visit(op.operands);
  visit(op.results);
  for (auto& block : op.blocks) {
    visit(block.arguments);
    for (auto& inner : block.ops) walk_values(inner, visit);
    visit(block.yields);
  }
}

/// The block's arguments, and every value defined anywhere under it.
inline ValueSet defined_in(const ir::Block& block) {
  ValueSet values(block.arguments.begin(), block.arguments.end());
  ir::walk(block, [&](const ir::Op& op) {
    values.insert(op.results.begin(), op.results.end());
    for (const ir::Block& inner : op.blocks) values.insert(inner.arguments.begin(), inner.arguments.end());
  });
  return values;
}

/// Whether `holds` is true of the operation, or of one anywhere under it.
template <typename Predicate>
bool any_op(const ir::Op& op, const Predicate& holds) {
  return holds(op) || std::ranges::any_of(op.blocks, [&](const ir::Block& block) {
           return std::ranges::any_of(block.ops, [&](const ir::Op& inner) { return any_op(inner, holds); });
         });
}

inline bool holds_parallel(const ir::Op& op) {
  return any_op(op, [](const ir::Op& each) { return each.code == ir::Opcode::parallel; });
}

/// The TensorInfo::memory of each tensor that is stored to under the block.
inline std::set<int> memories_written(const ir::Kernel& kernel, const ir::Block& block) {
  std::set<int> memories;
  ir::walk(block, [&](const ir::Op& op) {
    if (ir::is_write(op.code)) memories.insert(kernel.tensors[op.tensor].memory);
  });
  return memories;
}

}  // namespace kw::analysis
