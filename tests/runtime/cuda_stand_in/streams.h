// Streams that do their work as late as CUDA allows, so that a missing dependency shows as a wrong result.
#pragma once

#include <functional>
#include <mutex>
#include <utility>

#include "runtime/cuda/api.h"

namespace stand_in {

inline constexpr int kInvalid = 1, kNoContext = 201, kLaunchFailed = 719, kNotDuringCapture = 900;

/// Every function of the driver holds it.
std::unique_lock<std::recursive_mutex> locked();
/// That of the thread's current context, or -1.
int current_device();
/// For a breach of the rules whose error the runtime might ignore.
[[noreturn]] void stop(const char* cause);

/// Adds a line such as "launch 7" to the log.
void note(const char* call, kw::cuda::Handle stream);

/// It gives 0, or an error for the next wait. Under a capture it is kept for each replay.
using Work = std::function<int()>;
int enqueue(kw::cuda::Handle stream, Work work);
/// Does the stream's work, and whatever that waits for.
void drain(kw::cuda::Handle stream);
bool is_capturing(kw::cuda::Handle stream);
/// Gives an error, and ends each capture in failure, if one is open. Unless `always`, the relaxed mode is exempt.
int forbid_during_capture(bool always);

template <typename T>
int give(T* place, std::type_identity_t<T> value) {
  *place = std::move(value);
  return 0;
}

}  // namespace stand_in

// NOLINTBEGIN(readability-identifier-naming): NVIDIA's names
namespace kw::cuda {
#define KW_DECLARE(name, ...) extern "C" int name(__VA_ARGS__);
KW_CUDA_DRIVER(KW_DECLARE)
}  // namespace kw::cuda
// NOLINTEND(readability-identifier-naming)
