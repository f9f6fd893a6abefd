// A forked child has only the thread that forked, so it must inherit no lock that another held, in our code or LLVM's.
#pragma once

#include <mutex>

namespace kw {

/// While any lives, a fork on another thread waits.
class ForkGuard {
 public:
  ForkGuard() { enter(); }
  ~ForkGuard() { leave(); }
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;

  /// By this thread.
  static bool is_held();

 private:
  friend class ForkSafeMutex;
  static void enter();
  static void leave();
};

/// Lifts this thread's guards, around a call that may wait for a lock which a forking thread holds, such as Python's.
class ForkGuardPause {
 public:
  ForkGuardPause();
  ~ForkGuardPause();
  ForkGuardPause(const ForkGuardPause&) = delete;
  ForkGuardPause& operator=(const ForkGuardPause&) = delete;

 private:
  int guards_;
};

/// For whatever outlives a call, in place of std::mutex.
class ForkSafeMutex {
 public:
  void lock() {
    ForkGuard::enter();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    ForkGuard::leave();
  }

 private:
  std::mutex mutex_;
};

}  // namespace kw
