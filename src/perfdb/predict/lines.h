// Estimates from the rows that differ from a point on one axis only. They follow steps that a smooth fit would blur.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "perfdb/predict/algebra.h"

namespace kw::perfdb {

/// Neither estimate uses a row at the point itself, so both can be cross-validated as they are.
class Lines {
 public:
  /// Distinct points, whose coordinates are the base-2 logarithms of sizes.
  Lines(const Matrix& points, const Vector& log_times) : axes_(points.cols()) {
    for (Index a = 0; a < points.cols(); ++a) {
      Axis& axis = axes_[a];
      std::map<Key, std::vector<Index>> members;
      for (Index i = 0; i < points.rows(); ++i) members[key_of(points.row(i), a)].push_back(i);
      std::erase_if(members, [](const auto& line) { return line.second.size() < 2; });
      for (const auto& [key, rows] : members)
        for (const Index i : rows) axis.positions.push_back(points(i, a));
      std::ranges::sort(axis.positions);
      axis.positions.erase(std::ranges::unique(axis.positions).begin(), axis.positions.end());
      axis.keys.resize(std::ssize(members), points.cols());
      axis.log_times.setConstant(std::ssize(members), std::ssize(axis.positions), NAN);
      for (const auto& [key, rows] : members) {
        const Index line = axis.line_of.emplace(key, axis.line_of.size()).first->second;
        axis.keys.row(line) = Vector::Map(key.data(), points.cols());
        for (const Index i : rows) axis.log_times(line, place_of(axis.positions, points(i, a))) = log_times[i];
      }
    }
  }

  /// Straight between two neighbours, on the axis where they differ least.
  std::optional<double> between_neighbours(const Vector& point) const {
    std::optional<double> estimate;
    double least_rise = INFINITY;
    for (Index a = 0; a < point.size(); ++a) {
      const auto& [positions, line_of, keys, log_times] = axes_[a];
      const Index line = line_through(point, a), place = place_of(positions, point[a]);
      if (line < 0 || place == log_times.cols()) continue;
      const Index below = next_row(log_times, line, place, -1);
      const Index above = next_row(log_times, line, positions[place] == point[a] ? place : place - 1, 1);
      if (below < 0 || above < 0 || std::abs(log_times(line, above) - log_times(line, below)) >= least_rise) continue;
      least_rise = std::abs(log_times(line, above) - log_times(line, below));
      const double share =
          (std::exp2(point[a] - positions[below]) - 1) / (std::exp2(positions[above] - positions[below]) - 1);
      estimate = std::log(std::lerp(std::exp(log_times(line, below)), std::exp(log_times(line, above)), share));
    }
    return estimate;
  }

  /// From parallel lines that have the point's position. Those count most whose times run most like its own line's.
  std::optional<double> by_analogy(const Vector& point) const {
    // How unlike two lines are, besides the scatter of their offsets: for the offset itself, for each octave between
    // them, and for having few positions in common.
    constexpr double kForOffset = 0.01, kForDistance = 0.003, kForScarcity = 0.01;
    std::vector<Vote> votes;
    for (Index a = 0; a < point.size(); ++a) {
      const auto& [positions, line_of, keys, log_times] = axes_[a];
      const Index own = line_through(point, a), place = place_of(positions, point[a]);
      if (own < 0 || place == log_times.cols() || positions[place] != point[a]) continue;
      std::vector<Index> near;
      for (const Index step : {-1, 1})
        for (Index found = next_row(log_times, own, place, step), left = 2; found >= 0 && left-- > 0;
             found = next_row(log_times, own, found, step))
          near.push_back(found);
      for (Index line = 0; line < log_times.rows(); ++line) {
        if (line == own || std::isnan(log_times(line, place))) continue;
        std::array<Vote, 4> offsets{};
        size_t common = 0;
        for (const Index other : near) {
          const double gap = positions[other] - point[a];
          if (!std::isnan(log_times(line, other)))
            offsets[common++] = {log_times(own, other) - log_times(line, other), 1 / (gap * gap)};
        }
        if (common < 2) continue;
        const double offset = weighted_median(std::span(offsets).first(common));
        double scatter = 0, weight = 0;
        for (const Vote& each : offsets) {
          scatter += each.weight * std::abs(each.value - offset);
          weight += each.weight;
        }
        const double unlike = scatter / weight + kForOffset * std::abs(offset) +
                              kForScarcity / static_cast<double>(common) +
                              kForDistance * (keys.row(line) - keys.row(own)).lpNorm<1>();
        votes.push_back({log_times(line, place) + offset, 1 / (unlike * unlike * unlike * unlike)});
      }
    }
    return votes.empty() ? std::nullopt : std::optional(weighted_median(votes));
  }

 private:
  using Key = std::vector<double>;
  struct Axis {
    std::vector<double> positions;
    std::map<Key, Index> line_of;
    Matrix keys;
    Matrix log_times;  ///< By line and position; NaN where there is no row.
  };

  struct Vote {
    double value;
    double weight;
  };

  static double weighted_median(std::span<Vote> votes) {
    std::ranges::sort(votes, {}, &Vote::value);
    double half = 0;
    for (const Vote& vote : votes) half += vote.weight / 2;
    // Each vote stands at the middle of its weight.
    double reached = votes[0].weight / 2;
    for (size_t i = 1; i < votes.size(); ++i) {
      const double step = (votes[i - 1].weight + votes[i].weight) / 2;
      if (reached + step >= half) return std::lerp(votes[i - 1].value, votes[i].value, (half - reached) / step);
      reached += step;
    }
    return votes.back().value;
  }

  static std::vector<double> key_of(const Vector& point, Index axis) {
    std::vector<double> key(point.begin(), point.end());
    key[axis] = 0;
    return key;
  }

  static Index place_of(const std::vector<double>& positions, double position) {
    return std::ranges::lower_bound(positions, position) - positions.begin();
  }

  /// The nearest place after `from`, going by `step`, where a line has a row; or -1.
  static Index next_row(const Matrix& log_times, Index line, Index from, Index step) {
    for (Index place = from + step; place >= 0 && place < log_times.cols(); place += step)
      if (!std::isnan(log_times(line, place))) return place;
    return -1;
  }

  /// The point's line, or -1.
  Index line_through(const Vector& point, Index axis) const {
    const auto found = axes_[axis].line_of.find(key_of(point, axis));
    return found == axes_[axis].line_of.end() ? -1 : found->second;
  }

  std::vector<Axis> axes_;
};

}  // namespace kw::perfdb
