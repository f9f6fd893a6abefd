// Tensors in the memory of an NVIDIA GPU. A launch that is given one runs there. docs/cuda.md has the rules.
#pragma once

#include <optional>

#include "kernwright/tensor.h"

namespace kw {

/// As Tensor::view, for memory from cudaMalloc or the like.
Tensor view_cuda(void* data, DType dtype, Shape shape, Shape strides = {}, int device = 0);
/// A copy with the same strides, unless the tensor is there already.
Tensor to_cuda(const Tensor& tensor, int device = 0, std::optional<void*> stream = std::nullopt);
Tensor to_host(const Tensor& tensor, std::optional<void*> stream = std::nullopt);

/// The cudaStream_t for those of this thread's calls that name none. At first it is null, the default stream.
void set_cuda_stream(void* stream);

/// Waits for all the work on every GPU that has been used, and throws the first error that a graph or a launch has
/// left.
void synchronize();

}  // namespace kw
