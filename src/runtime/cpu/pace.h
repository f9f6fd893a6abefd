// Notices that threads run at different speeds: on performance and efficiency cores, or beside a busy neighbour.
#pragma once

#include <algorithm>
#include <cstdint>

namespace kw {

/// What the threads of one parallel loop did.
class LoopPace {
 public:
  void add_thread(int64_t tasks, double seconds) {
    if (tasks == 0) return;
    tasks_ += static_cast<double>(tasks);
    seconds_ += seconds;
    slowest_ = std::max(slowest_, seconds / static_cast<double>(tasks));
  }
  /// The time for a task on the slowest thread, over that of the average task.
  double lag() const { return seconds_ > 0 ? slowest_ * tasks_ / seconds_ : 1; }

 private:
  double tasks_ = 0, seconds_ = 0, slowest_ = 0;
};

/// A running mean over loops, in which no single one decides.
class Pace {
 public:
  void add(const LoopPace& loop) { lag_ += (std::min(loop.lag(), kLargestLag) - lag_) / kLoopsRemembered; }
  bool is_uneven() const { return lag_ > kUnevenLag; }

 private:
  static constexpr double kUnevenLag = 1.15, kLargestLag = 1.5, kLoopsRemembered = 4;
  double lag_ = 1;
};

}  // namespace kw
