#pragma once

#include "autotune/search_space.h"
#include "kernwright/program.h"

namespace kw {

/// Tries each dimension in turn, and keeps a choice that is clearly faster and gives the same results.
Tuning autotune(const SearchSpace& space, std::span<const Argument> arguments, int threads);

}  // namespace kw
