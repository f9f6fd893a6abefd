// Estimates from the rows that differ from a point on one axis only. They follow steps that a smooth fit would blur.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "perfdb/predict/algebra.h"

namespace kw::perfdb {

/// Neither estimate uses a row at the point itself, so both can be cross-validated as they are.
class Lines {
 public:
  /// Distinct points, whose coordinates are the base-2 logarithms of sizes.
  Lines(const Matrix& points, const Vector& log_times);

  /// Straight between two neighbours, on the axis where they differ least.
  std::optional<double> between_neighbours(const Vector& point) const;
  /// From parallel lines that have the point's position. Those count most whose times run most like its own line's.
  std::optional<double> by_analogy(const Vector& point) const;

 private:
  using Key = std::vector<double>;
  struct Axis {
    std::vector<double> positions;
    std::map<Key, Index> line_of;
    Matrix keys;
    Matrix log_times;  ///< By line and position; NaN where there is no row.
  };

  /// The point's line, or -1.
  Index line_through(const Vector& point, Index axis) const;

  std::vector<Axis> axes_;
};

}  // namespace kw::perfdb
