// Copies the accumulator of a loop over K once the loop ends. On a GPU it can then stay in the tensor cores' registers,
// however the epilogue reads the result.
//
//   %c = for ... { yield matmul ... }   ->   %accumulator = for ... { yield matmul ... }
//                                            %c = copy %accumulator
//
// It stands after the last `simplify`, and before the back end places tiles in memory.
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

bool is_accumulator(const Kernel& kernel, const Op& loop, size_t slot) {
  const Value next = loop.blocks[0].yields[slot];
  // Extents that the loop changes may be computed only after the place of the copy.
  return kernel[next].extents == kernel[loop.results[slot]].extents &&
         any_op(loop, [&](const Op& op) { return op.code == Opcode::matmul && op.result() == next; });
}

void copy_after_loops(Kernel& kernel, Block& block) {
  for (Op& op : std::exchange(block.ops, {})) {
    for (Block& inner : op.blocks) copy_after_loops(kernel, inner);
    std::vector<Op> copies;
    for (size_t i = 0; op.code == Opcode::loop && i < op.results.size(); ++i) {
      if (!is_accumulator(kernel, op, i)) continue;
      copy_of(kernel, {kernel, copies, op.location}, op.results[i]);
      // The copy takes over the result's name, so that no use need change.
      std::swap(op.results[i], copies.back().results[0]);
      copies.back().operands = {op.results[i]};
    }
    block.ops.push_back(std::move(op));
    std::ranges::move(copies, std::back_inserter(block.ops));
  }
}

}  // namespace

void copy_accumulators(Kernel& kernel) { copy_after_loops(kernel, kernel.body); }

}  // namespace kw::passes
