// Gives a loop with a matmul a second version, for when all the branches that give its operands go their first way.
//
//   for ... {                                             if %fits {
//     %a = if %fits { load ... } else { gather ... }  ->    for ... { matmul (load ...), ... }
//     matmul %a, ...                                      } else { the loop as it was }
//   }
//
// It stands after `raise_remainders`, which makes such branches, and before the passes that need to see the loads.
#include "passes/rewrite.h"

namespace kw::passes {

void unswitch_loops(Kernel& kernel) {
  bool changed = false;
  rewrite(kernel, kernel.body, [&](Op& loop, Builder before) {
    if (loop.code != Opcode::loop || !can_clone(loop) ||
        std::ranges::count(loop.blocks[0].ops, Opcode::matmul, &Op::code) == 0)
      return true;
    ValueSet varying = defined_in(loop.blocks[0]);
    const auto has_extents_outside = [&](Value result) {
      return std::ranges::none_of(kernel[result].extents,
                                  [&](Value extent) { return std::ranges::count(loop.results, extent) > 0; });
    };
    if (!std::ranges::all_of(loop.results, has_extents_outside)) return true;
    const Value yes = kernel.constant(boolean, Number::of_integer(1));
    Value all = yes;
    Op fast = loop;
    for (Op& op : fast.blocks[0].ops)
      if (op.code == Opcode::branch && !varying.contains(op.operands[0]) && !op.results.empty() &&
          contains(op.blocks[1], Opcode::gather))
        all = before.fold(Opcode::bit_and, {all, std::exchange(op.operands[0], yes)});
    if (all == yes) return true;
    Op branch{Opcode::branch, {all}, loop.location, loop.results};
    for (const Op* version : {&fast, &loop}) {
      Block& arm = branch.blocks.emplace_back();
      arm.yields = arm.ops.emplace_back(clone(kernel, *version)).results;
    }
    loop = std::move(branch);
    return changed = true;
  });
  if (changed) simplify(kernel);
}

}  // namespace kw::passes
