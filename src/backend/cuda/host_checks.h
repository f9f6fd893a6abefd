// Settles a kernel's checks on the host, so that its launch need not wait to learn of them.
#pragma once

#include "runtime/cuda/launch.h"
#include "runtime/shared_cache.h"

namespace kw::cuda {

class HostChecks {
 public:
  /// `module` was generated from `lowered`.
  HostChecks(ir::Kernel lowered, const Module& module);

  /// `kernel` is the one that `binding` is for.
  std::shared_ptr<const Forecast> forecast(const ir::Kernel& kernel, const Binding& binding) const;

 private:
  static constexpr size_t kMostShapes = 256;

  ir::Kernel scalars_;  // the kernel without its tiles
  int64_t grid_bytes_, block_bytes_;
  mutable SharedCache<std::vector<int64_t>, std::shared_ptr<const Forecast>> known_{kMostShapes};
};

}  // namespace kw::cuda
