// Finds the values that a loop only accumulates, so that its iterations could be grouped in another way.
#pragma once

#include "ir/ir.h"

namespace kw::analysis {

/// The sums of an online softmax are of exp(score - m), where m is the largest score so far. So they decay as m grows.
struct Decay {
  size_t maximum;          ///< The place of m among the carried values.
  ir::Opcode exponential;  ///< `exp` or `exp2`.
  Shape shape;             ///< In which m broadcasts to the sum.
  double rate = 1;         ///< A positive constant by which the difference is multiplied, such as log2(e).

  bool operator==(const Decay&) const = default;
};

struct Total {
  ir::Opcode combiner;
  size_t position = 0;  ///< Of the total so far, among the combiner's operands. It can decide the sign of a zero.
  std::optional<Decay> decay{};
  /// Of such an m: whether the loop would subtract it from a score even while both are minus infinity.
  bool needs_floor = false;

  bool operator==(const Total&) const = default;
};

/// One for each value that a lowered loop carries, or nothing unless all are totals that it never looks at, or together
/// an online softmax. A float sum counts only if its terms come from sums or matmuls, whose last bits already depend on
/// the back end. `around` is the block that the loop stands in, or one outside that.
std::optional<std::vector<Total>> totals_of(const ir::Kernel& kernel, const ir::Block& around, const ir::Op& loop);
/// The second kind alone.
std::optional<std::vector<Total>> online_softmax_of(const ir::Kernel& kernel, const ir::Block& around,
                                                    const ir::Op& loop);

}  // namespace kw::analysis
