#include "analysis/naturals.h"

#include <utility>

namespace kw::analysis {

ValueSet natural_scalars(const ir::Kernel& kernel) {
  using enum ir::Opcode;
  // Everything is natural until it is shown not to be, so that a loop's counter can rest on itself.
  ValueSet naturals = defined_in(kernel.body);
  naturals.insert(kernel.sizes.begin(), kernel.sizes.end());
  const auto is_natural = [&](ir::Value value) { return kernel.known(value) >= 0 || naturals.contains(value); };
  bool changed = true;
  const auto require = [&](ir::Value value, bool holds) {
    const DType dtype = kernel.type(value).dtype;
    if (!holds || kernel.is_tile(value) || (dtype != i32 && dtype != i64)) changed |= naturals.erase(value) > 0;
  };
  const auto gives_a_natural = [&](const ir::Op& op) {
    const auto is = [&](auto... codes) { return ((op.code == codes) || ...); };
    if (is(add, mul, quot, div, min, cast)) return std::ranges::all_of(op.operands, is_natural);
    if (is(max)) return std::ranges::any_of(op.operands, is_natural);
    if (is(select)) return is_natural(op.operands[1]) && is_natural(op.operands[2]);
    return is(rem, mod) && is_natural(op.operands[is(rem) ? 0 : 1]);
  };
  while (std::exchange(changed, false))
    walk(kernel.body, [&](const ir::Op& op) {
      for (const Range& range : ranges_of(kernel, op)) require(range.index, is_natural(range.begin));
      for (size_t i = 0; i < op.results.size(); ++i) {
        bool holds = is_control(op.code) || gives_a_natural(op);
        for (const ir::Block& block : op.blocks) holds = holds && is_natural(block.yields[i]);
        if (op.code == loop) holds = holds && is_natural(op.operands[ir::kRangeOperands + i]);
        if (op.code == loop) require(op.blocks[0].arguments[1 + i], holds);
        require(op.results[i], holds);
      }
    });
  return naturals;
}

}  // namespace kw::analysis
