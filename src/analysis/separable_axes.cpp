#include "analysis/separable_axes.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "analysis/queries.h"
#include "ir/typing.h"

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
  /// An axis of capacity 1 broadcasts, and so is tied to nothing.
  void tie(Axis a, Axis b) {
    if (capacity(a) > 1 && capacity(b) > 1) unite(a, b);
  }

  /// Ties the axes of `from` to the last axes of `to`, leaving out the last `skipped` of both.
  void tie_aligned(Value from, Value to, int skipped = 0) {
    for (int axis = 0; axis < rank(from) - skipped; ++axis) tie({from, axis}, {to, axis + rank(to) - rank(from)});
  }

  void forbid_outsiders(const Values& values) {
    for (const Value value : values)
      for (int axis = 0; axis < rank(value) && !inside_.contains(value); ++axis) forbid({value, axis});
  }

  void relate_control(const Op& op) {
    for (const Block& block : op.blocks) forbid_outsiders(block.yields);
    for (size_t i = 0; i < op.results.size(); ++i) {
      for (const Block& block : op.blocks) tie_aligned(block.yields[i], op.results[i]);
      if (op.code != Opcode::loop) continue;
      tie_aligned(op.operands[kRangeOperands + i], op.results[i]);
      tie_aligned(op.blocks[0].arguments[1 + i], op.results[i]);
    }
  }

  void relate_reshape(Value from, Value to) {
    for (const AxisGroup& group : reshape_groups(kernel_.type(from).shape, kernel_.type(to).shape)) {
      if (group.is_regrouping()) {
        for (int axis = group.from_begin; axis < group.from_end; ++axis) forbid({from, axis});
        for (int axis = group.to_begin; axis < group.to_end; ++axis) forbid({to, axis});
      } else if (group.from_begin < group.from_end && group.to_begin < group.to_end) {
        tie({from, group.from_begin}, {to, group.to_begin});
      }
    }
  }

  void relate_slice(const Op& op) {
    tie_aligned(op.operands[0], op.result());
    for (int axis = 0; axis < rank(op.result()); ++axis) {
      const Axis from{op.operands[0], axis};
      const Axis to{op.result(), axis};
      if (kernel_.known(kernel_.offsets(op)[axis]) == 0 && capacity(from) == capacity(to)) continue;
      forbid(from);
      forbid(to);
    }
  }

  /// A window can be cut where it starts at a scalar.
  void relate_indexed(const Op& op) {
    const Value tile = Kernel::accessed(op);
    const int leading = kernel_.index_rank(op);
    const std::span<const Value> offsets = kernel_.offsets(op);
    for (const Value index : kernel_.index_operands(op))
      for (int axis = 0; axis < rank(index); ++axis) tie({index, axis}, {tile, axis + leading - rank(index)});
    for (int axis = leading; axis < rank(tile); ++axis)
      if (kernel_.is_tile(offsets.end()[axis - rank(tile)])) forbid({tile, axis});
  }

  void relate_matmul(Value a, Value b, Value result) {
    tie_aligned(a, result, 1);
    tie_aligned(b, result, 2);
    tie({b, rank(b) - 1}, {result, rank(result) - 1});
    forbid({a, rank(a) - 1});
    forbid({b, rank(b) - 2});
  }

  void relate(const Op& op) {
    forbid_outsiders(op.operands);
    switch (op.code) {
      case Opcode::loop:
      case Opcode::parallel:
      case Opcode::branch: return relate_control(op);
      case Opcode::gather:
      case Opcode::atomic:
      case Opcode::scatter: return relate_indexed(op);
      case Opcode::reshape: return relate_reshape(op.operands[0], op.result());
      case Opcode::slice: return relate_slice(op);
      case Opcode::matmul:
        for (const Value addend : kernel_.operands(op, Group::addend)) tie_aligned(addend, op.result());
        return relate_matmul(op.operands[0], op.operands[1], op.result());
      case Opcode::transpose:
        for (int axis = 0; axis < rank(op.result()); ++axis) tie({op.operands[0], op.order[axis]}, {op.result(), axis});
        return;
      case Opcode::reduce:
      case Opcode::scan:
      case Opcode::sort: forbid({op.operands[0], op.axis}); [[fallthrough]];
      case Opcode::concat: forbid({op.result(), op.axis}); [[fallthrough]];
      case KW_ELEMENTWISE:
      case Opcode::broadcast:
      case Opcode::copy:
      case Opcode::pack:
        for (const Value operand : op.operands) tie_aligned(operand, op.result());
        return;
      // These have no two tiles to relate.
      case Opcode::iota:
      case Opcode::load:
      case Opcode::store:
      case Opcode::extent:
      case Opcode::size:
      case Opcode::alloc:
      case Opcode::view:
      case Opcode::pick:
      case Opcode::check:
      case Opcode::print:
      case Opcode::task_count: return;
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
