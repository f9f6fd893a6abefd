#pragma once

#include "analysis/intervals.h"

namespace kw::passes {

/// Rewrites of single pure operations of a lowered kernel. None changes a bit of any result.
class Folder {
 public:
  Folder(ir::Kernel& kernel, const analysis::Intervals& intervals) : kernel_(kernel), intervals_(intervals) {}

  /// An existing value or a constant that equals the result of `op`. Failing that, `op` may be made simpler in place.
  std::optional<ir::Value> fold(ir::Op& op);
  /// Notes an operation that stays, so that its users can look through it.
  void remember(const ir::Op& op);

 private:
  /// The operation that made the first operand, if it has this code.
  const ir::Op* producer(const ir::Op& op, ir::Opcode code) const;
  /// Of floats, +0, which is where a matmul without an addend starts.
  bool is_zeros(ir::Value tile) const;
  /// As a prefix is, once `narrow_tiles` has cut its tile to it.
  bool is_true_throughout(ir::Value mask) const;
  bool undoes_a_widening(const ir::Op& cast, Rounding rounding) const;
  bool keeps_the_value(const ir::Op& cast) const;
  bool starts_at_zero(const ir::Op& slice) const;
  void look_through_operand(ir::Op& op) const;
  bool changes_nothing(const ir::Op& op) const;
  std::optional<ir::Value> fold_scalar(const ir::Op& op);

  ir::Kernel& kernel_;
  const analysis::Intervals& intervals_;
  ir::ValueMap<ir::Op> definitions_;
};

}  // namespace kw::passes
