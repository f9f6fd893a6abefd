// Runs generated code on a GPU: its memory, its errors and what it prints.
#pragma once

#include <atomic>
#include <functional>

#include "runtime/binding.h"
#include "runtime/cuda/faults.h"
#include "runtime/launch_list.h"

namespace kw::cuda {

/// What a kernel gets at first for local tensors whose sizes depend on data.
inline constexpr int64_t kGridLocalBytes = 64 << 20;
inline constexpr int64_t kBlockLocalBytes = 256 << 10;

struct Executable {
  Executable(Module generated, const std::string& cubin, int device);

  Module module;
  Sites sites;  ///< The module's, which an error may outlast.
  int device;
  bool prints;
  std::shared_ptr<Resource> owner;
  Handle function = nullptr;
  int resident_blocks = 0;
  /// Of the pools, where the host cannot tell. They grow when a launch finds them too small.
  mutable std::atomic<int64_t> grid_bytes, block_bytes;
};

/// What the host can tell of a launch from its sizes and scalars.
struct Forecast {
  bool may_fail = true;
  std::optional<int64_t> grid_bytes{}, block_bytes{};  ///< Enough for each pool.
  std::optional<int64_t> tasks{};                      ///< The most of any parallel loop.
  std::optional<Failure> failure{};                    ///< A check that is sure to fail.
  bool fails_first = false;                            ///< Whether no check on data comes before that.
};

/// It waits for the kernel if that prints or writes the host's memory. It also waits if a check on data may fail,
/// unless the stream is being captured or defers errors.
void launch(const std::shared_ptr<const Executable>& code, const ir::Kernel& kernel, const Binding& binding,
            const Layouts& layouts, const Forecast& forecast, const Stream& stream);

/// For repeats of that launch. It is empty if they would have to copy tensors or tables, or look at their alignment.
DeviceCall bind_launch(const std::shared_ptr<const Executable>& code, const ir::Kernel& kernel, const Binding& binding,
                       const Layouts& layouts, const Forecast& forecast, bool defers_errors);

/// Launches on the stream that `launches` is given leave their waits until it ends. The first error is thrown then.
void without_waiting(Stream stream, const std::function<void(const Stream&)>& launches);
/// The same, between two events.
double milliseconds_of(int device, const Stream& stream, const std::function<void(const Stream&)>& launches);

}  // namespace kw::cuda
