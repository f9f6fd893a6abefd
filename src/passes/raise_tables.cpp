// Replaces arithmetic on a code of four bits by a table of its 16 results, which a byte shuffle looks up.
//
//   %c = and %bytes, uint8(15)                    %c = and %bytes, uint8(15)
//   %a = select (eq %c, 1), 0.5, 0.0       ->     %b = lookup %c, 0.0, 0.5, 1.0, ...
//   %b = select (eq %c, 2), 1.0, %a ...
//
// It stands after the last `simplify`, so that only the scheduling passes need to know `lookup`.
#include "analysis/intervals.h"
#include "ir/evaluate.h"
#include "ir/scaled_matmul.h"
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

/// Less arithmetic than this is quicker than the two permutes and the blend that a table of floats takes.
constexpr double kLeastTabulatedCost = 7;

struct Tabulated {
  Value index;
  std::array<Number, kLookupEntries> entries{};
  double cost = 0;
};

std::optional<Tabulated> tabulate(const Kernel& kernel, const Op& op, const ValueMap<Tabulated>& tables) {
  std::optional<Tabulated> table;
  for (const Value operand : op.operands) {
    if (kernel[operand].constant) continue;
    const auto found = tables.find(operand);
    if (found == tables.end() || (table && table->index != found->second.index)) return std::nullopt;
    if (!table) table = {.index = found->second.index, .cost = info_of(op.code).cost};
    table->cost += found->second.cost;
  }
  for (size_t i = 0; table && i < table->entries.size(); ++i) {
    std::vector<Number> numbers;
    numbers.reserve(op.operands.size());
    for (const Value operand : op.operands)
      numbers.push_back(tables.contains(operand) ? tables.at(operand).entries[i] : kernel[operand].constant.value());
    table->entries[i] = evaluate(kernel, op, numbers);
  }
  return table;
}

}  // namespace

void raise_tables(Kernel& kernel) {
  Intervals intervals(kernel);
  ValueMap<Tabulated> tables;
  bool has_raised = false;
  walk(kernel.body, [&](Op& op) {
    if (!makes_tile(kernel, op)) return;
    const Value result = op.result();
    const DType dtype = kernel.type(result).dtype;
    const Interval range = intervals.of_result(op);
    intervals.set(result, range);
    // A function's last bits are each back end's own, so only what is exact is worked out here.
    const bool is_exact = is_map(op.code) && op.code != Opcode::lookup && info_of(op.code).cost == 1;
    if (const std::optional<Tabulated> table = is_exact ? tabulate(kernel, op, tables) : std::nullopt) {
      tables.emplace(result, *table);
      if (table->cost < kLeastTabulatedCost || dtype == boolean || size_of(dtype) > 4) return;
      op = {Opcode::lookup, {table->index}, op.location, {result}};
      for (const Number entry : table->entries) op.operands.push_back(kernel.constant(dtype, entry));
      has_raised = true;
    } else if (is_integer(dtype) && range.low >= 0 && range.high < kLookupEntries) {
      Tabulated& own = tables[result] = {result};
      for (int64_t i = 0; i < kLookupEntries; ++i) own.entries[i] = Number::of_integer(std::min(i, range.high));
    }
  });
  if (has_raised) remove_dead_code(kernel);
}

}  // namespace kw::passes
