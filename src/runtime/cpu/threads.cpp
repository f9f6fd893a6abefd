#include "runtime/cpu/threads.h"

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/cpu/pace.h"
#include "runtime/cpu/sharing.h"
#include "runtime/float_mode.h"
#include "target/grid.h"

namespace kw {
namespace {

using Clock = std::chrono::steady_clock;

/// Work that takes a few microseconds: less than this is not worth waking a thread for.
constexpr double kWorkPerThread = 100'000;
/// A loop with less than this, some hundreds of microseconds, says more about waking threads than about their speed.
constexpr double kWorkWorthTiming = 200 * kWorkPerThread;
/// Chunks start at this share of a thread's work, and shrink to this share of that, so that all threads end together.
constexpr int64_t kChunksPerThread = 8;

/// Of the loops that this thread has launched. It decides how work is cut, which changes no result.
thread_local Pace pace;

/// One task for each thread would leave the quick ones waiting.
int64_t task_count_for_uneven_threads(int64_t tasks, int64_t most, int64_t threads) {
  constexpr int64_t kTasksPerThread = 4;
  return task_count_for_threads(tasks, most, kTasksPerThread * threads);
}

// What a thread may keep from launch to launch. The calling one also holds what lies outside parallel loops.
constexpr int64_t kKeptByCaller = 32 << 20;
constexpr int64_t kKeptByHelper = 8 << 20;

/// Memory that is kept, so that a launch like an earlier one allocates nothing.
class Arena {
 public:
  /// Counts its growth in `total`.
  std::byte* reserve(int64_t bytes, int64_t& total) noexcept {
    if (bytes > size_) {
      memory_.reset();
      total -= std::max<int64_t>(size_, 0);
      const size_t rounded = (static_cast<size_t>(bytes) / abi::kScratchAlignment + 1) * abi::kScratchAlignment;
      memory_.reset(static_cast<std::byte*>(std::aligned_alloc(abi::kScratchAlignment, rounded)));
      size_ = memory_ ? bytes : -1;
      total += std::max<int64_t>(size_, 0);
    }
    return memory_.get();
  }

 private:
  struct Free {
    void operator()(std::byte* memory) const { std::free(memory); }
  };
  std::unique_ptr<std::byte, Free> memory_;
  int64_t size_ = -1;
};

struct ThreadMemory {
  Arena shared;
  Arena own;
  std::vector<Arena> locals;
  int64_t bytes = 0;

  void release_above(int64_t most) {
    if (bytes > most) *this = {};
  }
};
thread_local ThreadMemory memory;

struct LaunchFrame : abi::Frame {
  int64_t scratch_per_thread;
  Watcher* watcher;
  bool (*should_stop)();  ///< Null on all but the calling thread.
  std::atomic<bool>* is_stopped;
  std::atomic<bool>* has_failed;
  std::atomic<bool>* has_waited;
};

constexpr abi::CheckSite kInterrupted{nullptr, "the launch was interrupted", 0, 0};
constexpr abi::CheckSite kOutOfMemory{nullptr, "there is not enough memory for {} bytes of scratch; use smaller tiles",
                                      0, 1};

bool reserve_scratch(abi::Frame& frame, Arena& arena, int64_t bytes) {
  frame.scratch = arena.reserve(bytes, memory.bytes);
  if (frame.scratch != nullptr) return true;
  frame.fault = &kOutOfMemory;
  frame.fault_values = {bytes};
  return false;
}

void* allocate_local(abi::Frame* /*frame*/, int64_t tensor, int64_t bytes) {
  if (std::ssize(memory.locals) <= tensor) memory.locals.resize(tensor + 1);
  return memory.locals[tensor].reserve(bytes, memory.bytes);
}

int32_t refuel(abi::Frame* frame) {
  const auto& launch = *static_cast<LaunchFrame*>(frame);
  frame->fuel = abi::kFuel;
  if (!*launch.is_stopped && launch.should_stop != nullptr && launch.should_stop()) *launch.is_stopped = true;
  if (!*launch.is_stopped) return 0;
  frame->fault = &kInterrupted;
  return 1;
}

int32_t wait_for_others(abi::Frame* frame) {
  const auto& launch = *static_cast<LaunchFrame*>(frame);
  *launch.has_waited = true;
  std::this_thread::yield();
  return *launch.has_failed ? 1 : refuel(frame);
}

template <typename Condition>
void spin_until(const Condition& holds) {
  // After this many looks, the thread that is awaited may be waiting for this core.
  constexpr int kPatience = 20'000;
  for (int64_t looks = 0; !holds(); ++looks) {
    if (looks > kPatience) std::this_thread::yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }
}

/// Hands out chunks in order. A fault stops later chunks only, so the error is the same whatever the timing.
class ParallelLoop {
 public:
  ParallelLoop(LaunchFrame& parent, abi::Task task, const void* closure, int64_t count, int threads, LoopPace* timing)
      : parent_(parent),
        prototype_(parent),
        task_(task),
        closure_(closure),
        count_(count),
        chunk_(threads == 1 ? count : std::max<int64_t>(1, count / (threads * kChunksPerThread))),
        threads_(threads),
        timing_(timing),
        first_fault_(count) {}

