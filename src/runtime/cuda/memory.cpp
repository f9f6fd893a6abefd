#include "runtime/cuda/memory.h"

#include "runtime/binding.h"
#include "runtime/copy.h"
#include "runtime/cuda/driver.h"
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

std::shared_ptr<void> try_to_allocate(int number, int64_t bytes, const Stream& stream) {
  const OnDevice current(number);
  void* data = nullptr;
  const int status = driver().cuMemAllocAsync(&data, std::max<int64_t>(bytes, 1), stream.handle);
  if (status == kOutOfMemory) return nullptr;
  expect(status, "allocate memory");
  return owned(number, data, [owner = stream.handle](void* memory) { driver().cuMemFreeAsync(memory, owner); });
}

std::shared_ptr<void> allocate(int device, int64_t bytes, const Stream& stream) {
  std::shared_ptr<void> memory = try_to_allocate(device, bytes, stream);
  if (!memory) fail("there is not enough memory on GPU {} for {} more bytes", device, bytes);
  return memory;
}

void clear(int device, void* data, int64_t bytes, const Stream& stream) {
  const OnDevice current(device);
  if (bytes > 0) expect(driver().cuMemsetD8Async(data, 0, bytes, stream.handle), "clear memory");
}

void copy(int device, void* to, const void* from, int64_t bytes, const Stream& stream) {
  const OnDevice current(device);
  if (bytes > 0) expect(driver().cuMemcpyAsync(to, from, bytes, stream.handle), "copy memory");
}

void copy_across(const Tensor& from, const Tensor& to, const Stream& stream) {
  if (!is_dense(from) || !is_dense(to)) {
    const Tensor changed = copy_to(-1, to, stream);
    copy_elements(copy_to(-1, from, stream), changed);
    if (to.cuda_device() >= 0) copy_across(span_of(changed), span_of(to), stream);
    return;
  }
  const int device = std::max(from.cuda_device(), to.cuda_device());
  copy(device, to.mutable_data(), from.data(), from.count() * size_of(from.dtype()), stream);
  // A copy of pinned memory would still be under way.
  if (from.cuda_device() != to.cuda_device()) synchronise(device, stream);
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
