#pragma once

#include <functional>
#include <optional>

#include "kernwright/dtype.h"

namespace kw {

class LaunchList;
namespace cuda {
struct DeferredChecks;
}

/// Gives memory on a GPU for a row-major tensor. The caller's library keeps it, in the order of the call's stream.
using Allocator = std::function<void*(DType, const Shape&, int device)>;

/// Where one call's work goes. An entry point chooses it once, and everything below takes it as an argument.
struct Stream {
  void* handle = nullptr;                    ///< The cudaStream_t of any work on a GPU. Null is the default one.
  LaunchList* recording = nullptr;           ///< If it is set, each launch is also added to it.
  cuda::DeferredChecks* deferred = nullptr;  ///< If it is set, launches on a GPU leave their wait to its owner.
  bool defers_errors = false;                ///< As in ContextOptions.
  const Allocator* allocator = nullptr;      ///< If it is set, new tensors on a GPU come from it.
};

/// For entry points alone: what set_cuda_stream and Recording have chosen for this thread. A `handle` that the caller
/// gave takes the place of the thread's.
Stream current_stream(std::optional<void*> handle = std::nullopt);
/// Null ends it.
void set_current_recording(LaunchList* recording);
/// The same, and it gives the one before.
const Allocator* set_current_allocator(const Allocator* allocator);

}  // namespace kw
