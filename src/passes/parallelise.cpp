// Makes a loop parallel if its iterations are proved independent, and merges nested parallel loops, so that threads
// share all their iterations. A parallel loop whose scatters may collide, or whose tensors overlap, is made serial,
// unless it is marked independent.
//
//   for %i in 0 to %m step 8 {              parallel %i in 0 to %m step 8, %j in 0 to %n step 64 {
//     for %j in 0 to %n step 64 {     ->      store ... to @y[%i, %j]
//       store ... to @y[%i, %j]             }
//   } }
//
// It stands after `simplify`, which moves the bounds of inner loops out of outer ones and drops unused carried values.
#include <functional>

#include "analysis/cost.h"
#include "analysis/dependence.h"
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

/// Merging repeats, in each inner iteration, the operations that stand between the two loops.
bool can_merge(const Kernel& kernel, const Block& body) {
  const Op& inner = body.ops.back();
  const ValueSet varying = defined_in(body);
  if (std::ranges::any_of(inner.operands, [&](Value bound) { return varying.contains(bound); })) return false;

  const std::set<int> written = memories_written(kernel, body);
  double tile_work = 0;
  for (const Op& op : std::span(body.ops).first(body.ops.size() - 1)) {
    const bool repeatable = op.code == Opcode::load
                                ? !written.contains(kernel.tensors[op.tensor].memory)
                                : is_pure(op.code) || op.code == Opcode::check || op.code == Opcode::view;
    if (!repeatable) return false;
    if (!op.results.empty() && kernel.is_tile(op.result())) tile_work += estimate_work(kernel, op);
  }
  return tile_work <= estimate_work(kernel, inner.blocks[0]);
}

/// Checks between the loops must run even if the inner loop is empty, so it gets at least one iteration.
/// Gives whether the iteration is a real one.
Value ensure_an_iteration(Kernel& kernel, Op& inner, Builder outside) {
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

/// `is_independent` judges the loops that were written to run in order.
void merge_chain(Kernel& kernel, Op& outer, std::vector<Op>& before,
                 const std::function<bool(const Op&)>& is_independent) {
  Block& body = outer.blocks[0];
  std::vector<std::pair<size_t, Value>> guards;
  const auto is_parallel = [&](const Op& op) {
    return op.code == Opcode::parallel || (op.code == Opcode::loop && is_independent(op));
  };
  while (!body.ops.empty() && is_parallel(body.ops.back()) && can_merge(kernel, body)) {
    Op inner = std::move(body.ops.back());
    body.ops.pop_back();
    if (contains(body, Opcode::check) || contains(body, Opcode::view))
      guards.emplace_back(body.ops.size(), ensure_an_iteration(kernel, inner, {kernel, before, inner.location}));
    std::ranges::copy(inner.operands, std::back_inserter(outer.operands));
    std::ranges::copy(inner.blocks[0].arguments, std::back_inserter(body.arguments));
    std::ranges::move(inner.blocks[0].ops, std::back_inserter(body.ops));
  }
  for (; !guards.empty(); guards.pop_back()) guard(body, guards.back().first, guards.back().second);
}

/// Leaves a parallel loop its first index, and gives the others to one inside it.
void nest_further_indices(Op& outer) {
  Block& body = outer.blocks[0];
  if (body.arguments.size() == 1) return;
  Op inner{Opcode::parallel, {outer.operands.begin() + kRangeOperands, outer.operands.end()}, outer.location};
  inner.blocks.push_back({{body.arguments.begin() + 1, body.arguments.end()}, std::exchange(body.ops, {}), {}});
  outer.operands.resize(kRangeOperands);
  body.arguments.resize(1);
  body.ops.push_back(std::move(inner));
}

class Paralleliser {
 public:
  Paralleliser(Kernel& kernel, PassContext& context) : kernel_(kernel), context_(context), facts_(kernel) {}

  void run() {
    walk(kernel_.body, [&](Op& op) {
      if (op.code != Opcode::parallel || op.independent) return;
      nest_further_indices(op);
      if (const std::optional<std::string> reason = find_race(kernel_, facts_, op)) {
        op.code = Opcode::loop;
        keep_in_order(op, *reason);
      }
    });
    block(kernel_.body);
  }

 private:
  void block(Block& block) {
    for (Op& op : std::exchange(block.ops, {})) {
      if (op.code == Opcode::parallel) {
        // What the author left in order inside it may be so for the sake of the caches.
        merge_chain(kernel_, op, block.ops, [](const Op& /*loop*/) { return false; });
      } else if (op.code == Opcode::loop && should_be_parallel(op)) {
        op.code = Opcode::parallel;
        merge_chain(kernel_, op, block.ops, [&](const Op& loop) { return !find_dependence(kernel_, facts_, loop); });
      } else {
        for (Block& inner : op.blocks) this->block(inner);
      }
      block.ops.push_back(std::move(op));
    }
  }

  void keep_in_order(const Op& loop, const std::string& reason) {
    if (in_order_.insert(loop.blocks[0].arguments[0]).second)
      context_.remarks.push_back(
          fmt::format("{}:{}: this loop runs in order: {}", loop.location.file, loop.location.line, reason));
  }

  bool should_be_parallel(const Op& loop) {
    if (contains(loop.blocks[0], Opcode::parallel)) return false;  // the author has said where the threads go
    const std::optional<std::string> reason = find_dependence(kernel_, facts_, loop);
    if (reason) keep_in_order(loop, *reason);
    const bool is_fixed = kernel_.known(loop.operands[0]) && kernel_.known(loop.operands[1]);
    return !reason && (!is_fixed || estimate_work(kernel_, loop) >= context_.target.work_worth_sharing);
  }

  Kernel& kernel_;
  PassContext& context_;
  ScalarFacts facts_;
  ValueSet in_order_;  // the indices of the loops that have a remark
};

}  // namespace

void parallelise(Kernel& kernel, PassContext& context) { Paralleliser(kernel, context).run(); }

}  // namespace kw::passes
