// The rows that two datasets share.
#pragma once

#include "perfdb/report/survey.h"

namespace kw::perfdb {

/// How much slower a row must be to count as a regression, besides being beyond its noise.
inline constexpr double kRegression = 1.1;

struct Compared {
  std::string kernel;
  const Timed* before;
  const Timed* after;

  double ratio() const { return after->latency / before->latency; }
  bool is_regression() const;
};

/// Of repeats, the median one stands for a row.
std::vector<Compared> compare(const std::vector<Survey>& surveys, const Dataset& before, const Dataset& after);

}  // namespace kw::perfdb
