// Lets a host that handles signals itself, as Python does, end long work.
#pragma once

#include <functional>
#include <memory>
#include <optional>

namespace kw {

/// While it lives, long work on this thread calls `check` about ten times a second. What that throws ends the work, and
/// reaches the caller.
class Interruptible {
 public:
  explicit Interruptible(void (*check)());
  ~Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
};

bool is_interruptible();
/// For long work to call often. It takes a few nanoseconds unless a check is due.
void check_interruption();

/// For a compilation, which cannot be stopped halfway. An interruption leaves `job` to finish on a thread of its own,
/// so it must own all that it uses. It runs in the default float mode, and a fork waits for it.
void run_compilation(std::function<void()> job);

template <typename Job>
auto result_of_compilation(Job job) {
  const auto result = std::make_shared<std::optional<decltype(job())>>();
  run_compilation([result, job = std::move(job)] { result->emplace(job()); });
  return std::move(result->value());
}

}  // namespace kw
