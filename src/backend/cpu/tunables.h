// What autotuning may change in code for a CPU, apart from the blocking of matmuls.
#pragma once

#include <array>

#include "backend/backend.h"

namespace kw::cpu {

/// Scales how long a task is taken to run, when threads might be woken for it.
inline constexpr Tunable kWorkScale{"wake", 1};
/// How many tasks each thread should get, where a loop with too few is cut at run time.
inline constexpr Tunable kTasksPerThread{"tasks", 1};
/// Scales the share of a cache that a tile is cut to fit.
inline constexpr Tunable kTileScale{"cut", 1};

enum LargeOutputChoice : uint8_t { kAsTargetSays, kNeverStream, kAlwaysStream, kAlwaysPrefetch };
inline constexpr Tunable kLargeOutputs{"stream", kAsTargetSays};

inline LargeOutputs large_outputs(const CompileOptions& options) {
  const std::array<LargeOutputs, 4> choices{{options.target.large_outputs, {INT64_MAX}, {0}, {0, true}}};
  return choices.at(static_cast<size_t>(options.tunables[kLargeOutputs]));
}

}  // namespace kw::cpu
