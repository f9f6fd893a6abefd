#include "ops/framework/delays.h"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <fstream>

namespace kw::ops {

Delays::Delays()
    : idle_(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count() -
            1e3 * static_cast<double>(std::clock()) / CLOCKS_PER_SEC) {
  std::error_code ignored;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    // Nanoseconds on a core, and then in a run queue.
    std::ifstream file(thread.path() / "schedstat");
    if (double running = 0, queued = 0; file >> running >> queued) queued_[thread.path()] = queued / 1e6;
  }
}

double Delays::queued_since(const Delays& earlier) const {
  double longest = 0;
  for (const auto& [thread, queued] : queued_)
    longest = std::max(longest, queued - (earlier.queued_.contains(thread) ? earlier.queued_.at(thread) : 0));
  return longest;
}

double Delays::lost_since(const Delays& earlier) const {
  return std::max(queued_since(earlier), idle_ - earlier.idle_);
}

}  // namespace kw::ops
