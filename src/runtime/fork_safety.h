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
