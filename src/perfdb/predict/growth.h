// Beyond the end of a line of rows, time goes on growing with the work much as it did over the line's last octave.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <vector>

#include "perfdb/predict/algebra.h"

namespace kw::perfdb {

class Growth {
 public:
  /// The coordinates are the base-2 logarithms of sizes.
  Growth(const Matrix& points, const Vector& works, const Vector& log_times) {
    for (Index a = 0; a < points.cols(); ++a)
      for (Index i = 0; i < points.rows(); ++i)
        lines_[key_of(points.row(i), a)].push_back({points(i, a), works[i], std::exp(log_times[i])});
    std::erase_if(lines_, [](const auto& line) { return line.second.size() < 3; });
    for (auto& [key, line] : lines_) std::ranges::sort(line, {}, &Stop::position);
  }

  /// Draws a fit's estimate towards a line that ends before the point, as far as that line can be trusted.
  double adjust(const Vector& point, double work, double log_time) const {
    constexpr double kMostForAnOctave = 0.18, kErrorOfTheFit = 0.2;
    for (Index a = 0; a < point.size(); ++a) {
      const auto found = lines_.find(key_of(point, a));
      if (found == lines_.end()) continue;
      const std::span<const Stop> line = found->second;
      const Stop& last = line.back();
      const auto earlier =
          line.first(std::ranges::upper_bound(line, last.position - 1 + kSlack, {}, &Stop::position) - line.begin());
      if (point[a] <= last.position || work <= last.work || earlier.size() < 2 ||
          earlier[0].work >= earlier.back().work)
        continue;
      // It is judged by how well it foresaw its own last octave. A flat line has yet to show how it will rise.
      const double error = std::log(continued(earlier, last.work).time / last.time) / kErrorOfTheFit;
      const auto [time, elasticity] = continued(line, work);
      const double most = kMostForAnOctave * std::max(point[a] - last.position, 1.0);
      return log_time +
             std::clamp(std::log(time) - log_time, -most, most) * std::pow(elasticity, 0.3) / (1 + error * error);
    }
    return log_time;
  }

 private:
  static constexpr double kSlack = 1e-3;

  struct Stop {
    double position, work, time;
  };
  struct Continued {
    double time;
    double elasticity;  ///< The share of the last time that grows with the work.
  };

  static Continued continued(std::span<const Stop> line, double work) {
    // What is fixed counts for less and less.
    constexpr double kTowardsProportion = 0.85;
    const Stop& last = line.back();
    const auto first = std::ranges::lower_bound(line, last.position - 1 - kSlack, {}, &Stop::position);
    const std::span<const Stop> octave(std::min(first, line.end() - 2), line.end());
    Eigen::ArrayXd works(octave.size()), times(octave.size());
    for (Index i = 0; i < works.size(); ++i)
      std::tie(works[i], times[i]) = std::pair(octave[i].work / last.work, octave[i].time);
    const double spread = (works - works.mean()).square().sum();
    const double slope = spread > 0 ? ((works - works.mean()) * times).sum() / spread : 0;
    const double end =
        octave.size() > 3 ? std::max(times.mean() + slope * (1 - works.mean()), times.minCoeff()) : last.time;
    const double elasticity = std::clamp(slope / end, 0.0, 1.0);
    return {end * (1 + std::pow(elasticity, kTowardsProportion) * (work / last.work - 1)), elasticity};
  }

  static std::vector<double> key_of(const Vector& point, Index axis) {
    std::vector<double> key(point.begin(), point.end());
    key[axis] = HUGE_VAL;
    return key;
  }

  std::map<std::vector<double>, std::vector<Stop>> lines_;
};

}  // namespace kw::perfdb
