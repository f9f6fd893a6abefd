#pragma once

#include <optional>

namespace kw {

class LaunchList;
namespace cuda {
struct DeferredChecks;
}

/// Where one call's work goes. An entry point chooses it once, and everything below takes it as an argument.
struct Stream {
  void* handle = nullptr;                    ///< The cudaStream_t of any work on a GPU. Null is the default one.
  LaunchList* recording = nullptr;           ///< If it is set, each launch is also added to it.
  cuda::DeferredChecks* deferred = nullptr;  ///< If it is set, a launch on a GPU does not wait to learn of errors.
};

/// For entry points alone: what set_cuda_stream and Recording have chosen for this thread. A `handle` that the caller
/// gave takes the place of the thread's.
Stream current_stream(std::optional<void*> handle = std::nullopt);
/// Null ends it.
void set_current_recording(LaunchList* recording);

}  // namespace kw
