// Gives generated code its threads and its memory. This is all that a shipped kernel needs, so it uses no library but
// OpenMP, and without that runs on one thread.
#pragma once

#include <functional>

#include "runtime/abi.h"

namespace kw {

inline constexpr int kMaxThreads = 1024;

struct Executable {
  abi::Entry entry;
  abi::ScratchSizes scratch;
};

struct Fault {
  const abi::CheckSite* site;  ///< Null if there was none.
  std::array<int64_t, abi::kMaxFaultValues> values;
};

/// Is told of a launch as it runs, on the thread concerned.
class Watcher {
 public:
  virtual ~Watcher() = default;
  virtual const abi::CheckSite* volatile* marker(int thread) = 0;
  virtual void loop_starts(int64_t tasks, int threads) = 0;
  virtual void chunk_starts(int thread) = 0;
  virtual void chunk_ends(int thread, int64_t first_task, int64_t tasks) = 0;
};

/// A long launch calls `should_stop`, unless that is null, every few milliseconds on this thread, and ends with a fault
/// once it gives true.
Fault run_entry(const Executable& executable, const int64_t* arguments, int threads, decltype(abi::Frame::print) print,
                Watcher* watcher, bool (*should_stop)());

/// While `launches` runs, its threads wait for the next parallel loop without sleeping.
void keep_threads_awake(int threads, const std::function<void()>& launches);
void run_on_each_thread(int threads, const std::function<void()>& work);

}  // namespace kw
