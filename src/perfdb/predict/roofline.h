// The roofline that is fitted to some rows, and the default one that would answer without them.
#pragma once

#include <Eigen/LU>
#include <algorithm>
#include <cmath>
#include <map>

#include "perfdb/predict/algebra.h"
#include "perfdb/predict/surface.h"

namespace kw::perfdb {

/// A fixed cost, a time for arithmetic and a time for traffic, joined by a maximum with rounded corners.
class Roofline {
 public:
  Roofline() = default;

  /// Fits the three to the logarithms of some times, giving little weight to those that stray.
  Roofline(const Vector& flops, const Vector& bytes, const Vector& log_times) {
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

  double log_time(double flops, double bytes) const { return std::log(squared_terms(flops, bytes).sum()) / 2; }

 private:
  Eigen::Array3d squared_terms(double flops, double bytes) const {
    return (log_costs_.exp() * Eigen::Array3d(1, flops, bytes)).square();
  }

  Eigen::Array3d log_costs_ = Eigen::Array3d::Zero();
};

/// Lets an estimate stray from the default roofline hardly further than the rows do. A fit of a few rows cannot tell
/// their fixed cost from their work, and far from them it can be wrong by any factor.
class Envelope {
 public:
  Envelope(const DefaultCosts& defaults, const Vector& flops, const Vector& bytes, const Vector& log_times)
      : defaults_(defaults) {
    Index fastest = 0;
    const double least = std::exp(log_times.minCoeff(&fastest));
    const double work = default_work(flops[fastest], bytes[fastest]);
    // The fastest row shows the cost of a launch, unless its work hides that.
    const bool shows_launch = 2 * work < least && least < 2 * kLongLaunch;
    launch_ = shows_launch ? least - work : std::min(least, 2 * kDefaultLaunch);
    for (Index i = 0; i < log_times.size(); ++i) {
      const double time = launch_ + default_work(flops[i], bytes[i]), stray = log_times[i] - std::log(time);
      Range& range = ranges_[std::ilogb(std::max(std::exp(log_times[i]), time))];
      range = {std::min(range.least, stray), std::max(range.most, stray)};
    }
  }

  double restrain(double log_time, double flops, double bytes) const {
    // A kernel of fewer microseconds may not fill the device, and then says little of longer ones.
    constexpr double kFullSize = 300;
    const double margin = defaults_.are_the_devices ? 0.05 : 0.15;
    const double default_time = launch_ + default_work(flops, bytes);
    Range allowed;
    for (const auto& [octave, range] : ranges_) {
      const double time = std::ldexp(2, octave), weight = std::min(time / std::min(default_time, kFullSize), 1.0);
      allowed.least = std::min(allowed.least, weight * range.least);
      // The last keeps the limit from falling as the work grows.
      allowed.most =
          std::max({allowed.most, weight * range.most, range.most + std::log(std::min(time / default_time, 1.0))});
    }
    return std::clamp(log_time, std::log(default_time) + allowed.least - margin,
                      std::log(default_time) + allowed.most + margin);
  }

 private:
  /// Of the logarithms of rows' times over their default ones.
  struct Range {
    double least = 0, most = 0;
  };

  double default_work(double flops, double bytes) const {
    return std::max(flops * defaults_.flop, bytes * defaults_.byte);
  }

  DefaultCosts defaults_;
  double launch_;
  std::map<int, Range> ranges_;  // by the octave of the longer of the two
};

}  // namespace kw::perfdb
