#include "runtime/interruption.h"

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <ctime>
#include <future>
#include <thread>
#include <utility>

#include "runtime/float_mode.h"
#include "runtime/fork_safety.h"
#include "support/fail.h"

namespace kw {
namespace {

constexpr int64_t kMillisecondsBetweenChecks = 100;

struct InterruptionCheck {
  void (*call)() = nullptr;
  int64_t due = 0;  ///< 0 until the work first asks, so that a short launch never reads the clock.
};
thread_local InterruptionCheck interruption;

int64_t coarse_milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

struct AbandonedJob {
  std::future<void> end;
  pid_t process;
};

/// exit() would go on to destroy LLVM's statics under the job.
void exit_at_once_if_running(int status, void* pointer) {
  const std::unique_ptr<AbandonedJob> job(static_cast<AbandonedJob*>(pointer));
  if (job->process != getpid() || job->end.wait_for(std::chrono::seconds(0)) == std::future_status::ready) return;
  std::fflush(nullptr);
  _exit(status);
}

}  // namespace

Interruptible::Interruptible(void (*check)()) {
  // The work that was interrupted still has this thread's scratch memory.
  if (interruption.call != nullptr) fail("a signal handler cannot launch a kernel while it interrupts another");
  interruption = {check, 0};
}

Interruptible::~Interruptible() { interruption.call = nullptr; }

// A check may wait for a thread that is forking, and so must not be made by one that the fork waits for.
bool is_interruptible() { return interruption.call != nullptr && !ForkGuard::is_held(); }

void check_interruption() {
  if (!is_interruptible()) return;
  const int64_t now = coarse_milliseconds();
  if (now < interruption.due) return;
  if (std::exchange(interruption.due, now + kMillisecondsBetweenChecks) != 0) interruption.call();
}

void run_compilation(std::function<void()> job) {
  const auto run = [](std::function<void()>& pending) {
    const ForkGuard guard;
    const DefaultFloatMode mode;
    std::exchange(pending, nullptr)();  // what it owns is destroyed under the guard too
  };
  if (!is_interruptible()) return run(job);
  std::packaged_task<void()> task([run, job = std::move(job)]() mutable { run(job); });
  std::future<void> end = task.get_future();
  std::thread worker(std::move(task));
  try {
    while (end.wait_for(std::chrono::milliseconds(kMillisecondsBetweenChecks / 2)) != std::future_status::ready)
      check_interruption();
  } catch (...) {
    worker.detach();
    on_exit(exit_at_once_if_running, new AbandonedJob{std::move(end), getpid()});
    throw;
  }
  worker.join();
  end.get();
}

}  // namespace kw
