// Inserts copies until each tile that a loop starts from, or a block yields, is made just there for that one purpose.
// The back ends can then give a carried tile one buffer, and update it in place.
//
//   for ... carry %a = %x, %b = %x {   ->   for ... carry %a = copy %x, %b = copy %x {
//     yield %b, %a                            yield copy %b, copy %a
//   }                                       }
//
// It stands last before fusion and buffers are decided, since `simplify` would merge the copies again.
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

void isolate(Kernel& kernel, Block& block, const ValueMap<int>& uses, const Location& location) {
  ValueSet unclaimed;
  for (Op& op : std::exchange(block.ops, {})) {
    for (Block& inner : op.blocks) isolate(kernel, inner, uses, op.location);
    for (Value& operand : kernel.operands(op, Group::initial))
      if (kernel.is_tile(operand) && (uses.at(operand) > 1 || !unclaimed.contains(operand)))
        operand = copy_of(kernel, {kernel, block.ops, op.location}, operand);
    unclaimed.insert(op.results.begin(), op.results.end());
    block.ops.push_back(std::move(op));
  }
  for (Value& yielded : block.yields)
    if (kernel.is_tile(yielded) && unclaimed.erase(yielded) == 0)
      yielded = copy_of(kernel, {kernel, block.ops, location}, yielded);
}

}  // namespace

void isolate_carries(Kernel& kernel) {
  ValueMap<int> uses;
  walk(kernel.body, [&](const Op& op) {
    for (const Value operand : op.operands) ++uses[operand];
    for (const Block& block : op.blocks)
      for (const Value yielded : block.yields) ++uses[yielded];
  });
  isolate(kernel, kernel.body, uses, kernel.location);
}

}  // namespace kw::passes
