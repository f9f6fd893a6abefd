// The roofline that is fitted to some rows, and the default one that would answer without them.
#pragma once

#include <Eigen/LU>
#include <algorithm>
#include <cmath>
#include <map>

#include "perfdb/predict/algebra.h"
#include "perfdb/predict/surface.h"

namespace kw::perfdb {

/// A fixed cost, a time for arithmetic and a time for traffic, joined by maxima with rounded corners.
class Roofline {
 public:
  Roofline() = default;

  /// Fits the three to the logarithms of some times, giving little weight to those that stray.
  Roofline(const Vector& flops, const Vector& bytes, const Vector& log_times) {
    constexpr Index kRowsToChoose = 256, kMostRows = 4096;
    const auto least_cost = [&](const Vector& amounts) {
      return (log_times.array() - amounts.array().max(1).log()).minCoeff();
    };
    start_ = log_costs_ = {log_times.minCoeff(), least_cost(flops), least_cost(bytes)};
    const Roofline unfitted = *this;
    double least = HUGE_VAL;
    for (const Corners& corners : {Corners{2, 2}, {1, 2}, {1, 6}, {2, 6}, {1, 1}}) {
      Roofline each = unfitted;
      each.corners_ = corners;
      if (const double loss = each.fit(flops, bytes, log_times, kRowsToChoose, 30); loss < least)
        std::tie(least, *this) = std::tie(loss, each);
    }
    if (log_times.size() > kRowsToChoose) fit(flops, bytes, log_times, kMostRows, 8);
  }

  double log_time(double flops, double bytes) const { return at(flops, bytes).first; }

 private:
  /// The powers of the norms that join the fixed cost to the work, and arithmetic to traffic. 1 adds them.
  struct Corners {
    double launch, work;
  };

  /// With each cost's share in it.
  std::pair<double, Eigen::Vector3d> at(double flops, double bytes) const {
    const Eigen::Array3d times = log_costs_.exp() * Eigen::Array3d(1, flops, bytes) + 1e-300;
    const auto join = [](double a, double b, double power) {
      const double lesser = std::pow(std::min(a, b) / std::max(a, b), power);
      return std::pair(std::max(a, b) * std::pow(1 + lesser, 1 / power), (a > b ? 1 : lesser) / (1 + lesser));
    };
    const auto [work, of_arithmetic] = join(times[1], times[2], corners_.work);
    const auto [time, of_work] = join(work, times[0], corners_.launch);
    return {std::log(time), {1 - of_work, of_work * of_arithmetic, of_work * (1 - of_arithmetic)}};
  }

  /// Gives the loss.
  double fit(const Vector& flops, const Vector& bytes, const Vector& log_times, Index most_rows, int steps) {
    // Residuals beyond this count by their size rather than by their square.
    constexpr double kSoftness = 0.1;
    // What the rows cannot settle stays near its start: the largest cost that no row contradicts.
    constexpr double kPull = 0.02;
    double loss = 0;
    for (int step = 0; step < steps; ++step) {
      Eigen::Matrix3d curvature = kPull * Eigen::Matrix3d::Identity();
      Eigen::Vector3d slope = kPull * (start_ - log_costs_);
      loss = 0;
      for (Index i = 0; i < log_times.size(); i += 1 + log_times.size() / most_rows) {
        const auto [estimate, shares] = at(flops[i], bytes[i]);
        const double residual = log_times[i] - estimate, weight = 1 / std::hypot(1, residual / kSoftness);
        curvature += weight * shares * shares.transpose();
        slope += weight * residual * shares;
        loss += 1 / weight;
      }
      log_costs_ += (curvature.inverse() * slope).array().min(0.5).max(-0.5);
    }
    return loss;
  }

  Eigen::Array3d start_ = Eigen::Array3d::Zero(), log_costs_ = start_;
  Corners corners_{2, 2};
};

/// Where another device strays from its own roofline, this one may too: the kernels step at the same tiles and heads.
class Prior {
 public:
  Prior() = default;

  /// It is followed only if it explains much of the rows' `residuals`. A NaN among `times` turns it off.
  Prior(const Vector& flops, const Vector& bytes, const Vector& times, const Vector& residuals) {
    constexpr double kLeastCorrelation = 0.6;
    if (!times.allFinite()) return;
    roofline_ = Roofline(flops, bytes, times.array().log());
    weight_ = 1;
    Vector bends(times.size());
    for (Index i = 0; i < times.size(); ++i) bends[i] = bend(flops[i], bytes[i], times[i]);
    const double agreement = bends.dot(residuals);
    weight_ = agreement > kLeastCorrelation * bends.norm() * residuals.norm()
                  ? std::min(agreement / bends.squaredNorm(), 1.0)
                  : 0;
  }

  /// To add to the logarithm of the roofline's time.
  double bend(double flops, double bytes, double time) const {
    constexpr double kMost = 0.7;
    return weight_ > 0 && time > 0
               ? weight_ * std::clamp(std::log(time) - roofline_.log_time(flops, bytes), -kMost, kMost)
               : 0;
  }

 private:
  Roofline roofline_;
  double weight_ = 0;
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
