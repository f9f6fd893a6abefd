// What a comparison tells people and programs.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "golden/pairs.h"

namespace kw::golden {

struct Comparison {
  std::optional<double> atol;  ///< With either, one tolerance takes the place of the bounds and the statistical tests.
  std::optional<double> rtol;
  int worst = 10;  ///< Elements to show.
};

struct Report {
  bool passed = true;
  std::string table;
  std::string json;
};

nlohmann::ordered_json statistics_json(const ops::Statistics& found);

Report compare(std::vector<Pair> pairs, const Comparison& comparison);

}  // namespace kw::golden
