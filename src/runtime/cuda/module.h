#pragma once

#include "ir/ir.h"

namespace kw::cuda {

/// A source may start with this, and then the number of blocks that should share a multiprocessor's registers.
inline constexpr std::string_view kLeastBlocks = "#define KW_LEAST_BLOCKS ";
/// It is in a source that multiplies with wgmma, which NVRTC takes only for the very architecture.
inline constexpr const char* kWarpgroups = "#define KW_WARPGROUPS  // compile for sm_90a\n";
inline constexpr const char* kEntryName = "kw_kernel";

/// A place where a kernel can fail or print.
struct CheckSite {
  enum class Kind : uint8_t { check, grid_memory, block_memory, print };

  Kind kind;
  ir::Location location;
  std::string message;
  size_t value_count = 0;  ///< Or the rank of what is printed. A lack of memory gives the bytes that its pool needs.
  DType dtype = f32;       ///< Of what is printed.
};

/// A description of a tensor by which Hopper's copy engine (TMA) fetches boxes of it, and swizzles them.
struct TensorMap {
  int tensor;
  std::vector<int> axes;  ///< From the contiguous one, along which a box is one strip.
  int64_t lines;          ///< Of a box, along the second.

  bool operator==(const TensorMap&) const = default;
};

/// A kernel as CUDA C++, and what its launch must provide.
struct Module {
  std::string source;
  std::vector<CheckSite> sites;
  int threads = 0;  ///< Of a block.
  int64_t shared_bytes = 0;
  int64_t grid_bytes = 0;  ///< Of each pool, before any local tensor.
  int64_t block_bytes = 0;
  bool has_grid_barrier = false;  ///< Then all its blocks must be resident.
  bool has_tasks_for_threads = false;
  bool uses_pools = false;  ///< Or looks for failures while it waits for a lock.
  /// They are the last arguments, after one that says whether they are valid.
  std::vector<TensorMap> tensor_maps{};
  size_t argument_words = 1;
};

}  // namespace kw::cuda
