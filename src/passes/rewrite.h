// What the source files of the passes share.
#pragma once

#include <algorithm>
#include <utility>

#include "analysis/prover.h"
#include "analysis/queries.h"
#include "analysis/separable_axes.h"
#include "ir/builder.h"
#include "passes/passes.h"

namespace kw::passes {

using namespace analysis;
using namespace ir;
using ir::Kernel;  // not the public one

/// Calls `visit(op, out)` for each operation under `block`, after those that it holds. What `out` writes goes just
/// before the operation, which is dropped if `visit` gives false.
template <typename Visit>
void rewrite(Kernel& kernel, Block& block, const Visit& visit) {
  for (Op& op : std::exchange(block.ops, {})) {
    for (Block& inner : op.blocks) rewrite(kernel, inner, visit);
    if (visit(op, Builder(kernel, block.ops, op.location))) block.ops.push_back(std::move(op));
  }
}

/// Calls `visit(op, out)` for each parallel loop that is inside no other. These are the ones that threads share.
template <typename Visit>
void for_outermost_parallel(Kernel& kernel, Block& block, const Visit& visit) {
  for (Op& op : std::exchange(block.ops, {})) {
    if (op.code == Opcode::parallel) {
      visit(op, Builder(kernel, block.ops, op.location));
    } else {
      for (Block& inner : op.blocks) for_outermost_parallel(kernel, inner, visit);
    }
    block.ops.push_back(std::move(op));
  }
}

/// A `copy` or a `pack`, which has the type and the extents of its operand.
inline Value copy_of(const Kernel& kernel, Builder out, Value tile, Opcode code = Opcode::copy) {
  return out.tile({code, {tile}}, {}, kernel[tile].extents);
}

/// A parallel loop of one iteration.
Op run_once(Kernel& kernel, std::vector<Op> ops);

/// Has each check show the indices of the independent loops around it. With a `message`, only the checks that have it.
void name_programs(Block& block, std::string_view message = {}, const Values& indices = {});

/// A copy of an operation, with values and strided views of its own.
Op clone(Kernel& kernel, Op op);
/// Any other tensor is declared in one place only.
inline bool can_clone(const Op& op) {
  return !any_op(op, [](const Op& each) { return declares_tensor(each.code) && each.code != Opcode::strided; });
}

/// A tile with the same elements and other extents, which are no greater.
inline Value cropped(Builder& out, Value tile, const Values& extents) {
  if (out.kernel()[tile].extents == extents) return tile;
  return out.slice(tile, Shape(extents.size(), 0), out.kernel().type(tile).shape, extents);
}

/// The capacities and the extents to which some values broadcast.
std::pair<Shape, Values> broadcast_outline(Builder& out, const Values& values);

/// Whether each axis of capacity 1 is sure to have its element.
inline bool has_unit_axes_full(const Kernel& kernel, Value value) {
  const ValueInfo& info = kernel[value];
  return std::ranges::equal(info.type.shape, info.extents,
                            [&](int64_t capacity, Value extent) { return capacity > 1 || kernel.known(extent) == 1; });
}

/// Whether some gather, scatter or atomic has a tile of offsets or a mask.
inline bool has_indexed_access(const Kernel& kernel) {
  return std::ranges::any_of(
      kernel.body.ops, [](const Op& outer) { return any_op(outer, [](const Op& op) { return is_indexed(op.code); }); });
}

/// Copies of the operations that define values, for a pass that looks back while it moves them.
class Definitions {
 public:
  void add(const Op& op) {
    if (has_one_result(op.code)) ops_.insert_or_assign(op.result(), op);
  }
  /// Null for what a block or control flow defines, and for parameters and constants.
  const Op* operator[](Value value) const {
    const auto found = ops_.find(value);
    return found == ops_.end() ? nullptr : &found->second;
  }

 private:
  ValueMap<Op> ops_;
};

/// Has a block work on the one chunk of `axis` that begins at `start`. The rest is as for cut_axis.
void shrink_axis(ir::Kernel& kernel, ir::Op& owner, const analysis::SeparableAxis& axis, int64_t capacity,
                 ir::Value step, int64_t granule, ir::Value start);
/// Gives a parallel loop one more index, which runs over chunks of `axis`. Each chunk is `step` long, which may be
/// decided at run time but never exceeds `capacity`, and is a multiple of `granule`, a power of two, if the axis is.
void cut_axis(ir::Kernel& kernel, ir::Op& parallel, const analysis::SeparableAxis& axis, int64_t capacity,
              ir::Value step, int64_t granule);

/// Has a parallel loop's body work on a group of its axes in chunks, with serial loops. Sums along it are reordered.
void strip_mine(ir::Kernel& kernel, ir::Op& parallel, analysis::AxisGroups& groups, int group, int64_t chunk);
void sink_loads(Kernel& kernel, Block& block);
/// As cut_axis, with chunks of one length, but with no more of them than the extents may need. The loop is the
/// outermost parallel one whose first index is `index`.
void cut_into_tasks(Kernel& kernel, Value index, const SeparableAxis& axis, int64_t chunk);
/// Writes a scalar that is at least `value`, from values that are `at_hand`.
std::optional<Value> upper_bound(Builder& out, const ScalarFacts& facts, Value value,
                                 const std::function<bool(Value)>& at_hand);

}  // namespace kw::passes
