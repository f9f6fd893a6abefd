// Regression whose covariance is a product over the coordinates. Each factor has a constant part, a part that fades
// with distance, and a part for one value alone: a kernel's time jumps at particular sizes as well as drifting.
#pragma once

#include "perfdb/predict/algebra.h"

namespace kw::perfdb {

struct Covariance {
  /// Maximises the likelihood of neighbourhoods of the points. Short times, whose `noisiness` is near 1, scatter more.
  static Covariance fit(const Matrix& points, const Vector& values, const Vector& noisiness);

  /// Each coordinate's shares of the three parts, and how fast the second fades.
  Eigen::ArrayXd constant, fading, own, rate;
  double variance = 0;
  double least_noise = 0;
  double short_noise = 0;
};

class GaussianProcess {
 public:
  /// A value that the others contradict is given more noise.
  GaussianProcess(Covariance covariance, Matrix points, const Vector& values, const Vector& noisiness);

  double at(const Vector& point) const;
  /// For each point, what the others predict.
  const Vector& left_out() const { return left_out_; }

 private:
  Eigen::ArrayXd covariances_with(const Vector& point) const;

  Covariance covariance_;
  Matrix points_;
  Eigen::ArrayXXd rising_, falling_;  // exp(rate x) and its inverse, so that a lookup takes no exponentials of them
  Vector weights_;
  Vector left_out_;
};

}  // namespace kw::perfdb
