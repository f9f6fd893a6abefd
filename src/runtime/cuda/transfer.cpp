#include "runtime/cuda/transfer.h"

#include <algorithm>
#include <map>

#include "ir/ir.h"
#include "runtime/cuda/memory.h"
#include "runtime/tensor_access.h"

namespace kw::cuda {
namespace {

constexpr intptr_t kAlignment = 16;

bool needs_copy(const Tensor& tensor) { return tensor.cuda_device() < 0 && tensor.count() > 0; }

/// Copies of the ranges that the tensors cover, by the address that each starts at.
std::map<intptr_t, Tensor> upload(const ir::Kernel& kernel, const Binding& binding, int device, const Stream& stream) {
  std::map<intptr_t, Tensor> copies;
  for (const auto& [low, high, is_written, first] : address_ranges(kernel, binding)) {
    if (!needs_copy(*first)) continue;
    if (is_capturing(device, stream))
      fail("{}: a tensor is in the host's memory, which a CUDA graph cannot copy; move it to the GPU", kernel.name);
    const Tensor room = TensorAccess::allocate(i8, {high - low + low % kAlignment}, false, device, stream);
    const Tensor copy = TensorAccess::shifted(room, low % kAlignment, {high - low}, {1});
    // NOLINTNEXTLINE(performance-no-int-to-ptr): ranges are integers, so that they can be ordered
    copy_across(Tensor::view(reinterpret_cast<const void*>(low), i8, {high - low}), copy, stream);
    copies.emplace(low, copy);
  }
  return copies;
}

}  // namespace

Transfer::Transfer(const ir::Kernel& kernel, const Binding& given, int device, const Stream& stream)
    : binding(given), stream_(stream) {
  const std::map<intptr_t, Tensor> copies = upload(kernel, given, device, stream);
  if (copies.empty()) return;
  const auto moved = [&](const Tensor& tensor) {
    if (!needs_copy(tensor)) return tensor;
    const auto address = reinterpret_cast<intptr_t>(tensor.data());
    const auto& [start, copy] = *std::prev(copies.upper_bound(address));
    return TensorAccess::moved_into(tensor, copy, address - start);
  };
  for (size_t i = 0; i < given.tensors.size(); ++i) {
    std::ranges::transform(given.lists[i], std::back_inserter(lists_.emplace_back()), moved);
    binding.lists[i] = lists_.back();
    if (given.tensors[i] == nullptr) continue;
    binding.tensors[i] = &tensors_.emplace_back(moved(*given.tensors[i]));
    if (!is_read_only(kernel.tensors[i].role) && needs_copy(*given.tensors[i]))
      results_.emplace_back(tensors_.back(), *given.tensors[i]);
  }
}

void Transfer::bring_back() const {
  for (const auto& [copy, original] : results_) copy_across(copy.storage(), original.storage(), stream_);
}

}  // namespace kw::cuda
