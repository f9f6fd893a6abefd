// What a comparison tells people and programs.
#pragma once

#include <optional>

#include "golden/pairs.h"

namespace kw::golden {

struct Comparison {
  std::optional<double> atol;  ///< In place of each pair's own.
  std::optional<double> rtol;
  int worst = 10;  ///< Elements to show.
};

struct Report {
  bool passed = true;
  std::string table;
  std::string json;
};

Report compare(std::vector<Pair> pairs, const Comparison& comparison);

}  // namespace kw::golden
