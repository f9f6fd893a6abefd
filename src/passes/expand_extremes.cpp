// Computes the least and the greatest of those offsets that are not affine, for the checks of gathers and scatters.
//
//   %low = extreme min %at, %mask     ->    %low = reshape (reduce min (select %mask, %at, int32(2147483647)) axis 0)
//
// It stands after the passes that raise accesses, which find most extremes from a tile's corners instead.
#include "ir/evaluate.h"
#include "passes/rewrite.h"

namespace kw::passes {

void expand_extremes(Kernel& kernel) {
  ValueMap<Value> replacements;
  rewrite(kernel, kernel.body, [&](const Op& op, Builder out) {
    if (op.code != Opcode::extreme) return true;
    Value offsets = op.operands[0];
    if (const std::optional<Value> mask = kernel.operand(op, Group::mask)) {
      const DType dtype = kernel.type(offsets).dtype;
      const Op select{Opcode::select, {*mask, offsets, kernel.constant(dtype, identity(op.combiner, dtype))}};
      offsets = out.tile(select, {}, broadcast_outline(out, op.operands).second);
    }
    replacements[op.result()] = out.cast(out.reduce_all(op.combiner, offsets), i64);
    return false;
  });
  replace_uses(kernel, replacements);
  if (!replacements.empty()) simplify(kernel);
}

}  // namespace kw::passes
