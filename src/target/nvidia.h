// NVIDIA's GPUs.
#pragma once

#include "target/target_info.h"

namespace kw {

inline constexpr int kWarpThreads = 32;
/// Unless a kernel is autotuned.
inline constexpr int kBlockWarps = 8;
inline constexpr int kBlockThreads = kBlockWarps * kWarpThreads;
/// About one for each multiprocessor of the largest GPUs. Work is divided by this, so that every GPU gives the same
/// bits.
inline constexpr int64_t kEnoughBlocks = 128;

/// The rows that a warpgroup multiplies, and the warps that it has.
inline constexpr int64_t kWarpgroupRows = 64;
inline constexpr int kWarpgroupWarps = 4;
/// Of an H100 or an H200 on its own board (SXM).
inline constexpr int64_t kHopperMultiprocessors = 132;

/// Whether it has wgmma, which is Hopper's alone.
inline bool has_warpgroups(const TargetInfo& target) { return target.name == "sm_90"; }

/// For "sm_80" and later. Earlier ones lack asynchronous copies and bfloat16.
TargetInfo nvidia_target(std::string_view name);

}  // namespace kw
