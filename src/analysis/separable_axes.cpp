#include "analysis/separable_axes.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "analysis/queries.h"

namespace kw::analysis {
namespace {

using namespace ir;
using ir::Kernel;  // not the public one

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
  const AxisGroups groups(kernel, block);
  for (int position = 0; position < kernel.type(*stored).rank(); ++position)
    if (const std::optional<int> group = groups.of(*stored, position); group && !groups[*group].is_combined)
      if (SeparableAxis axis = groups.axis(*group); chunks_are_disjoint(kernel, block, axis))
        axes.push_back(std::move(axis));
  return axes;
}

}  // namespace kw::analysis
