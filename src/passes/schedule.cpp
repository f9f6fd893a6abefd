#include "passes/schedule.h"

#include <algorithm>
#include <functional>
#include <utility>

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

bool merges_long_runs(const Kernel& kernel, const Op& op) {
  constexpr int64_t kWidestVector = 64;
  const Shape& from = kernel.type(op.operands[0]).shape;
  const std::vector<AxisGroup> groups = reshape_groups(from, kernel.type(op.result()).shape);
  return from.back() % kWidestVector == 0 && groups.back().to_end - groups.back().to_begin == 1 &&
         std::none_of(groups.begin(), groups.end() - 1, std::mem_fn(&AxisGroup::is_regrouping));
}

bool is_in_memory(const Kernel& kernel, const Schedule& schedule, Value tile, int axis) {
  const Op* op = schedule.fused(tile);
  if (op == nullptr) return schedule.tiles.at(tile).lane_axis == axis && !schedule.packed_for.contains(tile);
  if (op->code == Opcode::transpose) return is_in_memory(kernel, schedule, op->operands[0], op->order[axis]);
  return is_access(op->code) && contiguous_axis(kernel, *op) == axis && kernel.tensors[op->tensor].block == 0 &&
         kernel.tensors[op->tensor].role != Role::item;
}

bool reads_in_place(const Kernel& kernel, const Op& op, Value operand) {
  if (op.code == Opcode::store) return true;
  if (op.code == Opcode::matmul) return operand != op.operands[0] && operand != op.operands[1];
  return (is_map(op.code) || op.code == Opcode::copy) && kernel.type(operand).shape == kernel.type(op.result()).shape;
}

int contiguous_axis(const Kernel& kernel, const Op& op) {
  const TensorInfo& tensor = kernel.tensors[op.tensor];
  const Type& type = kernel.type(Kernel::accessed(op));
  const int axis = tensor.unit_axis - (tensor.rank - type.rank());
  return tensor.unit_axis >= 0 && axis >= kernel.index_rank(op) && type.shape[axis] > 1 ? axis : kAnyAxis;
}

Shape strides_along(const Shape& shape, int axis, int64_t pitch) {
  Shape strides(shape.size(), 1);
  for (auto other = static_cast<int>(shape.size()); other-- > 0;)
    if (other != axis) strides[other] = std::exchange(pitch, pitch * shape[other]);
  return strides;
}

int axis_after(const Kernel& kernel, const Op& op, int axis) {
  if (op.code == Opcode::transpose) return static_cast<int>(std::ranges::find(op.order, axis) - op.order.begin());
  if (op.code != Opcode::reshape) return axis;
  for (const AxisGroup& group : reshape_groups(kernel.type(op.operands[0]).shape, kernel.type(op.result()).shape))
    if (group.from_begin == axis && group.from_end > axis && group.to_begin < group.to_end) return group.to_begin;
  return kAnyAxis;
}

bool is_root(const Kernel& kernel, const Schedule& schedule, const Op& op) {
  if (is_control(op.code)) return false;
  return op.results.empty() || !kernel.is_tile(op.result()) || schedule.tiles.at(op.result()).stored;
}

std::set<std::pair<Value, bool>> tiles_read(const Kernel& kernel, const Schedule& schedule, const Op& root) {
  std::set<std::pair<Value, bool>> read;
  for (std::vector<std::pair<const Op*, bool>> waiting{{&root, true}}; !waiting.empty();) {
    const auto [op, in_place] = waiting.back();
    waiting.pop_back();
    for (const Value operand : op->operands) {
      if (!kernel.is_tile(operand)) continue;
      const bool still_in_place = in_place && reads_in_place(kernel, *op, operand);
      const Op* producer = schedule.fused(operand);
      if (read.emplace(operand, still_in_place).second && producer != nullptr)
        waiting.emplace_back(producer, still_in_place);
    }
  }
  return read;
}

const Op* matmul_of(const Kernel& kernel, const Schedule& schedule, const Op& root) {
  const auto in_place = [&](const Op& op, Value operand) { return reads_in_place(kernel, op, operand); };
  const std::vector<const Op*> nest = nest_of(schedule, root, in_place);
  const auto found = std::ranges::find(nest, Opcode::matmul, &Op::code);
  return found == nest.end() ? nullptr : *found;
}

std::vector<const Op*> nest_of(const Schedule& schedule, const Op& root,
                               const std::function<bool(const Op&, Value)>& follows) {
  std::vector<const Op*> nest{&root};
  for (size_t next = 0; next < nest.size(); ++next) {
    const Op& op = *nest[next];
    for (const Value operand : op.operands) {
      if (!schedule.tiles.contains(operand) || (follows && !follows(op, operand))) continue;
      const Op* inner = schedule.fused(operand);
      if (inner != nullptr && std::ranges::count(nest, inner) == 0) nest.push_back(inner);
    }
  }
  return nest;
}

const Op* fused_load(const Schedule& schedule, Value tile) {
  const Op* op = schedule.tiles.contains(tile) ? schedule.fused(tile) : nullptr;
  if (op == nullptr || is_access(op->code)) return op;
  for (const Value operand : op->operands)
    if (const Op* load = fused_load(schedule, operand)) return load;
  return nullptr;
}

Shape seams(const Kernel& kernel, const Schedule& schedule, Value tile, int axis) {
  const Op* op = schedule.fused(tile);
  if (op == nullptr || op->code == Opcode::matmul) return {};
  if (op->code == Opcode::transpose) return seams(kernel, schedule, op->operands[0], op->order[axis]);
  Shape found;
  for (const Value operand : op->operands) {
    if (op->code == Opcode::concat && op->axis == axis) {
      const std::optional<int64_t> extent = kernel.known(kernel[operand].extents[axis]);
      if (!extent) break;
      found.push_back((found.empty() ? 0 : found.back()) + *extent);
    } else if (found.empty() && reads_in_place(kernel, *op, operand)) {
      found = seams(kernel, schedule, operand, axis);
    }
  }
  return found;
}

PackedLayout packed_layout(const MatmulPlan& plan, int operand, int64_t depth_words) {
  return plan.blocking.packed_layout(operand, depth_words);
}

Schedule make_schedule(const ir::Kernel& lowered, const TargetInfo& target, const Tunables& tunables) {
  Schedule schedule(lowered);
  fuse(lowered, schedule);
  choose_layouts(lowered, target, tunables, schedule);
  share_buffers(lowered, schedule);
  plan_buffers(lowered, target, schedule);
  return schedule;
}

}  // namespace kw::passes
