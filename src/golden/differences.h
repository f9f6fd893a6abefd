// How one tensor differs from another, and where.
#pragma once

#include "golden/compare.h"

namespace kw::golden {

struct BadElement {
  Shape index;
  int64_t stored_position;  ///< In the storage of what was got.
  long double got;
  long double wanted;
  long double low;  ///< The least that would have passed.
  long double high;
  double tolerance;  ///< On its side of what is wanted.
  double share;      ///< Of the tolerance that its error is.
};

/// From `first` to `last`, both included.
struct Run {
  int64_t first;
  int64_t last;
};

/// Where the bad elements lie along one axis.
struct BadRanges {
  int64_t size;
  std::vector<Run> runs;
  /// If they come back at the same places in every tile: its length, and those places. Otherwise 0.
  int64_t period = 0;
  std::vector<Run> runs_in_period{};
  /// If they all lie in the last, partial tile of some length: the longest that fits them as tightly. Otherwise 0.
  int64_t ragged_tile = 0;
};

/// The matrix in coarse cells, with every batch laid over it.
struct Map {
  int64_t cell_rows = 1;
  int64_t cell_columns = 1;
  std::vector<std::vector<double>> bad_shares;
};

struct Differences {
  int64_t elements = 0;
  int64_t mismatches = 0;
  int64_t unexpected_nans = 0;
  double max_error = 0;
  std::vector<BadElement> worst;
  /// These two are empty unless there are mismatches.
  std::vector<BadRanges> axes;
  Map map;
  std::optional<ops::Statistics> statistics;

  bool passed() const { return mismatches == 0 && (!statistics || statistics->passed()); }
};

/// The tensors have the same logical shape. At most `shown` elements are kept as the worst.
Differences find_differences(const Pair& pair, size_t shown);

}  // namespace kw::golden
