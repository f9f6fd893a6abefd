#include <algorithm>
#include <utility>

#include "analysis/cost.h"
#include "analysis/queries.h"
#include "passes/passes.h"

namespace kw::passes {
namespace {

using namespace analysis;
using namespace ir;
using ir::Kernel;  // not the public one

Op run_once(Kernel& kernel, std::vector<Op> ops) {
  Op once{Opcode::parallel, {kernel.constant(0), kernel.constant(1), kernel.constant(1)}, kernel.location};
  once.blocks.push_back({{kernel.add_value({i64})}, std::move(ops), {}});
  return once;
}

/// Moves each scalar map up to its last operand, so that those which later loops use break no run of tile operations.
void raise_scalars(const Kernel& kernel, std::vector<Op>& ops) {
  std::vector<std::vector<Op>> groups(1);
  ValueMap<size_t> group_of;  // constants and parameters are absent, which reads as 0
  for (Op& op : std::exchange(ops, {})) {
    size_t group = 0;
    if (is_map(op.code) && !kernel.is_tile(op.result())) {
      for (const Value operand : op.operands) group = std::max(group, group_of[operand]);
    } else {
      group = groups.size();
      groups.emplace_back();
    }
    for (const Value result : op.results) group_of[result] = group;
    groups[group].push_back(std::move(op));
  }
  for (std::vector<Op>& group : groups) std::ranges::move(group, std::back_inserter(ops));
}

/// For each operation, the last one that uses what it makes.
std::vector<size_t> last_users(const Kernel& kernel, const std::vector<Op>& ops) {
  std::vector<size_t> last(ops.size());
  ValueMap<size_t> makers;
  std::map<int, size_t> declarers;
  for (size_t i = 0; i < ops.size(); ++i) {
    const auto use = [&](const Values& values) {
      for (const Value value : values)
        if (makers.contains(value)) last[makers[value]] = i;
    };
    const auto use_with_extents = [&](const Values& values) {
      use(values);
      for (const Value value : values) use(kernel[value].extents);
    };
    const auto visit = [&](const Op& op) {
      use_with_extents(op.operands);
      use_with_extents(op.results);
      for (const Block& block : op.blocks) {
        use_with_extents(block.arguments);
        use_with_extents(block.yields);
      }
      for (int tensor = op.tensor; tensor >= 0; tensor = kernel.tensors[tensor].source)
        if (declarers.contains(tensor)) last[declarers[tensor]] = i;
    };
    last[i] = i;
    visit(ops[i]);
    for (const Block& block : ops[i].blocks) walk(block, visit);
    for (const Value result : ops[i].results) makers[result] = i;
    if (declares_tensor(ops[i].code)) declarers[ops[i].tensor] = i;
  }
  return last;
}

}  // namespace

void enclose_serial_work(Kernel& kernel, double min_parallel_work) {
  std::vector<Op>& body = kernel.body.ops;
  if (!contains(kernel.body, Opcode::parallel)) {
    Op once = run_once(kernel, std::exchange(body, {}));
    return body.push_back(std::move(once));
  }

  raise_scalars(kernel, body);
  const std::vector<size_t> last = last_users(kernel, body);
  // Backwards: a run ends where an operation must stay outside, because something beyond the run needs it.
  std::vector<Op> reversed;
  Block run;
  const auto close_run = [&] {
    if (!run.ops.empty() && estimate_work(kernel, run) >= min_parallel_work) {
      std::ranges::reverse(run.ops);
      reversed.push_back(run_once(kernel, std::exchange(run.ops, {})));
    }
    std::ranges::move(run.ops, std::back_inserter(reversed));
    run.ops.clear();
  };
  for (size_t i = body.size(); i-- > 0;) {
    const bool stays_outside = holds_parallel(body[i]) || last[i] > i + run.ops.size();
    if (stays_outside) close_run();
    (stays_outside ? reversed : run.ops).push_back(std::move(body[i]));
  }
  close_run();
  std::ranges::reverse(reversed);
  body = std::move(reversed);
}

}  // namespace kw::passes
