// How a kernel's error reaches the host: it writes to pinned memory, which each wait looks at.
#pragma once

#include <atomic>
#include <optional>
#include <thread>

#include "runtime/cuda/frame.h"
#include "runtime/cuda/module.h"
#include "runtime/cuda/queue.h"

namespace kw::cuda {

using Sites = std::shared_ptr<const std::vector<CheckSite>>;

struct Failure {
  CheckSite site;
  Fault fault;

  [[noreturn]] void raise(std::string_view addition = "") const;
};

/// Where the launches of one queue report. It is kept until they have ended, and any error of theirs has been taken.
class Report {
 public:
  static std::shared_ptr<Report> make(const Queue& queue);

  /// Gives Frame::first_site for a launch that may fail.
  int64_t expect_failure_of(const Sites& sites);
  // For these two, its launches have ended.
  std::optional<Failure> take();
  void forget_sites();
  /// Whether an error has been taken since this was last asked. The GPU's own record of it must then be cleared.
  bool was_taken() { return was_taken_.exchange(false); }
  bool has_failure() const;

  int device;
  std::shared_ptr<Resource> memory;  ///< Of a Fault.
  std::thread::id thread;            ///< None for a graph, which any thread may launch.

 private:
  ForkSafeMutex mutex_;
  std::vector<Sites> sites_;
  std::atomic<bool> was_taken_ = false;
};

/// As first_site, it marks a launch whose checks the host has settled.
inline constexpr int64_t kNoSites = -(int64_t{1} << 30);

/// Raises any error that has arrived from a graph or from this thread's launches.
void raise_failures(int device);
/// Waits for the stream, and then does the same. `purpose` is as for Queue::finish.
void wait(int device, const Stream& stream, std::string_view purpose);

}  // namespace kw::cuda
