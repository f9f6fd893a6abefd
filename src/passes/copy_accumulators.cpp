#include <algorithm>
#include <utility>

#include "passes/passes.h"

namespace kw::passes {
namespace {

using namespace ir;
using ir::Kernel;  // not the public one

bool is_product(const Block& block, Value value) {
  return std::ranges::any_of(block.ops,
                             [&](const Op& op) { return op.code == Opcode::matmul && op.result() == value; });
}

void release(Kernel& kernel, Block& block) {
  for (Op& op : std::exchange(block.ops, {})) {
    for (Block& inner : op.blocks) release(kernel, inner);
    std::vector<Op> copies;
    for (size_t i = 0; op.code == Opcode::loop && i < op.results.size(); ++i) {
      if (!is_product(op.blocks[0], op.blocks[0].yields[i])) continue;
      const ValueInfo info = kernel[op.results[i]];
      const Value sums = kernel.add_value(info.type);
      kernel[sums].extents = info.extents;
      copies.push_back({Opcode::copy, {sums}, op.location, {std::exchange(op.results[i], sums)}});
    }
    block.ops.push_back(std::move(op));
    std::ranges::move(copies, std::back_inserter(block.ops));
  }
}

}  // namespace

void copy_accumulators(Kernel& kernel) { release(kernel, kernel.body); }

}  // namespace kw::passes
