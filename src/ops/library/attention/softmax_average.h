// The reference for one query of any attention: a softmax of its scores, and the average of the values by that.
#pragma once

#include "ops/framework/expected.h"

namespace kw::ops {

class SoftmaxAverage {
 public:
  /// A kernel may round the weights to `narrow`, before or after it divides them by their sum.
  explicit SoftmaxAverage(const std::vector<Bounded>& scores, DType narrow = f32);

  /// Sets `width` elements from `first`. `values` has that many for each key.
  void store(Expected& out, int64_t first, int64_t width, const std::vector<const double*>& values) const;
  Bounded weight(int64_t key) const { return Bounded::within(weights_[key], weights_[key] * error_ + kLeastNormal); }
  /// The logarithm of the sum of the scores' exponentials.
  Bounded lse() const { return Bounded::within(lse_, error_ + drift_).in_float32(); }

 private:
  std::vector<double> weights_;
  double lse_ = -HUGE_VAL;
  double squares_ = 0;
  // Shares of a weight: its error in float32, the most that rounding adds, and what of that all weights may have alike.
  double error_ = 0;
  double rounding_ = 0;
  double drift_ = 0;
  /// Half the least value of the narrow type.
  double underflow_ = 0;
};

}  // namespace kw::ops
