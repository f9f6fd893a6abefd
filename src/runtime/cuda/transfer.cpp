#include "runtime/cuda/transfer.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "ir/ir.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/memory.h"
#include "runtime/tensor_access.h"

namespace kw::cuda {
namespace {

constexpr intptr_t kAlignment = 16;

bool needs_copy(const Tensor& tensor) { return tensor.cuda_device() < 0 && tensor.count() > 0; }

/// Copies of the ranges that the tensors cover, by the address that each starts at.
std::map<intptr_t, Tensor> upload(const ir::Kernel& kernel, const Binding& binding, Queue& queue,
                                  const Stream& stream) {
  std::map<intptr_t, Tensor> copies;
  for (const auto& [low, high, is_written, first] : address_ranges(kernel, binding)) {
    if (!needs_copy(*first)) continue;
    const bool is_constant = TensorAccess::is_constant(*first);
    if (queue.is_captured && !is_constant)
      fail("{}: a tensor is in the host's memory, which a CUDA graph cannot copy; move it to the GPU", kernel.name);
    const Tensor room = TensorAccess::allocate(i8, {high - low + low % kAlignment}, false, queue.device, stream);
    const Tensor copy = TensorAccess::shifted(room, low % kAlignment, {high - low}, {1});
    // NOLINTNEXTLINE(performance-no-int-to-ptr): ranges are integers, so that they can be ordered
    const auto* source = reinterpret_cast<const void*>(low);
    if (is_constant)
      upload_constant(queue, source, high - low, TensorAccess::resource(copy), copy.mutable_data());
    else
      copy_across(Tensor::view(source, i8, {high - low}), copy, stream);
    copies.emplace(low, copy);
  }
  return copies;
}

}  // namespace

void upload_constant(Queue& queue, const void* source, size_t bytes, const std::shared_ptr<Resource>& memory,
                     void* address) {
  if (bytes == 0) return;
  std::array uses{Use{memory, true}, Use{}};
  // The driver has taken pageable memory by the time that it returns, but a graph reads its source in each replay.
  if (queue.is_captured) {
    void* pinned = nullptr;
    expect(driver().cuMemHostAlloc(&pinned, bytes, kPortableAndMapped), "allocate pinned memory");
    source = std::memcpy(pinned, source, bytes);
    uses[1].resource = std::make_shared<Resource>(
        queue.device, pinned, [](void* freed, std::span<const Event> /*uses*/) { driver().cuMemFreeHost(freed); });
  }
  queue.submit(uses, [&] { expect(driver().cuMemcpyAsync(address, source, bytes, queue.stream), "copy memory"); });
}

Transfer::Transfer(const ir::Kernel& kernel, const Binding& given, Queue& queue, const Stream& stream)
    : binding(given), stream_(stream) {
  const std::map<intptr_t, Tensor> copies = upload(kernel, given, queue, stream);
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