  /// Takes ever larger chunks on the calling thread, but none after the deadline. Gives whether any are left.
  bool start_alone(Clock::time_point deadline) {
    LaunchFrame frame = prototype_;
    bool is_sound = reserve_scratch(frame, memory.own, prototype_.scratch_per_thread);
    int64_t begin = 0;
    for (int64_t tasks = chunk_; is_sound && begin < count_ && (begin == 0 || Clock::now() < deadline);
         tasks = 2 * begin) {
      const int64_t end = begin + std::min(tasks, count_ - begin);
      is_sound = task_(closure_, &frame, std::exchange(begin, end), end) == 0;
    }
    if (!is_sound) record_fault(frame, 0);
    parent_.fuel = frame.fuel;
    next_ = begin;
    return is_sound && begin < count_;
  }

  void work(int thread) {
    LaunchFrame frame = prototype_;
    if (thread == 0) {
      take_chunks(frame, 0);
      parent_.fuel = frame.fuel;
      if (frame.should_stop != nullptr) await_helpers(frame);
      return;
    }
    const DefaultFloatMode mode;
    frame.should_stop = nullptr;
    ++busy_helpers_;
    take_chunks(frame, thread);
    --busy_helpers_;
    memory.release_above(kKeptByHelper);
  }

 private:
  void take_chunks(LaunchFrame& frame, int thread) {
    Watcher* watcher = prototype_.watcher;
    if (watcher != nullptr) frame.marker = watcher->marker(thread);
    if (!reserve_scratch(frame, memory.own, prototype_.scratch_per_thread)) return record_fault(frame, 0);
    const Clock::time_point start = timing_ != nullptr ? Clock::now() : Clock::time_point();
    int64_t chunk = chunk_, done = 0;
    // Unsigned, because the counter runs past the end. Its locked addition also publishes streamed stores.
    for (uint64_t next = next_.fetch_add(chunk); next < first_fault_; next = next_.fetch_add(chunk)) {
      const auto begin = static_cast<int64_t>(next);
      const int64_t tasks = std::min(chunk, count_ - begin);
      if (watcher != nullptr) watcher->chunk_starts(thread);
      if (task_(closure_, &frame, begin, begin + tasks) != 0) return record_fault(frame, next);
      if (watcher != nullptr) watcher->chunk_ends(thread, begin, tasks);
      done += tasks;
      chunk = std::clamp((count_ - begin - tasks) / (3 * threads_), part_count(chunk_, kChunksPerThread), chunk_);
    }
    if (timing_ == nullptr) return;
    const std::chrono::duration<double> busy = Clock::now() - start;
    const std::lock_guard lock(mutex_);
    timing_->add_thread(done, busy.count());
  }

