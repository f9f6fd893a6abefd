// Runs generated code: threads, scratch memory and errors.
#pragma once

#include "runtime/binding.h"
#include "runtime/cpu/threads.h"

namespace kw {

/// `requested`, or for 0 the number of cores that this process may use, within its cgroup's quota.
int thread_count(int requested);

/// The same, but 0 also keeps to OpenMP's limit for the calling thread. A forked worker of PyTorch sets that to 1.
int threads_to_use(int requested);

/// The first argument of an abi::Entry. The tables of its lists last until this thread calls this again.
void fill_words(const ir::Kernel& kernel, const Binding& binding, std::vector<int64_t>& words,
                std::vector<size_t>* addresses = nullptr);

void launch(const Executable& executable, const ir::Kernel& kernel, const Binding& binding, int threads,
            Watcher* watcher = nullptr);

/// A launch whose arguments have been checked. It can be repeated on other memory of the same layout.
struct BoundLaunch {
  const Executable* executable;
  const ir::Kernel* kernel;
  std::vector<int64_t> words;
  std::vector<size_t> addresses;  ///< For each argument that is a tensor, the word that holds its address.
};
void launch(const Executable& executable, const ir::Kernel& kernel, const int64_t* words, int threads,
            Watcher* watcher = nullptr);

}  // namespace kw
