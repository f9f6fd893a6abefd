// Proves inequalities between the scalars of two iterations of a loop. It takes integers as unbounded: an offset that
// wraps has been far outside any tensor on its way.
#pragma once

#include "analysis/intervals.h"
#include "analysis/polynomial.h"
#include "analysis/queries.h"

namespace kw::analysis {

/// How each scalar of a lowered kernel comes about. It outlasts changes to the kernel's operations.
class ScalarFacts {
 public:
  explicit ScalarFacts(const ir::Kernel& kernel);

  struct Definition {
    ir::Opcode code;  ///< `loop` for the index of either kind of loop, with its begin, end and step.
    ir::Values operands;
  };
  /// Null if nothing is known.
  const Definition* definition(ir::Value value) const;
  /// Greater than that of any value it depends on.
  int position(ir::Value value) const;
  Interval interval(ir::Value value) const { return intervals_.of(value); }

 private:
  void define(ir::Value value) { positions_.emplace(value, static_cast<int>(positions_.size()) + 1); }
  void learn(const ir::Kernel& kernel, const ir::Block& block);

  Intervals intervals_;
  ir::ValueMap<Definition> definitions_;
  ir::ValueMap<int> positions_;
};

class Prover {
 public:
  Prover(const ir::Kernel& kernel, const ScalarFacts& facts, const ir::Op& loop);
  /// For questions about one iteration alone.
  Prover(const ir::Kernel& kernel, const ScalarFacts& facts) : kernel_(kernel), facts_(facts) {}

  bool varies(ir::Value value) const { return varying_.contains(value); }
  Polynomial expand(ir::Value value, Iteration iteration);
  /// True only if it is so. Each call gives up after a fixed effort.
  bool never_negative(const Polynomial& polynomial);

 private:
  Polynomial expand_within(ir::Value value, Iteration iteration, int steps);
  bool prove(const Polynomial& polynomial);
  bool holds_term_by_term(const Polynomial& polynomial) const;
  bool prove_by_bounding(Atom atom, const Polynomial& factor, const Polynomial& rest, bool from_below);
  Polynomial index_bound(Atom index, const ir::Values& range, bool from_below);

  const ir::Kernel& kernel_;
  const ScalarFacts& facts_;
  ir::Value index_{};
  ValueSet varying_;
  std::map<Atom, Polynomial> expanded_;
  int effort_left_ = 0;
};

}  // namespace kw::analysis
