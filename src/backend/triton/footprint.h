// How much of a chip's on-core memories a Triton program takes. docs/ascend-triton-kernels.md has the rules.
#pragma once

#include "frontend/ttir/constructs.h"
#include "target/target_info.h"

namespace kw::triton {

/// A temporary names the value whose operation needs it.
struct LiveTile {
  ir::Value value;
  int64_t bytes;
  ir::Location location;
  std::string what;  ///< Such as "load of x, float32<8x64>".
};

/// Where a buffer lies, and from which step of the program to which.
struct PlacedTile {
  LiveTile tile;
  int first, last;
  int64_t offset = 0;
};

/// What one line of source takes of a memory.
struct LineUse {
  ir::Location location;
  int64_t added_bytes = 0;  ///< Of the buffers that it is the first to write.
  int64_t live_bytes = 0;   ///< The most that are live while it runs.
};

/// The counts include the gaps that placing the buffers leaves, so they may be more than what is live at the peak.
struct BufferUse {
  std::string_view memory;
  int64_t capacity;
  int64_t bytes;                           ///< With single buffers.
  int64_t doubled_bytes;                   ///< With double buffers.
  std::vector<LiveTile> at_peak;           ///< Of the doubled count, from the largest.
  std::vector<LiveTile> at_single_peak{};  ///< Of the other.
  // With double buffers.
  std::vector<PlacedTile> placed{};
  std::vector<LineUse> lines{};  ///< In the order in which they first run.
};

/// `program` has the form that the importer of TTIR gives: every tile is full, and every access is indexed. The
/// memories are ub, l1 and l0c for an Ascend chip, and shared and registers for a GPU.
std::vector<BufferUse> footprint(const ir::Kernel& program, const TargetInfo& target,
                                 const ttir::Constructs& constructs = {});

}  // namespace kw::triton