  /// Only the calling thread can learn of an interruption, and in OpenMP's barrier it would not.
  void await_helpers(LaunchFrame& frame) {
    constexpr int64_t kLooksBetweenChecks = 256, kLooksBeforeSleeping = 100'000;
    int64_t looks = 0;
    spin_until([&] {
      if (++looks % kLooksBetweenChecks == 0) refuel(&frame);
      if (looks > kLooksBeforeSleeping) std::this_thread::sleep_for(std::chrono::microseconds(100));
      return busy_helpers_ == 0;
    });
  }

  void record_fault(const abi::Frame& frame, uint64_t begin) {
    const std::lock_guard lock(mutex_);
    if (frame.fault == nullptr || begin >= first_fault_) return;  // without a fault, it gave up waiting
    *prototype_.has_failed = true;
    first_fault_ = begin;
    parent_.fault = frame.fault;
    parent_.fault_values = frame.fault_values;
  }

  LaunchFrame& parent_;
  const LaunchFrame prototype_;
  abi::Task task_;
  const void* closure_;
  int64_t count_;
  int64_t chunk_;  // the largest
  int64_t threads_;
  LoopPace* timing_;  // or null
  std::atomic<uint64_t> next_ = 0;
  std::atomic<uint64_t> first_fault_;
  std::atomic<int> busy_helpers_ = 0;
  std::mutex mutex_;
};

/// Threads that stay in one OpenMP region, and take each loop that the first posts.
class Team {
 public:
  void share(ParallelLoop& loop) {
    loop_ = &loop;
    ++posts_;
    loop.work(0);
    // One that has not looked yet will find nothing, so it is not waited for.
    loop_ = nullptr;
    spin_until([&] { return helpers_ == 0; });
  }

  void help(int thread) {
    for (uint64_t seen = 0; !is_over_;) {
      spin_until([&] { return posts_ != seen; });
      seen = posts_;
      ++helpers_;
      if (ParallelLoop* loop = loop_) loop->work(thread);
      --helpers_;
    }
  }

  void disband() {
    is_over_ = true;
    ++posts_;
  }

