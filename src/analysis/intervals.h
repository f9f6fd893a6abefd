// What is known of integer scalars, and of all the elements of a tile. Nothing here is learnt from a branch or a check,
// so it holds wherever the value does.
#pragma once

#include "ir/ir.h"

namespace kw::analysis {

struct Interval {
  int64_t low = INT64_MIN;
  int64_t high = INT64_MAX;
};

class Intervals {
 public:
  explicit Intervals(const ir::Kernel& kernel);

  Interval of(ir::Value value) const;
  void set(ir::Value value, Interval interval) { known_[value] = interval; }
  void set_indices(const ir::Op& loop);
  /// The range of the result of an operation.
  Interval of_result(const ir::Op& op) const;

 private:
  Interval of_arithmetic(const ir::Op& op) const;

  const ir::Kernel& kernel_;
  ir::ValueMap<Interval> known_;
};

}  // namespace kw::analysis
