// A GPU's memory. Everything here takes its turn on this thread's stream.
#pragma once

#include "kernwright/cuda.h"

namespace kw::cuda {

/// Null if there is not enough.
std::shared_ptr<void> try_to_allocate(int device, int64_t bytes);
std::shared_ptr<void> allocate(int device, int64_t bytes);
void clear(int device, void* data, int64_t bytes);
/// Either may be the host's memory.
void copy(int device, void* to, const void* from, int64_t bytes);
/// For tensors of one type and shape, of which either is on a GPU.
void copy_across(const Tensor& from, const Tensor& to);

}  // namespace kw::cuda
