#include "analysis/totals.h"

#include <utility>

#include "analysis/queries.h"

namespace kw::analysis {
namespace {

using ir::Op, ir::Opcode, ir::Value;

class TotalFinder {
 public:
  TotalFinder(const ir::Kernel& kernel, const Op& loop) : kernel_(kernel) { learn(loop.blocks[0]); }

  std::optional<Total> find(const Op& loop, size_t slot) {
    found_.reset();
    return follows_loop(loop, slot) ? found_ : std::nullopt;
  }

 private:
  void learn(const ir::Block& block) {
    const auto is_from_sum = [&](Value value) { return from_sums_.contains(value); };
    for (const Op& op : block.ops) {
      bool from_sum = std::ranges::any_of(op.operands, is_from_sum);
      for (const ir::Block& inner : op.blocks) {
        learn(inner);
        from_sum = from_sum || std::ranges::any_of(inner.yields, is_from_sum);
      }
      from_sum = from_sum || op.code == Opcode::matmul || (op.code == Opcode::reduce && op.combiner == Opcode::add);
      for (const Value result : op.results)
        if (from_sum && is_float(kernel_.type(result).dtype)) from_sums_.insert(result);
    }
  }

  bool follows_loop(const Op& loop, size_t slot) {
    const Value argument = loop.blocks[0].arguments[1 + slot];
    return !loop.is_while && kernel_[argument].extents == kernel_[loop.operands[ir::kRangeOperands + slot]].extents &&
           follow(loop.blocks[0], argument) == slot;
  }

  bool note(Opcode combiner, size_t position, DType dtype) {
    const Total total{combiner, combiner == Opcode::add || !is_float(dtype) ? 0 : position};
    return std::exchange(found_, total).value_or(total) == total;
  }

  /// What an operation that mentions the total makes of it.
  std::optional<Value> next(const Op& op, Value total, int mentions) {
    const size_t position = std::ranges::find(op.operands, total) - op.operands.begin();
    if (op.code == Opcode::branch && position > 0) {
      const std::optional<size_t> slot = follow(op.blocks[0], total);
      return slot && slot == follow(op.blocks[1], total) ? std::optional(op.results[*slot]) : std::nullopt;
    }
    if (mentions > 1 || position == op.operands.size() || op.results.empty()) return std::nullopt;
    if (op.code == Opcode::loop)
      return position >= ir::kRangeOperands && follows_loop(op, position - ir::kRangeOperands)
                 ? std::optional(op.results[position - ir::kRangeOperands])
                 : std::nullopt;
    const DType dtype = kernel_.type(total).dtype;
    if (kernel_.type(op.result()) != kernel_.type(total)) return std::nullopt;
    bool passes = op.code == Opcode::broadcast;
    if (op.code == Opcode::matmul) passes = position == 2 && note(Opcode::add, 0, dtype);
    if (std::ranges::count(ir::kAxisCombiners, op.code) > 0) {
      const bool is_exact = op.code != Opcode::add || !is_float(dtype);
      passes = (is_exact || (dtype == compute_type(dtype) && from_sums_.contains(op.operands[1 - position]))) &&
               note(op.code, position, dtype);
    }
    return passes ? std::optional(op.result()) : std::nullopt;
  }

  /// The place at which a block yields what it has made of a total, if it does nothing else with it.
  std::optional<size_t> follow(const ir::Block& block, Value total) {
    ir::Values spent;
    for (const Op& op : block.ops) {
      int mentions = 0;
      bool uses_spent = false;
      walk_values(op, [&](const ir::Values& values) {
        mentions += static_cast<int>(std::ranges::count(values, total));
        uses_spent = uses_spent || std::ranges::find_first_of(values, spent) != values.end();
      });
      if (uses_spent) return std::nullopt;
      if (mentions == 0) continue;
      const std::optional<Value> result = next(op, total, mentions);
      if (!result) return std::nullopt;
      spent.push_back(std::exchange(total, *result));
    }
    if (std::ranges::count(block.yields, total) != 1 ||
        std::ranges::find_first_of(block.yields, spent) != block.yields.end())
      return std::nullopt;
    return std::ranges::find(block.yields, total) - block.yields.begin();
  }

  const ir::Kernel& kernel_;
  ValueSet from_sums_;
  std::optional<Total> found_;
};

}  // namespace

std::optional<std::vector<Total>> totals_of(const ir::Kernel& kernel, const ir::Block& around, const Op& loop) {
  // Such a total would also decide how much of a tile there is.
  ValueSet extents;
  for (const Value value : defined_in(loop.blocks[0]))
    extents.insert(kernel[value].extents.begin(), kernel[value].extents.end());
  const ir::Block& body = loop.blocks[0];
  for (size_t slot = 0; slot < loop.results.size(); ++slot)
    if (extents.contains(body.arguments[1 + slot]) || extents.contains(body.yields[slot]) ||
        kernel[body.arguments[1 + slot]].extents != kernel[loop.operands[ir::kRangeOperands + slot]].extents)
      return std::nullopt;
  TotalFinder finder(kernel, loop);
  std::vector<Total> totals;
  for (size_t slot = 0; slot < loop.results.size(); ++slot) {
    const std::optional<Total> total = finder.find(loop, slot);
    if (!total) return online_softmax_of(kernel, around, loop);
    totals.push_back(*total);
  }
  return totals;
}

}  // namespace kw::analysis
