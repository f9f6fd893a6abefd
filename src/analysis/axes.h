// How the axes of an operation's operands go with those of the tile that it gives or writes.
#pragma once

#include "ir/ir.h"

namespace kw::analysis {

/// Whether each position along this axis of the result comes from the same position of the operands, and from no other.
bool is_positionwise(const ir::Kernel& kernel, const ir::Op& op, int axis);

/// The positionwise axis of the result that an axis of the operand at `position` becomes. There is none for an axis of
/// capacity 1, which broadcasts.
std::optional<int> axis_in_result(const ir::Kernel& kernel, const ir::Op& op, size_t position, int axis);

/// The other way. There is none where the operand is a scalar, or broadcasts.
std::optional<int> axis_in_operand(const ir::Kernel& kernel, const ir::Op& op, size_t position, int axis);

}  // namespace kw::analysis
