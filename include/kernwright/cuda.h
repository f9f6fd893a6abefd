// Tensors in the memory of an NVIDIA GPU. A launch that is given one runs there. docs/cuda.md has the rules.
#pragma once

#include "kernwright/tensor.h"

namespace kw {

/// As Tensor::view, for memory from cudaMalloc or the like.
Tensor view_cuda(void* data, DType dtype, Shape shape, Shape strides = {}, int device = 0);
/// A copy with the same strides, unless the tensor is there already.
Tensor to_cuda(const Tensor& tensor, int device = 0);
Tensor to_host(const Tensor& tensor);

/// The cudaStream_t for this thread's launches, copies and allocations. It must outlive the thread, and the tensors
/// that were allocated on it. At first it is null, the default stream.
void set_cuda_stream(void* stream);

}  // namespace kw
