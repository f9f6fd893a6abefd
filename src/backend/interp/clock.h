// Orders the accesses of a launch, so that those of two parallel iterations can be told apart.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

namespace kw::interp {

/// Time advances at each iteration of a parallel loop and at each atomic, and starts at 1.
class Clock {
 public:
  /// Stands for all that the atomics at one place have published.
  using Release = int32_t;
  static constexpr Release kNothing = -1;

  int64_t now() const { return now_; }
  void enter_parallel(bool independent);
  void next_iteration();
  void leave_parallel();
  bool in_program() const { return !loops_.empty() && loops_.back().in_program; }

  /// An atomic publishes what its iteration has done so far, beside what `last` did. If the iteration `learns` the
  /// old value, it may be taking a lock, so all of that now counts as being in its past.
  Release synchronise(Release last, bool learns);
  /// Ends the moment of an atomic, which has published that moment too.
  void tick() { ++now_; }

  /// Whether `time` fell in another iteration of a parallel loop that is still running, and no atomics order the two.
  bool concurrent(int64_t time);

 private:
  struct Loop {
    int64_t start;
    int64_t iteration_start;
    Release known_before;
    bool in_program;
  };
  /// A stretch of one iteration. Those that it leads to all ended before it did.
  struct Published {
    int64_t begin, end;
    Release known, earlier;
    int64_t last_search = 0;
  };

  void know(Release release);
  bool is_known(int64_t time);

  int64_t now_ = 1;
  std::vector<Loop> loops_;
  std::vector<Published> published_;
  Release known_ = kNothing;
  bool owns_last_ = false;  // whether this iteration published the last
  int64_t searches_ = 0;
  std::unordered_map<int64_t, bool> answers_;  // of is_known
};

}  // namespace kw::interp