 private:
  std::atomic<ParallelLoop*> loop_ = nullptr;
  std::atomic<uint64_t> posts_ = 0;
  std::atomic<int> helpers_ = 0;
  std::atomic<bool> is_over_ = false;
};
thread_local Team* team = nullptr;

#if defined(__SANITIZE_THREAD__)
/// The thread sanitizer cannot see how OpenMP's threads wait for each other.
template <typename Work>
void on_threads(int threads, const Work& work) {
  std::vector<std::jthread> others;
  for (int thread = 1; thread < threads; ++thread) others.emplace_back([&work, thread] { work(thread); });
  work(0);
}
#elif defined(_OPENMP)
/// A child process has none of OpenMP's threads and would wait for them for ever, so they are ended before a fork.
/// Another library may have started them, so this does not wait for a launch.
void end_threads() noexcept { omp_pause_resource_all(omp_pause_soft); }
[[maybe_unused]] const int kForkHandler = pthread_atfork(end_threads, nullptr, nullptr);

template <typename Work>
void on_threads(int threads, const Work& work) {
#pragma omp parallel num_threads(threads)
  work(omp_get_thread_num());
}
#else
template <typename Work>
void on_threads(int /*threads*/, const Work& work) {
  work(0);
}
#endif

/// Of the loops that this thread has launched. One that loses its place in the table starts afresh.
Sharing& sharing_of(abi::Task task, int64_t count, int64_t work) {
  constexpr int kBits = 8;
  constexpr uint64_t kMixer = 0x9E3779B97F4A7C15;
  thread_local std::array<std::pair<uint64_t, Sharing>, 1 << kBits> table;
  const uint64_t key =
      (((reinterpret_cast<uintptr_t>(task) + (team != nullptr ? 1 : 0)) * kMixer + count) * kMixer + work) * kMixer;
  auto& entry = table[key >> (64 - kBits)];
  if (entry.first != key) entry = {key, {}};
  return entry.second;
}

int32_t run_parallel(abi::Frame* frame, abi::Task task, const void* closure, int64_t count, int64_t work) {
  if (count == 0) return 0;
  const double all_work = static_cast<double>(count) * static_cast<double>(work);
  auto& launch = *static_cast<LaunchFrame*>(frame);
  // All or one: OpenMP is slow to change the size of its team.
  const int threads = count > 1 && all_work >= 2 * kWorkPerThread ? static_cast<int>(frame->workers) : 1;
  if (launch.watcher != nullptr) launch.watcher->loop_starts(count, threads);
  Sharing* sharing = threads > 1 && launch.watcher == nullptr ? &sharing_of(task, count, work) : nullptr;
  const bool starts_alone = sharing != nullptr && !sharing->uses_threads();
  const bool wants_time = sharing != nullptr && sharing->wants_time();
  const Clock::time_point start = wants_time ? Clock::now() : Clock::time_point();
  const bool is_timed = threads > 1 && !starts_alone && all_work >= kWorkWorthTiming * threads;
  LoopPace timing;
  ParallelLoop loop(launch, task, closure, count, threads, is_timed ? &timing : nullptr);
  const auto share = [&] {
    team != nullptr ? team->share(loop) : on_threads(threads, [&](int thread) { loop.work(thread); });
  };
  if (threads == 1)
    loop.work(0);
  else if (!starts_alone || loop.start_alone(start + Sharing::kLongestAlone))
    share();
  // Tasks that wait for each other may need their threads, so such a run starts the learning again.
  if (sharing != nullptr && *launch.has_waited)
    *sharing = {};
  else if (sharing != nullptr)
    sharing->add(wants_time ? Clock::now() - start : Clock::duration());
  if (is_timed) pace.add(timing);
  if (*launch.is_stopped) frame->fault = &kInterrupted;
  return frame->fault != nullptr ? 1 : 0;
}

}  // namespace

Fault run_entry(const Executable& executable, const int64_t* arguments, int threads, decltype(abi::Frame::print) print,
                Watcher* watcher, bool (*should_stop)()) {
  const DefaultFloatMode mode;
  std::atomic<bool> is_stopped = false, has_failed = false, has_waited = false;
  LaunchFrame frame{{nullptr,
                     threads,
                     run_parallel,
                     allocate_local,
                     pace.is_uneven() ? task_count_for_uneven_threads : task_count_for_threads,
                     print,
                     watcher != nullptr ? watcher->marker(0) : nullptr,
                     nullptr,
                     {},
                     abi::kFuel,
                     refuel,
                     wait_for_others},
                    executable.scratch.per_thread,
                    watcher,
                    should_stop,
                    &is_stopped,
                    &has_failed,
                    &has_waited};
  if (reserve_scratch(frame, memory.shared, executable.scratch.shared)) executable.entry(arguments, &frame);
#ifdef __x86_64__
  __builtin_ia32_sfence();  // for stores that were streamed outside any parallel loop
#endif
  memory.release_above(kKeptByCaller);
  return {frame.fault, frame.fault_values};
}

void run_on_each_thread(int threads, const std::function<void()>& work) {
  on_threads(threads, [&](int /*thread*/) { work(); });
}

void keep_threads_awake(int threads, const std::function<void()>& launches) {
  if (threads == 1 || team != nullptr) return launches();
  Team awake;
  std::exception_ptr thrown;
  on_threads(threads, [&](int thread) {
    if (thread > 0) return awake.help(thread);
    team = &awake;
    try {
      launches();
    } catch (...) {
      thrown = std::current_exception();
    }
    team = nullptr;
    awake.disband();
  });
  if (thrown) std::rethrow_exception(thrown);
}

}  // namespace kw
