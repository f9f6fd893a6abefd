#include "perfdb/predict/roofline.h"

#include <Eigen/LU>

namespace kw::perfdb {

Roofline::Roofline(const Vector& flops, const Vector& bytes, const Vector& log_times) {
  constexpr int kSteps = 30;
  constexpr Index kMostRows = 4096;
  // Residuals beyond this count by their size rather than by their square.
  constexpr double kSoftness = 0.1;
  // What the rows cannot settle stays near its start: the largest cost that no row contradicts.
  constexpr double kPull = 0.02;
  const auto least_cost = [&](const Vector& amounts) {
    return (log_times.array() - amounts.array().max(1).log()).minCoeff();
  };
  const Eigen::Array3d start{log_times.minCoeff(), least_cost(flops), least_cost(bytes)};
  log_costs_ = start;
  for (int step = 0; step < kSteps; ++step) {
    Eigen::Matrix3d curvature = kPull * Eigen::Matrix3d::Identity();
    Eigen::Vector3d slope = kPull * (start - log_costs_);
    for (Index i = 0; i < log_times.size(); i += 1 + log_times.size() / kMostRows) {
      const Eigen::Array3d terms = squared_terms(flops[i], bytes[i]);
      const Eigen::Vector3d shares = terms / terms.sum();
      const double residual = log_times[i] - std::log(terms.sum()) / 2;
      const double weight = 1 / std::hypot(1, residual / kSoftness);
      curvature += weight * shares * shares.transpose();
      slope += weight * residual * shares;
    }
    log_costs_ += (curvature.inverse() * slope).array().min(0.5).max(-0.5);
  }
}

double Roofline::log_time(double flops, double bytes) const { return std::log(squared_terms(flops, bytes).sum()) / 2; }

Eigen::Array3d Roofline::squared_terms(double flops, double bytes) const {
  return (log_costs_.exp() * Eigen::Array3d(1, flops, bytes)).square();
}

}  // namespace kw::perfdb
