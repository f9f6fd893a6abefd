// What autotuning may change in code for a GPU.
#pragma once

#include "target/tunables.h"

namespace kw::cuda {

/// A larger tile is cut. With 32 floats for each thread, several blocks share a multiprocessor.
inline constexpr Tunable kTileBytes{"cut", 32 << 10};
/// The same for a matmul, whose square accumulator then takes 64 registers of each thread.
inline constexpr Tunable kMatmulSide{"side", 128};

}  // namespace kw::cuda
