// Which elements of a result depend on undefined ones. Where several do, any one cause is kept.
#include "backend/interp/tile_ops.h"

namespace kw::interp {
namespace {

using ir::Opcode;

Tile causes_of(const Tile& tile) {
  return Tile::generate(tile.extents(), [&](const Shape& index) { return Number::of_integer(tile.cause(index)); });
}

/// A cause for each line along `axis`, which keeps an extent of 1.
Tile causes_of_lines(const Tile& tile, int axis) {
  Shape extents = tile.extents();
  extents[axis] = 1;
  return Tile::generate(extents, [&](Shape index) {
    while (index[axis] < tile.extents()[axis] && tile.cause(index) == 0) ++index[axis];
    return Number::of_integer(index[axis] < tile.extents()[axis] ? tile.cause(index) : 0);
  });
}

/// Whether an operand of this value settles the result by itself.
bool absorbs(Opcode code, DType dtype, Number value) {
  if (code == Opcode::bit_or) return dtype == boolean && value != Number();
  return (code == Opcode::bit_and || code == Opcode::mul) && !is_float(dtype) && value == Number();
}

int cause_in_map(const ir::Op& op, DType dtype, const Operands& operands, const Shape& index) {
  if (op.code == Opcode::select && operands[0]->cause(index) == 0)
    return operands[operands[0]->at(index) != Number() ? 1 : 2]->cause(index);
  int cause = 0;
  for (const Tile* operand : operands) {
    if (operand->cause(index) == 0 && absorbs(op.code, dtype, operand->at(index))) return 0;
    if (cause == 0) cause = operand->cause(index);
  }
  return cause;
}

}  // namespace

void follow_undefined(const ir::Kernel& kernel, const ir::Op& op, const Operands& operands, Tile& result) {
  if (std::ranges::none_of(operands, &Tile::causes)) return;
  const auto each_element = [&](const auto& cause) {
    result.set_causes(
        Tile::generate(result.extents(), [&](const Shape& index) { return Number::of_integer(cause(index)); }));
  };
  if (is_map(op.code)) {
    each_element([&](const Shape& index) { return cause_in_map(op, kernel.type(op.result()).dtype, operands, index); });
  } else if (kind_of(op.code) == ir::Kind::shape) {
    // These only move elements, and so can move the causes.
    std::vector<Tile> causes;
    for (const Tile* input : group_of(kernel, op, operands, ir::Group::inputs)) causes.push_back(causes_of(*input));
    Operands moved = operands;
    for (size_t i = 0; i < causes.size(); ++i) moved[i] = &causes[i];
    result.set_causes(compute(kernel, op, moved));
  } else if (op.code == Opcode::scan) {
    std::vector<int> so_far(result.elements().size());
    each_element([&](Shape index) {
      int& cause = so_far[result.position(index)] = operands[0]->cause(index);
      if (cause == 0 && index[op.axis]-- > 0) cause = so_far[result.position(index)];
      return cause;
    });
  } else if (works_along_axis(op.code)) {
    const Tile lines = causes_of_lines(*operands[0], op.axis);
    each_element([&](const Shape& index) { return lines.at(index).integer(); });
  } else if (op.code == Opcode::matmul) {
    const Tile rows = causes_of_lines(*operands[0], kernel.type(op.operands[0]).rank() - 1);
    const Tile columns = causes_of_lines(*operands[1], kernel.type(op.operands[1]).rank() - 2);
    each_element([&](const Shape& index) {
      return std::max<int64_t>(
          {rows.at(index).integer(), columns.at(index).integer(), operands.size() > 2 ? operands[2]->cause(index) : 0});
    });
  }
}

}  // namespace kw::interp
