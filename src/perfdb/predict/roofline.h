#pragma once

#include "perfdb/predict/algebra.h"

namespace kw::perfdb {

/// A fixed cost, a time for arithmetic and a time for traffic, joined by a maximum with rounded corners.
class Roofline {
 public:
  Roofline() = default;
  /// Fits the three to the logarithms of some times, giving little weight to those that stray.
  Roofline(const Vector& flops, const Vector& bytes, const Vector& log_times);

  double log_time(double flops, double bytes) const;

 private:
  Eigen::Array3d squared_terms(double flops, double bytes) const;

  Eigen::Array3d log_costs_ = Eigen::Array3d::Zero();
};

}  // namespace kw::perfdb
