#include "runtime/launch.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>

#include "ir/faults.h"
#include "runtime/print.h"
#include "target/grid.h"

namespace kw {
namespace {

static_assert(abi::kMaxFaultValues >= ir::kMaxCheckValues);

/// Work that takes a few microseconds: less than this is not worth waking a thread for.
constexpr double kWorkPerThread = 100'000;
constexpr int64_t kChunksPerThread = 8;

/// Memory that only grows, so that a launch like an earlier one allocates nothing.
class Arena {
 public:
  std::byte* reserve(int64_t bytes) noexcept {
    if (bytes > size_) {
      memory_.reset();
      const size_t rounded = (static_cast<size_t>(bytes) / abi::kScratchAlignment + 1) * abi::kScratchAlignment;
      memory_.reset(static_cast<std::byte*>(std::aligned_alloc(abi::kScratchAlignment, rounded)));
      size_ = memory_ ? bytes : -1;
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
};
thread_local ThreadMemory memory;

struct LaunchFrame : abi::Frame {
  int64_t scratch_per_thread;
};

constexpr abi::Site kOutOfMemory{nullptr, "there is not enough memory for {} bytes of scratch; use smaller tiles", 0,
                                 1};

bool reserve_scratch(abi::Frame& frame, Arena& arena, int64_t bytes) {
  frame.scratch = arena.reserve(bytes);
  if (frame.scratch != nullptr) return true;
  frame.fault = &kOutOfMemory;
  frame.fault_values = {bytes};
  return false;
}

void* allocate_local(abi::Frame* /*frame*/, int64_t tensor, int64_t bytes) {
  if (std::ssize(memory.locals) <= tensor) memory.locals.resize(tensor + 1);
  return memory.locals[tensor].reserve(bytes);
}

void print_local(const char* label, const void* data, int64_t dtype, int64_t rank, const int64_t* sizes) {
  print_tensor(label, Tensor::view(data, static_cast<DType>(dtype), {sizes, sizes + rank}));
}

/// Hands out chunks in order. A fault stops later chunks only, so the error is the same whatever the timing.
class ParallelLoop {
 public:
  ParallelLoop(LaunchFrame& parent, abi::Task task, const void* closure, int64_t count, int threads)
      : parent_(parent),
        prototype_(parent),
        task_(task),
        closure_(closure),
        count_(count),
        chunk_(threads == 1 ? count : std::max<int64_t>(1, count / (threads * kChunksPerThread))),
        first_fault_(count) {}

  void work() {
    abi::Frame frame = prototype_;
    if (!reserve_scratch(frame, memory.own, prototype_.scratch_per_thread)) return record_fault(frame, 0);
    // Unsigned, because the counter runs past the end. Its locked addition also publishes streamed stores.
    for (uint64_t next = next_.fetch_add(chunk_); next < first_fault_; next = next_.fetch_add(chunk_)) {
      const auto begin = static_cast<int64_t>(next);
      if (task_(closure_, &frame, begin, begin + std::min(chunk_, count_ - begin)) != 0)
        return record_fault(frame, next);
    }
  }

 private:
  void record_fault(const abi::Frame& frame, uint64_t begin) {
    const std::lock_guard lock(mutex_);
    if (begin >= first_fault_) return;
    first_fault_ = begin;
    parent_.fault = frame.fault;
    parent_.fault_values = frame.fault_values;
  }

  LaunchFrame& parent_;
  const LaunchFrame prototype_;
  abi::Task task_;
  const void* closure_;
  int64_t count_;
  int64_t chunk_;
  std::atomic<uint64_t> next_ = 0;
  std::atomic<uint64_t> first_fault_;
  std::mutex mutex_;
};

/// A child process has none of OpenMP's threads and would wait for them for ever, so they are ended before a fork.
/// Another library may have started them, so this does not wait for a launch.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork([]() noexcept { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);

int32_t run_parallel(abi::Frame* frame, abi::Task task, const void* closure, int64_t count, int64_t work) {
  if (count == 0) return 0;
  const double worth_waking = static_cast<double>(count) * static_cast<double>(work) / kWorkPerThread;
  // All or one: OpenMP is slow to change the size of its team.
  const int threads = count > 1 && worth_waking >= 2 ? static_cast<int>(frame->workers) : 1;
  ParallelLoop loop(*static_cast<LaunchFrame*>(frame), task, closure, count, threads);
  if (threads == 1) {
    loop.work();
  } else {
#pragma omp parallel num_threads(threads)
    loop.work();
  }
  return frame->fault != nullptr ? 1 : 0;
}

void fill_table(std::span<const Tensor> list, std::vector<int64_t>& table) {
  table.clear();
  for (const Tensor& item : list) {
    table.push_back(reinterpret_cast<intptr_t>(item.data()));
    table.insert(table.end(), item.shape().begin(), item.shape().end());
    table.insert(table.end(), item.strides().begin(), item.strides().end());
  }
}

}  // namespace

void fill_words(const ir::Kernel& kernel, const Binding& binding, std::vector<int64_t>& words,
                std::vector<size_t>* addresses) {
  thread_local std::vector<std::vector<int64_t>> tables;
  if (tables.size() < kernel.tensors.size()) tables.resize(kernel.tensors.size());
  words = binding.sizes;
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    const ir::Parameter& parameter = kernel.parameters[i];
    if (parameter.is_tensor() && kernel.tensors[parameter.tensor].role == ir::Role::list) {
      fill_table(binding.lists[parameter.tensor], tables[parameter.tensor]);
      words.push_back(reinterpret_cast<intptr_t>(tables[parameter.tensor].data()));
    } else if (parameter.is_tensor()) {
      const Tensor& tensor = *binding.tensors[parameter.tensor];
      if (addresses != nullptr) addresses->push_back(words.size());
      words.push_back(reinterpret_cast<intptr_t>(tensor.data()));
      words.insert(words.end(), tensor.strides().begin(), tensor.strides().end());
    } else {
      words.push_back(static_cast<int64_t>(to_bits(binding.scalars[i], kernel.type(parameter.scalar).dtype)));
    }
  }
}

int thread_count(int requested) {
  if (requested < 0 || requested > kMaxThreads)
    fail("the number of threads must be from 1 to {}, or 0 for every core, not {}", kMaxThreads, requested);
  return requested > 0 ? requested : omp_get_num_procs();
}

int threads_to_use(int requested) {
  static const int cores = thread_count(0);  // asking takes a system call
  return requested != 0 ? thread_count(requested) : std::min(cores, omp_get_max_threads());
}

void launch(const Executable& executable, const ir::Kernel& kernel, const Binding& binding, int threads) {
  thread_local std::vector<int64_t> words;
  fill_words(kernel, binding, words);
  launch(executable, kernel, words.data(), threads);
}

void launch(const Executable& executable, const ir::Kernel& kernel, const int64_t* words, int threads) {
  LaunchFrame frame{{nullptr, threads, run_parallel, allocate_local, pieces_for_threads, print_local, nullptr, {}},
                    executable.scratch.per_thread};
  if (reserve_scratch(frame, memory.shared, executable.scratch.shared) && executable.entry(words, &frame) == 0) return;
  const abi::Site& site = *frame.fault;
  ir::faults::raise(site.file == nullptr ? kernel.location : ir::Location{site.file, static_cast<int>(site.line)},
                    site.message, std::span(frame.fault_values).first(site.value_count));
}

}  // namespace kw
