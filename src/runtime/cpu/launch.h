// Runs generated code: threads, scratch memory and errors.
#pragma once

#include "ir/ir.h"
#include "runtime/binding.h"
#include "runtime/cpu/threads.h"

namespace kw {

/// `requested`, or for 0 the number of cores that this process may use, within its cgroup's quota.
int thread_count(int requested);

/// The same, but 0 also keeps to OpenMP's limit for the calling thread. A forked worker of PyTorch sets that to 1.
int threads_to_use(int requested);

void launch(const Executable& executable, const ir::Kernel& kernel, const Binding& binding, int threads,
            Watcher* watcher = nullptr);
/// `location` is the kernel's, for errors that have no line of their own.
void launch(const Executable& executable, const ir::Location& location, const int64_t* packed, int threads,
            Watcher* watcher = nullptr);

}  // namespace kw
