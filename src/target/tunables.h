// Numbers in a back end's decisions that autotuning may change. They affect speed, and the order of float sums.
#pragma once

#include <map>
#include <string_view>

namespace kw {

/// A constant, declared beside the code that reads it.
struct Tunable {
  std::string_view name;
  double default_value;
};

struct Tunables {
  double operator[](const Tunable& tunable) const {
    const auto found = values.find(tunable.name);
    return found == values.end() ? tunable.default_value : found->second;
  }

  std::map<std::string_view, double> values{};  ///< Those that are not at their defaults.
};

}  // namespace kw
