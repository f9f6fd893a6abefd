// One kernel's code for GPUs: a piece for each device and each combination of layouts.
#pragma once

#include <atomic>

#include "compiler/disk_cache.h"
#include "runtime/cuda/launch.h"
#include "runtime/fork_safety.h"

namespace kw {

class GpuCode {
 public:
  GpuCode(const ir::Kernel& kernel, DiskCache& disk) : kernel_(kernel), disk_(disk) {}

  std::shared_ptr<const cuda::Executable> executable(int device, const Layouts& layouts);

  // Pieces that NVRTC compiled, and that were found on disk.
  std::atomic<int> compiled = 0, loaded = 0;
  std::atomic<int64_t> scratch_bytes = 0;  ///< The most that one block needs.

 private:
  const ir::Kernel& kernel_;
  DiskCache& disk_;
  ForkSafeMutex mutex_;
  std::vector<std::pair<Layouts, std::shared_ptr<const cuda::Executable>>> pieces_;
};

}  // namespace kw
