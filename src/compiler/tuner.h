#pragma once

#include "compiler/choices.h"

namespace kw {

/// Tries each knob in turn, and keeps a setting that is clearly faster and gives the same results.
Tuning search(const SearchSpace& space, std::span<const Argument> arguments, int threads);

}  // namespace kw
