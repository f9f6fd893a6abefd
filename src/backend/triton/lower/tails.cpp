#include "backend/triton/lower/tails.h"

#include "analysis/axes.h"
#include "ir/evaluate.h"

namespace kw::triton {

Tails::Numbers Tails::of(ir::Value tile) const {
  const auto found = tails_.find(tile);
  return found != tails_.end() ? found->second : Numbers(shape(tile).size());
}

void Tails::ask_for_fill(const ir::Op& reader) {
  std::optional<Number> fill;
  if (reader.code == ir::Opcode::pad) fill = kernel_[reader.operands.back()].constant;
  if (reader.code == ir::Opcode::reduce) fill = identity(reader.combiner, dtype(reader.operands[0]));
  if (!fill) return;
  ir::Value tile = reader.operands[0];
  const auto is_widening = [&](const ir::Op& op) {
    return op.code == ir::Opcode::cast && casts_exactly(dtype(op.operands[0]), dtype(tile));
  };
  while (nests_.definition(tile) != nullptr &&
         (is_widening(*nests_.definition(tile)) || nests_.definition(tile)->code == ir::Opcode::reshape))
    tile = nests_.definition(tile)->operands[0];
  if (dtype(tile) != hif8) fills_.try_emplace(tile, cast(*fill, dtype(reader.operands[0]), dtype(tile)));
}

void Tails::follow(const ir::Op& op) {
  Numbers& result = tails_[op.result()] = Numbers(shape(op.result()).size());
  for (int axis = 0; axis < std::ssize(result) && (is_map(op.code) || kind_of(op.code) == ir::Kind::shape); ++axis) {
    std::vector<Number> numbers;
    for (const ir::Value operand : kernel_.operands(op, ir::Group::inputs)) {
      const auto position = static_cast<size_t>(std::ranges::find(op.operands, operand) - op.operands.begin());
      const std::optional<int> own = analysis::axis_in_operand(kernel_, op, position, axis);
      const bool is_lined_up = own && kernel_[operand].extents[*own] == kernel_[op.result()].extents[axis];
      if (const auto number = is_lined_up ? of(operand)[*own] : kernel_[operand].constant) numbers.push_back(*number);
    }
    if (!is_map(op.code) && numbers.size() == 1) result[axis] = numbers[0];
    // Only these are sure to give on a device what they give here.
    const bool is_exact = op.code == ir::Opcode::cast || op.code == ir::Opcode::mul || op.code == ir::Opcode::add ||
                          op.code == ir::Opcode::sub || op.code == ir::Opcode::abs;
    if (is_exact && numbers.size() == op.operands.size()) result[axis] = evaluate(kernel_, op, numbers);
  }
}

}  // namespace kw::triton
