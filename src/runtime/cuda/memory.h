// A GPU's memory. Everything here takes its turn on the stream that it is given.
#pragma once

#include "kernwright/cuda.h"
#include "runtime/cuda/queue.h"

namespace kw::cuda {

/// Null if there is not enough. It is freed after its last use, and what is allocated during a capture is not the
/// graph's.
std::shared_ptr<Resource> try_to_allocate(int device, int64_t bytes, const Stream& stream);
std::shared_ptr<Resource> allocate(int device, int64_t bytes, const Stream& stream);
/// `data` lies in the tensor.
void clear(const Tensor& tensor, void* data, int64_t bytes, const Stream& stream);
/// For another library that will use the tensor on the stream `consumer`, if it names one.
void hand_over(const Tensor& tensor, const Stream& current, std::optional<Handle> consumer);
/// For tensors of one type and shape, of which either is on a GPU.
void copy_across(const Tensor& from, const Tensor& to, const Stream& stream);
/// A copy with the same strides on that GPU, or for -1 on the host, unless the tensor is there already.
Tensor copy_to(int device, const Tensor& tensor, const Stream& stream);

}  // namespace kw::cuda
