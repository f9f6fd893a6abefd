#include "runtime/cpu/launch.h"

#include <omp.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "ir/faults.h"
#include "runtime/cpu/cpu_quota.h"
#include "runtime/interruption.h"
#include "runtime/print.h"

namespace kw {
namespace {

static_assert(abi::kMaxFaultValues >= ir::kMaxCheckValues);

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
  thread_local std::vector<int64_t> words;
  fill_words(kernel, binding, words);
  launch(executable, kernel, words.data(), threads, watcher);
}

void launch(const Executable& executable, const ir::Kernel& kernel, const int64_t* words, int threads,
            Watcher* watcher) {
  const Fault fault =
      run_entry(executable, words, threads, print_local, watcher, is_interruptible() ? is_interrupted : nullptr);
  if (fault.site == nullptr) return;
  if (pending_interruption) std::rethrow_exception(std::exchange(pending_interruption, nullptr));
  const abi::Site& site = *fault.site;
  ir::faults::raise(site.file == nullptr ? kernel.location : ir::Location{site.file, static_cast<int>(site.line)},
                    site.message, std::span(fault.values).first(site.value_count));
}

}  // namespace kw
