#include "compiler/rehearsal.h"

#include <cstring>

#include "ir/ir.h"
#include "runtime/copy.h"
#include "runtime/interruption.h"
#include "runtime/tensor_access.h"
#include "support/stopwatch.h"

namespace kw {

Rehearsal::Rehearsal(const ir::Kernel& kernel, std::span<const Argument> arguments, int threads)
    : kernel_(kernel), threads_(threads) {
  bind_arguments(kernel, arguments, binding);
  find_layouts(kernel, binding, layouts);
  if (cuda_device_of(kernel, binding) >= 0)
    fail("only a launch on the CPU can be tuned or explained, but a tensor is on a GPU");
  for (const auto& [low, high, is_written] : host_stretches(kernel, binding)) {
    if (!is_written) continue;
    // The copy lies across cache lines as the original does.
    const int64_t skew = low % abi::kScratchAlignment;
    const Tensor memory = TensorAccess::allocate(i8, {high - low + skew}, false);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): ranges are integers, so that they can be compared
    blocks_.push_back({reinterpret_cast<const std::byte*>(low), high - low, memory,
                       static_cast<std::byte*>(memory.mutable_data()) + skew});
  }
  restore(true);
  for (size_t i = 0; i < kernel.tensors.size(); ++i) {
    if (binding.tensors[i] != nullptr)
      binding.tensors[i] =
          &tensors_.emplace_back(relocated(*binding.tensors[i], kernel.tensors[i].role != ir::Role::output));
    std::vector<Tensor>& list = lists_.emplace_back();
    for (const Tensor& item : binding.lists[i]) list.push_back(relocated(item, true));
    binding.lists[i] = list;
  }
}

Tensor Rehearsal::relocated(const Tensor& tensor, bool is_read) {
  for (Block& block : blocks_) {
    const intptr_t offset = reinterpret_cast<intptr_t>(tensor.data()) - reinterpret_cast<intptr_t>(block.original);
    if (offset < 0 || offset >= block.bytes) continue;
    block.is_read = block.is_read || is_read;
    return TensorAccess::moved_to(tensor, block.copy + offset);
  }
  return tensor;
}

double Rehearsal::run(const Executable& code, int64_t count, Watcher* watcher) {
  std::vector<int64_t> words;
  fill_words(kernel_, binding, words);
  double milliseconds = 0;
  for (int64_t i = 0; i < count; ++i) {
    check_interruption();
    restore(false);
    const Stopwatch watch;
    launch(code, kernel_, words.data(), threads_, watcher);
    milliseconds += watch.milliseconds();
  }
  return 1000 * milliseconds / static_cast<double>(count);
}

void Rehearsal::restore(bool outputs_too) const {
  for (const Block& block : blocks_)
    if (block.is_read || outputs_too) std::memcpy(block.copy, block.original, block.bytes);
}

std::vector<Tensor> Rehearsal::results_of(const Executable& code) {
  restore(true);
  run(code);
  std::vector<Tensor> copies;
  for (size_t i = 0; i < kernel_.tensors.size(); ++i)
    if (binding.tensors[i] != nullptr && !is_read_only(kernel_.tensors[i].role))
      copies.push_back(dense_copy(*binding.tensors[i]));
  return copies;
}

}  // namespace kw
