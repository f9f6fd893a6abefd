// Windows are written one after another, so that repeated offsets mean what they do in the interpreter.
#include "backend/cpu/loops.h"
#include "backend/cpu/maps.h"
#include "backend/cpu/nests.h"

namespace kw::cpu {

void emit_scatter(Context& context, const ir::Op& op) {
  const ir::Value tile = op.operands[0];
  const Regs extents = context.extents(tile);
  const int leading = context.kernel.index_rank(op);
  const int axis = contiguous_axis(context.kernel, op);
  Reg has_elements = context.code.truth(true);
  for (const Reg& extent : extents) has_elements = has_elements & (extent > 0);

  const auto write = [&](const View& window, const Position& from) {
    Position to = from;
    to.index.erase(to.index.begin(), to.index.begin() + leading);
    if (to.axis >= 0) to.axis -= leading;
    Reg value = read(context, tile, from);
    if (op.combiner != ir::Opcode::store)
      value = emit_map(context.code, op.combiner, window.dtype, context.load(window, to), value);
    context.store(window, to, value);
  };
  const auto write_run = [&](const Regs& index) {
    const View window = context.tensors[op.tensor].window(context.code, read_offsets(context, op, {index}),
                                                          context.kernel.window_rank(op));
    if (axis == ir::kAnyAxis) return write(window, {index});
    const Stepping stepping{extents[axis], context.shape(tile)[axis], context.lanes(),
                            unroll_for(context.schedule(tile).reading_cost())};
    for_each_wide_vector(context.code, stepping,
                         [&](const Span& span, int lanes) { write(window, along(index, axis, lanes, span)); });
  };
  context.code.when(has_elements, [&] { for_each_outer(context.code, extents, {axis}, write_run); });
}

}  // namespace kw::cpu
