// The points of a grid, by number, and how to choose among them without making them all.
#pragma once

#include <functional>

#include "perfdb/rows/row.h"

namespace kw::perfdb {

struct Points {
  static Points of(std::vector<Row> rows);

  std::string place;  ///< For errors.
  int64_t count = 0;
  /// Nothing if a constraint drops the point.
  std::function<std::optional<Row>(int64_t)> at;
};

struct Limits {
  int64_t rows = 1000;  ///< 0 for all.
  uint64_t seed = 0;
  double gib = 32;  ///< Of a row's tensors; 0 for any.
};

/// Rows that `admit` has completed and accepted, and that fit the memory, in the order of their points. If there are
/// too many, a uniform sample, which depends on the seed and on `name` but on no other sample. With `is_enough`
/// they always come in a random order, and it can end the sample early.
std::vector<Row> choose_rows(const Points& points, const Limits& limits, std::string_view name,
                             const std::function<bool(Row&)>& admit, const std::function<bool()>& is_enough = {});

}  // namespace kw::perfdb
