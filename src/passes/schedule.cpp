#include "passes/schedule.h"

#include <algorithm>

#include "ir/typing.h"

namespace kw::passes {

using namespace ir;
using ir::Kernel;  // not the public one

int innermost_axis(const Shape& shape) {
  int axis = static_cast<int>(shape.size()) - 1;
  while (axis > 0 && shape[axis] == 1) --axis;
  return axis;
}

bool regroups(const Kernel& kernel, const Op& op) {
  return op.code == Opcode::reshape &&
         std::ranges::any_of(reshape_groups(kernel.type(op.operands[0]).shape, kernel.type(op.result()).shape),
                             &AxisGroup::is_regrouping);
}

bool reads_in_place(const Kernel& kernel, const Op& op, Value operand) {
  if (op.code == Opcode::store) return true;
  return (is_map(op.code) || op.code == Opcode::copy) && kernel.type(operand).shape == kernel.type(op.result()).shape;
}

int contiguous_axis(const Kernel& kernel, const Op& op) {
  const TensorInfo& tensor = kernel.tensors[op.tensor];
  const Type& type = kernel.type(op.code == Opcode::load ? op.result() : op.operands[0]);
  const int axis = tensor.unit_axis - (tensor.rank - type.rank());
  return axis >= 0 && type.shape[axis] > 1 ? axis : kAnyAxis;
}

PackedLayout packed_layout(const MatmulPlan& plan, int operand, int64_t depth_words) {
  return operand == plan.vector_operand ? plan.blocking.column_layout(depth_words)
                                        : plan.blocking.row_layout(depth_words, plan.rows_along_depth);
}

}  // namespace kw::passes
