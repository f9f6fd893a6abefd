#include "autotune/sandbox.h"

#include "ir/ir.h"
#include "runtime/copy.h"
#include "runtime/interruption.h"
#include "runtime/tensor_access.h"

namespace kw {

BenchmarkSandbox::BenchmarkSandbox(const Device& device, const ir::Kernel& kernel, std::span<const Argument> arguments,
                                   int threads)
    : device_(device), kernel_(kernel), threads_(threads) {
  bind_arguments(kernel, arguments, binding_);
  find_layouts(kernel, binding_, layouts_);
  device.synchronise();  // the arguments may have been written on any stream
  for (const auto& [low, high, is_written, tensor] : address_ranges(kernel, binding_)) {
    // What is only read stays where it is, unless the device would have to fetch it at each launch.
    if (!is_written && device.holds(*tensor)) continue;
    const Tensor original = TensorAccess::moved_into(Tensor::view(tensor->data(), i8, {high - low}), *tensor,
                                                     low - reinterpret_cast<intptr_t>(tensor->data()));
    // The copy lies across cache lines as the original does.
    const int64_t skew = low % kCacheLine;
    const Tensor copy = TensorAccess::moved_into(original, device.allocate(i8, {high - low + skew}), skew);
    copy_elements(original, copy);
    blocks_.push_back({original, copy, is_written});
  }
  for (size_t i = 0; i < kernel.tensors.size(); ++i) {
    if (binding_.tensors[i] != nullptr)
      binding_.tensors[i] =
          &tensors_.emplace_back(relocated(*binding_.tensors[i], kernel.tensors[i].role != ir::Role::output));
    std::vector<Tensor>& list = lists_.emplace_back();
    for (const Tensor& item : binding_.lists[i]) list.push_back(relocated(item, true));
    binding_.lists[i] = list;
  }
}

Tensor BenchmarkSandbox::relocated(const Tensor& tensor, bool is_read) {
  for (Block& block : blocks_) {
    const intptr_t offset = reinterpret_cast<intptr_t>(tensor.data()) - address_range(block.original).first;
    if (offset < 0 || offset >= block.original.count()) continue;
    block.is_read = block.is_read || is_read;
    return TensorAccess::moved_into(tensor, block.copy, offset);
  }
  return tensor;
}

void BenchmarkSandbox::restore(bool outputs_too) const {
  for (const Block& block : blocks_)
    if (block.is_written && (block.is_read || outputs_too)) copy_elements(block.original, block.copy);
}

double BenchmarkSandbox::time(const LoadedKernel& code, int64_t count, Watcher* watcher) {
  const std::function<void(const Stream&)> launch = [&](const Stream& stream) {
    code.launch(kernel_, binding_, layouts_, {.threads = threads_, .watcher = watcher, .stream = stream});
  };
  double milliseconds = 0;
  for (int64_t i = 0; i < count; ++i) {
    check_interruption();
    restore(false);
    milliseconds += device_.milliseconds_of(launch);
  }
  return 1000 * milliseconds / static_cast<double>(count);
}

void BenchmarkSandbox::warm_up(const LoadedKernel& code) {
  restore(false);
  code.launch(kernel_, binding_, layouts_, {.threads = threads_});
}

std::vector<Tensor> BenchmarkSandbox::results_of(const LoadedKernel& code) {
  restore(true);
  warm_up(code);
  std::vector<Tensor> copies;
  for (size_t i = 0; i < kernel_.tensors.size(); ++i)
    if (binding_.tensors[i] != nullptr && !is_read_only(kernel_.tensors[i].role))
      copies.push_back(to_host(dense_copy(*binding_.tensors[i]), nullptr));
  return copies;
}

}  // namespace kw
