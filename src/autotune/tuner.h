#pragma once

#include "autotune/search_space.h"
#include "kernwright/program.h"

namespace kw {

/// Tries each dimension in turn, and keeps a choice that is clearly faster and gives the same results.
Tuning autotune(const SearchSpace& space, std::span<const Argument> arguments, int threads);

/// One of several kernels that do the same job, each with arguments of its own.
struct Contender {
  std::string name;
  std::function<Variant()> variant;
  std::span<const Argument> arguments;
};
/// Measures them all, and names one that is clearly faster than the first and gives the same results.
Tuning choose_among(std::span<const Contender> contenders, int threads);

}  // namespace kw
