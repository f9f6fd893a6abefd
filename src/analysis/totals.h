// Finds the values that a loop only accumulates, so that its iterations could be grouped in another way.
#pragma once

#include "ir/ir.h"

namespace kw::analysis {

struct Total {
  ir::Opcode combiner;
  size_t position;  ///< Of the total so far, among the combiner's operands. It can decide the sign of a zero.

  bool operator==(const Total&) const = default;
};

/// One for each value that a lowered loop carries, or nothing unless all are totals that it never looks at. A float sum
/// counts only if its terms come from sums or matmuls, whose last bits already depend on the back end.
std::optional<std::vector<Total>> totals_of(const ir::Kernel& kernel, const ir::Op& loop);

}  // namespace kw::analysis
