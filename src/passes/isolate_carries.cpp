#include <utility>

#include "analysis/queries.h"
#include "ir/writer.h"
#include "passes/passes.h"

namespace kw::passes {
namespace {

using namespace analysis;
using namespace ir;
using ir::Kernel;  // not the public one

Value copy_of(Kernel& kernel, Value tile, Writer out) {
  const Value copy = out.value({Opcode::copy, {tile}});
  kernel[copy].extents = kernel[tile].extents;
  return copy;
}

void isolate(Kernel& kernel, Block& block, const ValueMap<int>& uses, const Location& location) {
  ValueSet unclaimed;
  for (Op& op : std::exchange(block.ops, {})) {
    for (Block& inner : op.blocks) isolate(kernel, inner, uses, op.location);
    for (Value& operand : op.operands)
      if (op.code == Opcode::loop && kernel.is_tile(operand) && (uses.at(operand) > 1 || !unclaimed.contains(operand)))
        operand = copy_of(kernel, operand, {kernel, block.ops, op.location});
    unclaimed.insert(op.results.begin(), op.results.end());
    block.ops.push_back(std::move(op));
  }
  for (Value& yielded : block.yields)
    if (kernel.is_tile(yielded) && unclaimed.erase(yielded) == 0)
      yielded = copy_of(kernel, yielded, {kernel, block.ops, location});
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
