// The reference for one query of any attention: a softmax of its scores, and the average of the values by that.
#pragma once

#include "ops/framework/reference.h"

namespace kw::ops {

/// Some channels of a query, and the same of each key that it sees.
struct Channels {
  const double* query;
  std::vector<const double*> keys;
  int64_t width;
};
/// The query's dot product with each key, over all the parts, times `scale`.
std::vector<Bounded> scores_of(const std::vector<Channels>& parts, double scale);

class SoftmaxAverage {
 public:
  /// A kernel may round the weights to `narrow`, before or after it divides them by their sum.
  explicit SoftmaxAverage(const std::vector<Bounded>& scores, DType narrow = f32);

  /// Sets `width` elements from `first`. `values` has that many for each key.
  void store(Result& out, int64_t first, int64_t width, const std::vector<const double*>& values) const;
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

/// For the branches of sparse attention. Attends to some `rows` of a latent cache, and stores the result in `out`.
/// `head` counts through all the heads of all queries.
SoftmaxAverage attend_to_rows(Reference& r, int64_t head, const Array& latent, const Array& rotary, const Shape& rows);

}  // namespace kw::ops
