#include <algorithm>
#include <utility>

#include "ir/cost.h"
#include "ir/writer.h"
#include "passes/passes.h"
#include "passes/queries.h"

namespace kw::passes {
namespace {

using namespace ir;
using ir::Kernel;  // not the public one

/// Merging repeats, in each inner iteration, the operations that stand between the two loops.
bool can_merge(const Kernel& kernel, const Block& body) {
  if (body.ops.empty() || body.ops.back().code != Opcode::parallel) return false;
  const Op& inner = body.ops.back();
  const ValueSet varying = defined_in(body);
  if (std::ranges::any_of(inner.operands, [&](Value bound) { return varying.contains(bound); })) return false;

  const std::set<int> written = memories_written(kernel, body);
  double tile_work = 0;
  for (const Op& op : std::span(body.ops).first(body.ops.size() - 1)) {
    const bool repeatable = op.code == Opcode::load ? !written.contains(kernel.tensors[op.tensor].memory)
                                                    : is_pure(op.code) || op.code == Opcode::check;
    if (!repeatable) return false;
    if (op.code != Opcode::check && kernel.is_tile(op.result())) tile_work += estimate_work(kernel, op);
  }
  return tile_work <= estimate_work(kernel, inner.blocks[0]);
}

/// Checks between the loops must run even if the inner loop is empty, so it gets at least one iteration.
/// Gives whether the iteration is a real one.
Value ensure_an_iteration(Kernel& kernel, Op& inner, Writer outside) {
  Value runs = kernel.constant(boolean, Number::of_integer(1));
  for (size_t i = 0; i < inner.operands.size(); i += kRangeOperands) {
    const Value begin = inner.operands[i];
    Value& end = inner.operands[i + 1];
    runs = outside.map(Opcode::bit_and, {runs, outside.map(Opcode::lt, {begin, end})});
    end = outside.map(Opcode::max, {end, outside.map(Opcode::add, {begin, kernel.constant(1)})});
  }
  return runs;
}

/// Puts the operations from `first` on under a branch.
void guard(Block& body, size_t first, Value condition) {
  const auto begin = body.ops.begin() + static_cast<ptrdiff_t>(first);
  Op branch{Opcode::branch, {condition}, begin->location, {}, {{}, {}}};
  branch.blocks[0].ops.assign(std::make_move_iterator(begin), std::make_move_iterator(body.ops.end()));
  body.ops.erase(begin, body.ops.end());
  body.ops.push_back(std::move(branch));
}

void merge_chain(Kernel& kernel, Op& outer, std::vector<Op>& before) {
  Block& body = outer.blocks[0];
  std::vector<std::pair<size_t, Value>> guards;
  while (can_merge(kernel, body)) {
    Op inner = std::move(body.ops.back());
    body.ops.pop_back();
    if (contains(body, Opcode::check))
      guards.emplace_back(body.ops.size(), ensure_an_iteration(kernel, inner, {kernel, before, inner.location}));
    std::ranges::copy(inner.operands, std::back_inserter(outer.operands));
    std::ranges::copy(inner.blocks[0].arguments, std::back_inserter(body.arguments));
    std::ranges::move(inner.blocks[0].ops, std::back_inserter(body.ops));
  }
  for (; !guards.empty(); guards.pop_back()) guard(body, guards.back().first, guards.back().second);
}

void merge_nested(Kernel& kernel, Block& block) {
  for (Op& op : std::exchange(block.ops, {})) {
    if (op.code == Opcode::parallel) {
      merge_chain(kernel, op, block.ops);
    } else {
      for (Block& inner : op.blocks) merge_nested(kernel, inner);
    }
    block.ops.push_back(std::move(op));
  }
}

}  // namespace

void parallelise(Kernel& kernel) {
  if (contains(kernel.body, Opcode::parallel)) return merge_nested(kernel, kernel.body);
  // A loop of one iteration gives `split` somewhere to put the pieces of a kernel that is one large tile.
  Op once{Opcode::parallel, {kernel.constant(0), kernel.constant(1), kernel.constant(1)}, kernel.location};
  kernel.body.arguments = {kernel.add_value({i64})};
  once.blocks.push_back(std::exchange(kernel.body, {}));
  kernel.body.ops.push_back(std::move(once));
}

}  // namespace kw::passes
