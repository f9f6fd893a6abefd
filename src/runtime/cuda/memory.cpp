#include "runtime/cuda/memory.h"

#include <array>

#include "runtime/binding.h"
#include "runtime/copy.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/faults.h"
#include "support/fail.h"

namespace kw::cuda {
namespace {

/// All the bytes from a tensor's first element to its last.
Tensor span_of(const Tensor& tensor) {
  const auto [low, high] = address_range(tensor);
  return TensorAccess::shifted(TensorAccess::retyped(tensor.storage(), i8),
                               low - reinterpret_cast<intptr_t>(tensor.data()), {high - low}, {1});
}

}  // namespace

std::shared_ptr<Resource> try_to_allocate(int number, int64_t bytes, const Stream& stream) {
  const OnDevice current(number);
  const std::shared_ptr<Queue> queue = Queue::of(number, stream);
  if (!queue->is_captured) release_postponed();
  const Device& gpu = device(number);
  const size_t size = std::max<int64_t>(bytes, 1);
  void* data = nullptr;
  // A graph's own allocation would exist only while that runs.
  const int status = queue->is_captured ? driver().cuMemAlloc_v2(&data, size)
                                        : driver().cuMemAllocFromPoolAsync(&data, size, gpu.pool, stream.handle);
  if (status == kOutOfMemory) return nullptr;
  expect(status, "allocate memory");
  auto memory = std::make_shared<Resource>(number, data, [own = gpu.stream](void* freed, std::span<const Event> uses) {
    for (const Event& use : uses) driver().cuStreamWaitEvent(own, use.get(), 0);
    driver().cuMemFreeAsync(freed, own);
  });
  queue->submit(std::array{Use{memory, true}}, [] {});
  return memory;
}

std::shared_ptr<Resource> allocate(int device, int64_t bytes, const Stream& stream) {
  std::shared_ptr<Resource> memory = try_to_allocate(device, bytes, stream);
  if (!memory) fail("there is not enough memory on GPU {} for {} more bytes", device, bytes);
  return memory;
}

void clear(const Tensor& tensor, void* data, int64_t bytes, const Stream& stream) {
  Queue::of(tensor.cuda_device(), stream)->submit(std::array{Use{TensorAccess::resource(tensor), true}}, [&] {
    expect(driver().cuMemsetD8Async(data, 0, bytes, stream.handle), "clear memory");
  });
}

void hand_over(const Tensor& tensor, const Stream& current, std::optional<Handle> consumer) {
  const std::shared_ptr<Resource> resource = TensorAccess::resource(tensor);
  if (resource) resource->mark_as_untracked();
  if (!consumer) return;
  const int device = tensor.cuda_device();
  const std::shared_ptr<Queue> ours = Queue::of(device, current), theirs = Queue::of(device, {*consumer});
  // A graph, or the library that the memory came from, may have written it on the current stream.
  if (ours != theirs && ours->is_captured == theirs->is_captured) ours->precede(*consumer);
  theirs->submit(std::array{Use{resource, !tensor.read_only()}}, [] {});
}

void copy_across(const Tensor& from, const Tensor& to, const Stream& stream) {
  if (!is_dense(from) || !is_dense(to)) {
    const Tensor changed = copy_to(-1, to, stream);
    copy_elements(copy_to(-1, from, stream), changed);
    if (to.cuda_device() >= 0) copy_across(span_of(changed), span_of(to), stream);
    return;
  }
  const int device = std::max(from.cuda_device(), to.cuda_device());
  const bool is_within_gpu = from.cuda_device() == to.cuda_device();
  constexpr std::string_view kPurpose = "copy a tensor to or from the host, or another GPU";
  const std::shared_ptr<Queue> queue = Queue::of(device, stream);
  if (!is_within_gpu) queue->refuse_if_captured(kPurpose);
  queue->submit(std::array{Use{TensorAccess::resource(from)}, Use{TensorAccess::resource(to), true}}, [&] {
    if (const int64_t bytes = from.count() * size_of(from.dtype()); bytes > 0)
      expect(driver().cuMemcpyAsync(to.mutable_data(), from.data(), bytes, stream.handle), "copy memory");
  });
  // A copy of pinned memory would still be under way.
  if (!is_within_gpu) wait(device, stream, kPurpose);
}

Tensor copy_to(int device, const Tensor& tensor, const Stream& stream) {
  if (tensor.cuda_device() == device) return tensor;
  const Tensor from = span_of(tensor), to = TensorAccess::allocate(i8, from.shape(), false, device, stream);
  copy_across(from, to, stream);
  return TensorAccess::moved_into(tensor, to,
                                  static_cast<const char*>(tensor.data()) - static_cast<const char*>(from.data()));
}

}  // namespace kw::cuda

namespace kw {

Tensor view_cuda(void* data, DType dtype, Shape shape, Shape strides, int device) {
  if (device < 0) fail("the number of a GPU cannot be {}", device);
  return TensorAccess::on_device(Tensor::view(data, dtype, std::move(shape), std::move(strides)), device);
}

Tensor to_cuda(const Tensor& tensor, int device, std::optional<void*> stream) {
  cuda::device(device);
  return cuda::copy_to(device, tensor, current_stream(stream));
}

Tensor to_host(const Tensor& tensor, std::optional<void*> stream) {
  return cuda::copy_to(-1, tensor, current_stream(stream));
}

}  // namespace kw
