// Interpolation among rows that were measured on a grid, which may be ragged. Unlike a region, it needs no fitting.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "perfdb/predict/algebra.h"

namespace kw::perfdb {

/// The rows are sorted by each axis in turn, so those that share their first few coordinates lie together.
class Lattice {
 public:
  static constexpr double kSmallGap = 0.25;  ///< In octaves.

  struct Value {
    double mean = 0, square = 0;  ///< Of the rows around it, by their weights.
    double beyond = 0;            ///< Octaves, likewise, from a line of rows that ends before the point.
  };

  Lattice(const Matrix& points, Vector values)
      : axes_(points.cols()), rows_(points.rows()), points_(points), values_(std::move(values)) {
    // An axis with few positions is one of a model's sizes, and goes first: rows of one model are the most alike.
    std::vector<size_t> positions;
    for (Index a = 0; a < points.cols(); ++a) {
      std::vector<double> seen;
      for (const double position : points.col(a))
        if (const auto place = std::ranges::lower_bound(seen, position); place == seen.end() || *place != position)
          seen.insert(place, position);
      positions.push_back(seen.size());
    }
    for (const size_t count : positions) most_positions_ = std::max(most_positions_, count);
    std::iota(axes_.begin(), axes_.end(), 0);
    std::ranges::stable_sort(axes_, {}, [&](Index a) { return positions[a]; });
    std::iota(rows_.begin(), rows_.end(), 0);
    std::ranges::sort(rows_, [&](Index i, Index j) {
      const size_t level = first_difference(i, j);
      return level < axes_.size() && points_(i, axes_[level]) < points_(j, axes_[level]);
    });
    for (size_t i = 0; i < rows_.size(); ++i)
      if (i == 0 || first_difference(rows_[i - 1], rows_[i]) + 1 < axes_.size()) lines_.push_back(i);
  }

  /// Whether its rows lie on long lines, or each axis has only a few positions for many rows.
  bool is_dense() const {
    constexpr size_t kLeastRows = 16, kRowsInALine = 4, kRowsAtAPosition = 32;
    return rows_.size() >=
           std::max(kLeastRows, std::min(kRowsInALine * lines_.size(), kRowsAtAPosition * most_positions_));
  }

  Value at(const Vector& point) const {
    const Value nested = among(rows_, 0, point);
    return nested.beyond <= kSmallGap ? nested : from_nearest_lines(point);
  }

 private:
  /// Where the grid has a hole, no order of the axes is right.
  Value from_nearest_lines(const Vector& point) const {
    constexpr size_t kNearest = 8;
    const size_t last = axes_.size() - 1;
    std::vector<std::pair<double, size_t>> distances(lines_.size());
    for (size_t line = 0; line < lines_.size(); ++line) {
      distances[line].second = line;
      for (size_t level = 0; level < last; ++level)
        distances[line].first += std::abs(points_(rows_[lines_[line]], axes_[level]) - point[axes_[level]]);
    }
    const auto end = distances.begin() + std::min<std::ptrdiff_t>(kNearest, std::ssize(distances));
    std::ranges::partial_sort(distances, end);
    Value sum{0, 0, HUGE_VAL};
    double weights = 0;
    for (const auto& [distance, line] : std::span(distances.begin(), end)) {
      const size_t stop = line + 1 < lines_.size() ? lines_[line + 1] : rows_.size();
      const Value each = among(std::span(rows_).subspan(lines_[line], stop - lines_[line]), last, point);
      const double weight = std::pow(distance + each.beyond + kSmallGap, -4);
      sum = {sum.mean + weight * each.mean, sum.square + weight * each.square,
             std::min(sum.beyond, distance + each.beyond)};
      weights += weight;
    }
    return {sum.mean / weights, sum.square / weights, sum.beyond};
  }

  size_t first_difference(Index i, Index j) const {
    size_t level = 0;
    while (level < axes_.size() && points_(i, axes_[level]) == points_(j, axes_[level])) ++level;
    return level;
  }

  Value among(std::span<const Index> rows, size_t level, const Vector& point) const {
    if (level == axes_.size()) return {values_[rows[0]], values_[rows[0]] * values_[rows[0]]};
    const double wanted = point[axes_[level]];
    const auto position = [&](Index row) { return points_(row, axes_[level]); };
    const auto next = std::ranges::lower_bound(rows, wanted, {}, position);
    const auto through = [&](double place) {
      return among(std::ranges::equal_range(rows, place, {}, position), level + 1, point);
    };
    const double above = position(next == rows.end() ? rows.back() : *next);
    if (next == rows.begin() || above <= wanted) {
      Value end = through(above);
      end.beyond += std::abs(above - wanted);
      return end;
    }
    const double below = position(next[-1]), share = (wanted - below) / (above - below);
    const Value low = through(below), high = through(above);
    return {std::lerp(low.mean, high.mean, share), std::lerp(low.square, high.square, share),
            std::lerp(low.beyond, high.beyond, share)};
  }

  std::vector<Index> axes_, rows_;
  Matrix points_;
  Vector values_;
  std::vector<size_t> lines_;  // where each starts: rows that differ only along the last axis
  size_t most_positions_ = 0;
};

}  // namespace kw::perfdb
