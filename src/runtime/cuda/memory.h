// A GPU's memory. Everything here takes its turn on the stream that it is given.
#pragma once

#include "kernwright/cuda.h"
#include "runtime/stream.h"

namespace kw::cuda {

/// Null if there is not enough. It is freed on the same stream.
std::shared_ptr<void> try_to_allocate(int device, int64_t bytes, const Stream& stream);
std::shared_ptr<void> allocate(int device, int64_t bytes, const Stream& stream);
void clear(int device, void* data, int64_t bytes, const Stream& stream);
/// Either may be the host's memory.
void copy(int device, void* to, const void* from, int64_t bytes, const Stream& stream);
/// For tensors of one type and shape, of which either is on a GPU.
void copy_across(const Tensor& from, const Tensor& to, const Stream& stream);
/// A copy with the same strides on that GPU, or for -1 on the host, unless the tensor is there already.
Tensor copy_to(int device, const Tensor& tensor, const Stream& stream);

}  // namespace kw::cuda
