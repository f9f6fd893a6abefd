// Moves the checks that a loop's body starts with, and that no trip changes, in front of the loop. Those that depend on
// sizes alone so reach the host, and a loop of matmuls is left with nothing for the vector cores to do.
//
//   for %i in 0 to %m step 8 {             check "..." or (le %m, 0), (le %n, %size)
//     check "..." le %n, %size      ->     for %i in 0 to %m step 8 {
//
// It stands after `simplify`, which has moved the conditions out, and before `make_stages`.
#include "passes/rewrite.h"

namespace kw::passes {

void hoist_checks(Kernel& kernel) {
  rewrite(kernel, kernel.body, [&](Op& loop, Builder out) {
    if ((loop.code != Opcode::loop && loop.code != Opcode::parallel) || loop.is_while) return true;
    const ValueSet varying = defined_in(loop.blocks[0]);
    Value is_idle = kernel.constant(boolean, Number());
    for (const Range& range : ranges_of(kernel, loop))
      is_idle = out.fold(Opcode::bit_or, {is_idle, out.fold(Opcode::le, {range.end, range.begin})});
    // One that stays would otherwise be overtaken, and the error of the first trip could change.
    bool is_first = true;
    std::erase_if(loop.blocks[0].ops, [&](const Op& op) {
      const bool moves = is_first && op.code == Opcode::check &&
                         std::ranges::none_of(op.operands, [&](Value operand) { return varying.contains(operand); });
      is_first = is_first && (moves || !any_op(op, [](const Op& each) { return each.code == Opcode::check; }));
      if (moves)
        out.at(op.location)
            .check(out.fold(Opcode::bit_or, {is_idle, op.operands[0]}), op.message,
                   {op.operands.begin() + 1, op.operands.end()});
      return moves;
    });
    return true;
  });
  simplify(kernel);
}

}  // namespace kw::passes
