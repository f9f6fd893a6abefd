// Gives a parallel loop a second version, for launches in which its loops over K make one trip. That version has no
// accumulator in memory to zero and read back, and the epilogue fuses into the matmul. One kernel still serves every K.
//
//   parallel ... {                                    if 0 < %k <= 512 {
//     %c = for %p in 0 to %k step 512                   parallel ... {
//          carry %sum = zeros {               ->          %c = matmul %a, %b
//       yield matmul %a, %b, %sum                         store %c ...
//     }                                                 }
//     store %c ...                                    } else { the loop as it was }
//   }
//
// It stands after the passes that make parallel loops, and before `split`, which sizes each version by its own work.
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

/// Gives whether it made a second version.
bool version(Kernel& kernel, Op& parallel, Builder before, const MatmulFilter& blocks_k_itself) {
  const ValueSet varying = defined_in(parallel.blocks[0]);
  const auto is_loop_over_k = [&](const Op& loop) {
    if (loop.code != Opcode::loop || loop.is_while || kernel.known(loop.operands[0]) != 0) return false;
    if (varying.contains(loop.operands[1]) || !kernel.known(loop.operands[2])) return false;
    const Block& body = loop.blocks[0];
    return std::ranges::any_of(body.ops, [&](const Op& op) {
      return op.code == Opcode::matmul && op.operands.size() == 3 &&
             std::ranges::count(body.arguments, op.operands[2]) > 0 &&
             blocks_k_itself(kernel.type(op.operands[0]).dtype, kernel.type(op.result()).shape);
    });
  };
  if (!can_clone(parallel) || !any_op(parallel, is_loop_over_k)) return false;

  Op once = parallel;
  Value is_single = kernel.constant(boolean, Number::of_integer(1));
  walk(once.blocks[0], [&](Op& loop) {
    if (!is_loop_over_k(loop)) return;
    // With an end of 1, `simplify` sees the single trip.
    const Value end = std::exchange(loop.operands[1], kernel.constant(1));
    is_single = before.map(Opcode::bit_and, {is_single, before.map(Opcode::lt, {kernel.constant(0), end})});
    is_single = before.map(Opcode::bit_and, {is_single, before.map(Opcode::le, {end, loop.operands[2]})});
  });
  Op branch{Opcode::branch, {is_single}, parallel.location, {}, {{}, {}}};
  branch.blocks[0].ops.push_back(clone(kernel, std::move(once)));
  branch.blocks[1].ops.push_back(std::move(parallel));
  parallel = std::move(branch);
  return true;
}

}  // namespace

void version_single_trip_loops(Kernel& kernel, const MatmulFilter& blocks_k_itself) {
  bool changed = false;
  for_outermost_parallel(kernel, kernel.body, [&](Op& op, Builder before) {
    changed = version(kernel, op, before, blocks_k_itself) || changed;
  });
  if (changed) simplify(kernel);
}

}  // namespace kw::passes
