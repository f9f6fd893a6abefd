// Bit-exact copies between tensors, for files and set-up.
#pragma once

#include "kernwright/tensor.h"
#include "numeric/dtype.h"
#include "numeric/index_range.h"

namespace kw {

inline bool is_dense(const Tensor& tensor) { return tensor.strides() == row_major_strides(tensor.shape()); }

/// The two have the same type and shape.
inline void copy_elements(const Tensor& from, const Tensor& to) {
  const int64_t bytes = size_of(from.dtype());
  const auto* source = static_cast<const std::byte*>(from.data());
  auto* destination = static_cast<std::byte*>(to.mutable_data());
  if (is_dense(from) && is_dense(to)) {
    std::copy_n(source, from.count() * bytes, destination);
    return;
  }
  for_each_index(from.shape(), [&](const Shape& index) {
    std::copy_n(source + offset_of(index, from.strides()) * bytes, bytes,
                destination + offset_of(index, to.strides()) * bytes);
  });
}

inline Tensor dense_copy(const Tensor& tensor) {
  Tensor copy = Tensor::zeros(tensor.dtype(), tensor.shape());
  copy_elements(tensor, copy);
  return copy;
}

}  // namespace kw
