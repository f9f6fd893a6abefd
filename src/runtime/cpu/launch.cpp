#include "runtime/cpu/launch.h"

#include <omp.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "ir/faults.h"
#include "runtime/cpu/cpu_quota.h"
#include "runtime/interruption.h"
#include "runtime/packed_arguments.h"
#include "runtime/print.h"

namespace kw {
namespace {

static_assert(abi::kMaxFaultValues >= ir::kMaxCheckValues + ir::kMaxProgramIndices);

void print_local(const char* label, const void* data, int64_t dtype, int64_t rank, const int64_t* sizes) {
  print_tensor(label, Tensor::view(data, static_cast<DType>(dtype), {sizes, sizes + rank}));
}

/// No exception may pass through generated code, so it waits here.
thread_local std::exception_ptr pending_interruption;

bool is_interrupted() {
  try {
    check_interruption();
    return false;
  } catch (...) {
    pending_interruption = std::current_exception();
    return true;
  }
}

}  // namespace

int thread_count(int requested) {
  if (requested < 0 || requested > kMaxThreads)
    fail("the number of threads must be from 1 to {}, or 0 for every core, not {}", kMaxThreads, requested);
  if (requested > 0) return requested;
  static const int quota = cpu_quota();
  return std::min(omp_get_num_procs(), quota);
}

int threads_to_use(int requested) {
  static const int cores = thread_count(0);  // asking takes a system call
  return requested != 0 ? thread_count(requested) : std::min(cores, omp_get_max_threads());
}

void launch(const Executable& executable, const ir::Kernel& kernel, const Binding& binding, int threads,
            Watcher* watcher) {
  thread_local PackedArguments packed;
  packed.pack(kernel, binding);
  launch(executable, kernel.location, packed.values.data(), threads, watcher);
}

void launch(const Executable& executable, const ir::Location& location, const int64_t* packed, int threads,
            Watcher* watcher) {
  const Fault fault =
      run_entry(executable, packed, threads, print_local, watcher, is_interruptible() ? is_interrupted : nullptr);
  if (fault.site == nullptr) return;
  if (pending_interruption) std::rethrow_exception(std::exchange(pending_interruption, nullptr));
  const abi::CheckSite& site = *fault.site;
  ir::faults::raise(site.file == nullptr ? location : ir::Location{site.file, static_cast<int>(site.line)},
                    site.message, std::span(fault.values).first(site.value_count));
}

}  // namespace kw
