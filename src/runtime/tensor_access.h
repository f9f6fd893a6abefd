// What the library may know of a Tensor beyond its public interface.
#pragma once

#include <optional>

#include "kernwright/tensor.h"
#include "runtime/stream.h"

namespace kw {

namespace cuda {
class Resource;
}

struct TensorAccess {
  /// The axis that is cut into blocks of c0(), or -1 for ND.
  static int blocked_axis(const Tensor& tensor);
  /// In elements.
  static int64_t offset(const Tensor& tensor, const Shape& index);
  /// Another view that keeps the same memory alive. An NZ tensor must keep its last two axes.
  static Tensor restrided(const Tensor& tensor, Shape shape, Shape strides);
  /// The same for an ND tensor, starting `offset` elements further on.
  static Tensor shifted(const Tensor& tensor, int64_t offset, Shape shape, Shape strides);
  /// The same bits as another type of the same size.
  static Tensor retyped(Tensor tensor, DType dtype);
  /// The same layout within another tensor's memory, from its byte `offset`.
  static Tensor moved_into(Tensor tensor, const Tensor& memory, int64_t offset);
  static Tensor on_device(Tensor tensor, int cuda_device);
  /// Marks a tensor of the host that will never change, such as an operator's attribute. A CUDA graph may keep a copy.
  static Tensor constant(Tensor tensor);
  static bool is_constant(const Tensor& tensor) { return tensor.is_constant_; }
  /// What orders the uses of a tensor on a GPU. It is null for a view of the caller's memory, unless that is `tracked`.
  static std::shared_ptr<cuda::Resource> resource(const Tensor& tensor);
  static Tensor tracked(Tensor tensor);
  /// A new row-major tensor in the host's memory.
  static Tensor allocate(DType dtype, Shape shape, bool zeroed);
  /// The same on a GPU, unless `cuda_device` is -1.
  static Tensor allocate(DType dtype, Shape shape, bool zeroed, int cuda_device, const Stream& stream);
  /// The NZ tensor that `storage` holds. That has nz::storage_shape, and its last three axes are dense.
  static Tensor from_storage(const Tensor& storage, Shape logical);
};

/// New zeros in the same kind of memory as `model`: row-major, or NZ with a `c0`, where 0 is the default.
Tensor zeros_beside(const Tensor& model, DType dtype, Shape shape, const Stream& stream,
                    std::optional<int64_t> c0 = {});
/// Zeroes some of a tensor's memory.
void clear_bytes(const Tensor& tensor, int64_t offset, int64_t bytes, const Stream& stream);
/// Zeroes what lies outside the logical shape of an NZ tensor.
void clear_padding(const Tensor& tensor, const Stream& stream);

}  // namespace kw
