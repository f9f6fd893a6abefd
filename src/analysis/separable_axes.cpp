#include "analysis/separable_axes.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "analysis/axes.h"
#include "analysis/queries.h"

namespace kw::analysis {
namespace {

using namespace ir;
using ir::Kernel;  // not the public one

using Axis = std::pair<Value, int>;

/// Groups the axes that must be cut alike. Those that cannot be cut all join one group.
class AxisGroups {
 public:
  AxisGroups(const Kernel& kernel, const Block& block) : kernel_(kernel), inside_(defined_in(block)) {
    walk(block, [&](const Op& op) { relate(op); });
    for (const Value value : inside_)
      for (int a = 0; a < rank(value); ++a)
        for (int b = 0; b < a; ++b)
          if (find({value, a}) == find({value, b})) forbid({value, a});
  }

  std::optional<SeparableAxis> group_of(Axis axis) {
    if (capacity(axis) == 1 || find(axis) == find(kForbidden)) return std::nullopt;
    SeparableAxis group{capacity(axis), {}};
    for (const Value value : inside_)
      for (int position = 0; position < rank(value); ++position)
        if (find({value, position}) == find(axis)) group.position[value] = position;
    return group;
  }

 private:
  static constexpr Axis kForbidden{Value{}, -1};

  int rank(Value value) const { return kernel_.type(value).rank(); }
  int64_t capacity(Axis axis) const { return kernel_.type(axis.first).shape[axis.second]; }

  Axis find(Axis axis) {
    Axis root = axis;
    while (parents_.contains(root)) root = parents_[root];
    while (axis != root) axis = std::exchange(parents_[axis], root);
    return root;
  }

  void unite(Axis a, Axis b) {
    if (const Axis from = find(a), to = find(b); from != to) parents_[from] = to;
  }
  void forbid(Axis axis) { unite(axis, kForbidden); }
  void tie(Value a, Value b) {
    for (int axis = 0; axis < rank(a); ++axis) unite({a, axis}, {b, axis});
  }

  void forbid_outsiders(const Values& values) {
    for (const Value value : values)
      for (int axis = 0; axis < rank(value) && !inside_.contains(value); ++axis) forbid({value, axis});
  }

  void relate_control(const Op& op) {
    for (const Block& block : op.blocks) forbid_outsiders(block.yields);
    for (size_t i = 0; i < op.results.size(); ++i) {
      for (const Block& block : op.blocks) tie(block.yields[i], op.results[i]);
      if (op.code != Opcode::loop) continue;
      tie(op.operands[kRangeOperands + i], op.results[i]);
      tie(op.blocks[0].arguments[1 + i], op.results[i]);
    }
  }

  void relate(const Op& op) {
    forbid_outsiders(op.operands);
    if (is_control(op.code)) return relate_control(op);
    if (!is_write(op.code) && !has_one_result(op.code)) return;
    const Value tile = Kernel::accessed(op);
    for (int axis = 0; axis < rank(tile); ++axis)
      if (capacity({tile, axis}) > 1 && !is_positionwise(kernel_, op, axis)) forbid({tile, axis});
    for (size_t i = 0; i < op.operands.size(); ++i)
      for (int axis = 0; axis < rank(op.operands[i]); ++axis) {
        const std::optional<int> same = axis_in_result(kernel_, op, i, axis);
        unite({op.operands[i], axis}, same ? Axis{tile, *same} : kForbidden);
      }
  }

  const Kernel& kernel_;
  ValueSet inside_;
  std::map<Axis, Axis> parents_;
};

/// Values that can change from one trip of an inner loop to the next.
ValueSet defined_in_loops(const Block& block) {
  ValueSet values;
  walk(block, [&](const Op& op) {
    if (op.code == Opcode::loop || op.code == Opcode::parallel) values.merge(defined_in(op.blocks[0]));
  });
  return values;
}

/// Whether each chunk keeps to its own slab of every tensor that the block writes. A tensor that the block allocates is
/// each chunk's own, so that may also lack the axis altogether.
bool chunks_are_disjoint(const Kernel& kernel, const Block& block, const SeparableAxis& axis) {
  using Slab = std::tuple<int, int, Value>;  // the tensor, its axis, the offset
  const std::set<int> written = memories_written(kernel, block);
  const ValueSet varying = defined_in_loops(block);
  const auto varies = [&](Value value) { return varying.contains(value); };
  std::set<int> allocated;
  std::set<int> changing_shape;
  std::map<int, std::optional<Slab>> slabs;  // by memory
  bool disjoint = true;
  walk(block, [&](const Op& op) {
    if (op.code == Opcode::alloc) allocated.insert(kernel.tensors[op.tensor].memory);
    if (declares_tensor(op.code) && op.code != Opcode::alloc && std::ranges::any_of(op.operands, varies))
      changing_shape.insert(op.tensor);
    if (!disjoint || !is_access(op.code) || !written.contains(kernel.tensors[op.tensor].memory)) return;
    const TensorInfo& tensor = kernel.tensors[op.tensor];
    const auto position = axis.position.find(Kernel::accessed(op));
    std::optional<Slab> slab;
    if (position == axis.position.end()) {
      disjoint = allocated.contains(tensor.memory);
    } else if (position->second < kernel.index_rank(op)) {
      disjoint = false;
    } else {
      const int tensor_axis = position->second + tensor.rank - kernel.type(position->first).rank();
      const Value offset = kernel.offsets(op)[tensor_axis];
      slab = Slab{op.tensor, tensor_axis, offset};
      disjoint = !varies(offset) && !changing_shape.contains(op.tensor);
    }
    disjoint = disjoint && slabs.try_emplace(tensor.memory, slab).first->second == slab;
  });
  return disjoint;
}

}  // namespace

std::vector<SeparableAxis> separable_axes(const Kernel& kernel, const Block& block) {
  std::optional<Value> stored;
  std::set<int> allocated;
  walk(block, [&](const Op& op) {
    if (op.code == Opcode::alloc) allocated.insert(op.tensor);
    if (is_write(op.code) && !stored && !allocated.contains(kernel.root(op.tensor))) stored = op.operands[0];
  });
  std::vector<SeparableAxis> axes;
  // An atomic may order all that comes before it, in every chunk.
  if (!stored || contains(block, Opcode::print) || contains(block, Opcode::atomic)) return axes;
  AxisGroups groups(kernel, block);
  for (int position = 0; position < kernel.type(*stored).rank(); ++position)
    if (auto axis = groups.group_of({*stored, position}); axis && chunks_are_disjoint(kernel, block, *axis))
      axes.push_back(std::move(*axis));
  return axes;
}

}  // namespace kw::analysis
