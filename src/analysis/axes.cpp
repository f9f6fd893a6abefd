#include "analysis/axes.h"

#include "ir/nests.h"
#include "ir/typing.h"

namespace kw::analysis {

using ir::Opcode;

bool is_positionwise(const ir::Kernel& kernel, const ir::Op& op, int axis) {
  const Shape& shape = kernel.type(ir::Kernel::accessed(op)).shape;
  switch (op.code) {
    case Opcode::reduce:
    case Opcode::scan:
    case Opcode::sort:
    case Opcode::concat: return axis != op.axis;
    case Opcode::slice:
    case Opcode::pad:
      return kernel.known(kernel.offsets(op)[axis]) == 0 && kernel.type(op.operands[0]).shape[axis] == shape[axis];
    case Opcode::reshape:
      return std::ranges::none_of(ir::reshape_groups(kernel.type(op.operands[0]).shape, shape),
                                  [&](const ir::AxisGroup& group) {
                                    return group.is_regrouping() && group.to_begin <= axis && axis < group.to_end;
                                  });
    case Opcode::gather:
    case Opcode::scatter:
    case Opcode::atomic:  // a window must start at a scalar
      return axis < kernel.index_rank(op) || !kernel.is_tile(kernel.offsets(op).end()[axis - std::ssize(shape)]);
    case KW_ELEMENTWISE:
    case Opcode::iota:
    case Opcode::broadcast:
    case Opcode::transpose:
    case Opcode::matmul:
    case Opcode::load:
    case Opcode::store:
    case Opcode::copy:
    case Opcode::lookup:
    case Opcode::pack: return true;
    case Opcode::scaled_matmul:
    // These give no tile, or have blocks. The one above is made after every pass that cuts axes.
    case Opcode::extent:
    case Opcode::size:
    case Opcode::extreme:
    case Opcode::task_count:
    case Opcode::alloc:
    case Opcode::view:
    case Opcode::strided:
    case Opcode::pick:
    case Opcode::loop:
    case Opcode::parallel:
    case Opcode::branch:
    case Opcode::check:
    case Opcode::print: break;
  }
  return false;
}

std::optional<int> axis_in_result(const ir::Kernel& kernel, const ir::Op& op, size_t position, int axis) {
  const ir::Type& operand = kernel.type(op.operands[position]);
  const int rank = kernel.type(ir::Kernel::accessed(op)).rank();
  const bool is_k =
      op.code == Opcode::matmul && position < 2 && axis == operand.rank() - 1 - static_cast<int>(position);
  if (operand.shape[axis] == 1 || rank == 0 || is_k) return std::nullopt;
  const bool is_index = is_indexed(op.code) && (position > 0 || !is_write(op.code));
  const int result = op.code == Opcode::transpose || op.code == Opcode::reshape
                         ? ir::axis_after(kernel, op, axis)
                         : axis + (is_index ? kernel.index_rank(op) : rank) - operand.rank();
  return result >= 0 && is_positionwise(kernel, op, result) ? std::optional(result) : std::nullopt;
}

std::optional<int> axis_in_operand(const ir::Kernel& kernel, const ir::Op& op, size_t position, int axis) {
  for (int own = 0; own < kernel.type(op.operands[position]).rank(); ++own)
    if (axis_in_result(kernel, op, position, own) == axis) return own;
  return std::nullopt;
}

}  // namespace kw::analysis
