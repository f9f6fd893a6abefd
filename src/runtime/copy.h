// Bit-exact copies between tensors, for files and set-up.
#pragma once

#include "kernwright/tensor.h"
#include "numeric/dtype.h"
#include "numeric/index_range.h"
#include "runtime/cuda/memory.h"
#include "runtime/tensor_access.h"

namespace kw {

inline bool is_dense(const Tensor& tensor) {
  return tensor.c0() == 0 && tensor.strides() == row_major_strides(tensor.shape());
}

/// The two have the same type and shape.
inline void copy_elements(const Tensor& from, const Tensor& to, const Stream& stream = {}) {
  if (from.cuda_device() >= 0 || to.cuda_device() >= 0) return cuda::copy_across(from, to, stream);
  const int64_t bytes = size_of(from.dtype());
  const auto* source = static_cast<const std::byte*>(from.data());
  auto* destination = static_cast<std::byte*>(to.mutable_data());
  if (is_dense(from) && is_dense(to)) {
    std::copy_n(source, from.count() * bytes, destination);
    return;
  }
  for_each_index(from.shape(), [&](const Shape& index) {
    std::copy_n(source + TensorAccess::offset(from, index) * bytes, bytes,
                destination + TensorAccess::offset(to, index) * bytes);
  });
}

inline Tensor dense_copy(const Tensor& tensor, const Stream& stream = {}) {
  Tensor copy = zeros_beside(tensor, tensor.dtype(), tensor.shape(), stream);
  copy_elements(tensor, copy, stream);
  return copy;
}

/// What a file holds of a tensor: its storage, row-major.
inline Tensor dense_storage(const Tensor& tensor) {
  const Tensor storage = to_host(tensor.storage());
  return is_dense(storage) ? storage : dense_copy(storage);
}

/// The bytes of a dense tensor.
inline std::string_view bytes_of(const Tensor& dense) {
  return {static_cast<const char*>(dense.data()), static_cast<size_t>(dense.count() * size_of(dense.dtype()))};
}

}  // namespace kw
