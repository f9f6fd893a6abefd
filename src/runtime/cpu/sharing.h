// Learns whether a short parallel loop is quicker on the calling thread alone. Waking threads and moving cache lines
// cost from one to ten microseconds, by the machine and by where its threads run, so no estimate of the work can tell.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace kw {

/// The choice for one loop. Now and then it times a few runs in the way that it has chosen, and as many in the other.
class Sharing {
 public:
  using Time = std::chrono::nanoseconds;
  /// After this the other threads are called in, because the same loop may suddenly be given far more work.
  static constexpr Time kLongestAlone = std::chrono::microseconds(40);

  bool uses_threads() const { return uses_threads_ != (step_ >= kRunsInTrial); }
  bool wants_time() const { return !uses_threads_ || step_ >= 0; }

  /// After each run. The time counts only if it was wanted.
  void add(Time time) {
    if (!uses_threads() && time > kLongestAlone) return settle(true, time);
    if (step_ < 0) return void(++step_);
    Time& best = step_ < kRunsInTrial ? chosen_ : other_;
    best = step_ % kRunsInTrial == 0 ? time : std::min(best, time);
    if (++step_ == kRunsInTrial && chosen_ > kLongestAlone) return settle(true, {});
    if (step_ == 2 * kRunsInTrial)
      settle(uses_threads() == (other_ < chosen_), kRunsInTrial * std::max(chosen_, other_));
  }

 private:
  static constexpr int kRunsInTrial = 3;  // the first of them finds its data in other caches
  /// The runs until the next trial take so many times as long as the slower way has just taken.
  static constexpr int64_t kPatience = 50, kFewestRunsBetween = 100, kMostRunsBetween = 100'000;

  void settle(bool uses_threads, Time wasted) {
    const int64_t runs = kPatience * wasted / std::max<Time>(std::min(chosen_, other_), std::chrono::microseconds(1));
    uses_threads_ = uses_threads;
    step_ = -static_cast<int>(std::clamp(runs, kFewestRunsBetween, kMostRunsBetween));
  }

  bool uses_threads_ = true;
  int step_ = -1;  // of the trial; before that it counts up to 0
  Time chosen_ = kLongestAlone, other_ = kLongestAlone;
};

}  // namespace kw
