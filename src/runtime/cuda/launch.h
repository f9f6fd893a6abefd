// Runs generated code on a GPU: its memory, its errors and what it prints.
#pragma once

#include <atomic>
#include <functional>

#include "runtime/binding.h"
#include "runtime/cuda/api.h"
#include "runtime/cuda/module.h"

namespace kw::cuda {

/// What a kernel that has local tensors gets for them at first.
inline constexpr int64_t kGridLocalBytes = 64 << 20;
inline constexpr int64_t kBlockLocalBytes = 256 << 10;

struct Executable {
  Executable(Module generated, const std::string& cubin, int device);

  Module module;
  int device;
  std::shared_ptr<void> owner;
  Handle function = nullptr;
  int resident_blocks = 0;
  /// Of the pools. They grow when a launch finds them too small.
  mutable std::atomic<int64_t> grid_bytes, block_bytes;
};

/// It waits for the kernel if that has checks, prints, or writes the host's memory.
void launch(const std::shared_ptr<const Executable>& code, const ir::Kernel& kernel, const Binding& binding,
            const Layouts& layouts, const Stream& stream);

/// Launches on the stream that `launches` is given do not wait for their checks. The first error is thrown at the end.
void without_waiting(Stream stream, const std::function<void(const Stream&)>& launches);
/// The same, between two events.
double milliseconds_of(int device, const Stream& stream, const std::function<void(const Stream&)>& launches);

}  // namespace kw::cuda
