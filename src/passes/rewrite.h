// What the source files of the passes share.
#pragma once

#include <algorithm>
#include <utility>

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

/// Gives a parallel loop one more index, which runs over chunks of `axis`. Each chunk is `step` long, which may be
/// decided at run time but never exceeds `capacity`, and is a multiple of `granule`, a power of two, if the axis is.
void cut_axis(ir::Kernel& kernel, ir::Op& parallel, const analysis::SeparableAxis& axis, int64_t capacity,
              ir::Value step, int64_t granule);

}  // namespace kw::passes
