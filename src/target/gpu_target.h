// NVIDIA's GPUs as data.
#pragma once

#include <cstdint>
#include <string_view>

namespace kw {

inline constexpr int kWarpThreads = 32;
inline constexpr int kBlockWarps = 8;
inline constexpr int kBlockThreads = kBlockWarps * kWarpThreads;

struct GpuTarget {
  int architecture;      ///< 90 for sm_90.
  int64_t shared_bytes;  ///< The most that one block may have.
  /// A larger tile is cut. With 32 floats for each thread, several blocks share a multiprocessor.
  int64_t tile_bytes = 32 << 10;
  /// The same for a product, whose square of sums then takes 64 registers of each thread.
  int64_t product_side = 128;
  /// Less work than this, in the units of ir::estimate_work, is left to one block.
  double work_worth_sharing = 20'000;
};

/// Refuses one before sm_80, which lacks asynchronous copies and bfloat16.
GpuTarget gpu_target(int architecture);
/// By a name such as "sm_80". An empty one gives sm_90.
GpuTarget gpu_target(std::string_view name);

}  // namespace kw
