// A call of an operator, for as many other sizes of its inputs as its kernels can take.
#pragma once

#include "ops/module/polynomial.h"
#include "ops/module/size_variables.h"

namespace kw::ops {

/// The values that a size may have.
struct SizeRange {
  static constexpr int64_t kUnlimited = int64_t{1} << 40;

  int64_t least = 0;
  int64_t most = kUnlimited;
  int64_t step = 1;  ///< They are its multiples.

  bool is_fixed() const { return least == most; }
  bool contains(int64_t value) const { return value >= least && value <= most && value % step == 0; }
};

/// How a launch learns a size: an axis of an input is `multiple` times it, plus a formula of those that it has learnt.
struct SizeSource {
  size_t variable;
  size_t memory;
  size_t axis;
  int64_t multiple;
  Polynomial rest;
};

struct GeneralCall {
  DryRun own;
  std::vector<std::string> names;  ///< Of the variables.
  std::vector<SizeRange> ranges{};
  std::vector<Polynomial> formulas{};  ///< For each of the run's integers.
  std::vector<SizeSource> sources{};   ///< In order, for each variable that is not fixed.
};

/// The inputs must be ND.
GeneralCall generalise(const Dispatcher& dispatcher, const NamedTensors& inputs);

}  // namespace kw::ops
