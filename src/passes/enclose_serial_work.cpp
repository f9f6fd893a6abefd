// Puts work that stands outside every parallel loop into a parallel loop of one iteration, where `split` can cut it up.
//
//   %t = load @x ...             parallel %i in 0 to 1 step 1 {
//   store exp %t to @y     ->      %t = load @x ...
//                                  store exp %t to @y
//                                }
//
// It stands after `parallelise`, which leaves alone whatever is inside a parallel loop, and before `split`.
#include "analysis/cost.h"
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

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
    const auto use_tensor = [&](const Op& op) {
      for (int tensor = op.tensor; tensor >= 0; tensor = kernel.tensors[tensor].source)
        if (declarers.contains(tensor)) last[declarers[tensor]] = i;
    };
    last[i] = i;
    walk_values(ops[i], [&](const Values& values) {
      use(values);
      for (const Value value : values) use(kernel[value].extents);
    });
    use_tensor(ops[i]);
    for (const Block& block : ops[i].blocks) walk(block, use_tensor);
    for (const Value result : ops[i].results) makers[result] = i;
    if (declares_tensor(ops[i].code)) declarers[ops[i].tensor] = i;
  }
  return last;
}

/// For each operation, whether no tile or local tensor that is made up to there is needed after it.
std::vector<bool> find_seams(const Kernel& kernel, const std::vector<Op>& ops, const std::vector<size_t>& last) {
  std::vector<bool> seams;
  size_t reach = 0;
  for (size_t i = 0; i < ops.size(); ++i) {
    if (!is_map(ops[i].code) || kernel.is_tile(ops[i].result())) reach = std::max(reach, last[i]);
    seams.push_back(reach <= i);
  }
  return seams;
}

}  // namespace

void enclose_serial_work(Kernel& kernel, PassContext& context) {
  std::vector<Op>& body = kernel.body.ops;
  const auto is_worth_sharing = [&](const Op& op) {
    return estimate_work(kernel, op) >= context.target.work_worth_sharing;
  };
  const auto is_long_write = [&](const Op& op) {
    return is_worth_sharing(op) && any_op(op, [](const Op& each) { return is_write(each.code); });
  };
  if (!contains(kernel.body, Opcode::parallel) && std::ranges::count_if(body, is_long_write) < 2) {
    Op once = run_once(kernel, std::exchange(body, {}));
    return body.push_back(std::move(once));
  }

  raise_scalars(kernel, body);
  const std::vector<size_t> last = last_users(kernel, body);
  const std::vector<bool> seams = find_seams(kernel, body, last);
  // Backwards: a run ends where an operation must stay outside, because something beyond the run needs it.
  std::vector<Op> reversed;
  Block run;
  const auto close_run = [&] {
    if (!run.ops.empty() && estimate_work(kernel, run) >= context.target.work_worth_sharing) {
      std::ranges::reverse(run.ops);
      reversed.push_back(run_once(kernel, std::exchange(run.ops, {})));
    }
    std::ranges::move(run.ops, std::back_inserter(reversed));
    run.ops.clear();
  };
  for (size_t i = body.size(); i-- > 0;) {
    // Two pieces of work that have no tile in common have no axis in common either, so each is cut by itself.
    if (seams[i] && is_long_write(body[i]) && std::ranges::any_of(run.ops, is_long_write)) close_run();
    const bool stays_outside = holds_parallel(body[i]) || last[i] > i + run.ops.size();
    if (stays_outside) close_run();
    (stays_outside ? reversed : run.ops).push_back(std::move(body[i]));
  }
  close_run();
  std::ranges::reverse(reversed);
  body = std::move(reversed);
}

}  // namespace kw::passes
