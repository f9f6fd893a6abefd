#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "kernwright/dtype.h"

namespace kw {

/// An array in memory: ND with any strides, or FRACTAL_NZ. Copies of a Tensor share its elements.
class Tensor {
 public:
  /// A new row-major tensor of zeros.
  static Tensor zeros(DType dtype, Shape shape);
  /// A new row-major tensor of `values`, each cast to `dtype`.
  static Tensor from(DType dtype, Shape shape, const std::vector<double>& values);
  /// The caller's memory, which must outlive the tensor. Strides count elements; none means row-major.
  static Tensor view(void* data, DType dtype, Shape shape, Shape strides = {});
  /// The same for memory that may only be read.
  static Tensor view(const void* data, DType dtype, Shape shape, Shape strides = {});

  /// The same in FRACTAL_NZ. `shape` is the logical one, and the memory is that of `storage()`.
  /// `c0` is a power of two up to 4096; 0 means the default for the type.
  static Tensor zeros_nz(DType dtype, Shape shape, int64_t c0 = 0);
  static Tensor view_nz(void* data, DType dtype, Shape shape, int64_t c0 = 0);
  static Tensor view_nz(const void* data, DType dtype, Shape shape, int64_t c0 = 0);

  /// The same elements with the last two axes swapped.
  Tensor transposed() const;
  /// The memory as an ND tensor: the tensor itself, or for NZ [..., N1, M1, 16, C0] with the padding.
  Tensor storage() const;
  /// The width of an NZ block, or 0 for ND.
  int64_t c0() const { return c0_; }

  /// The GPU whose memory it is in, or -1 for the host's. kernwright/cuda.h makes such tensors.
  int cuda_device() const { return cuda_device_; }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  /// On the blocked axis of an NZ tensor, from one block to the next.
  const Shape& strides() const { return strides_; }
  /// The number of elements.
  int64_t count() const { return count_; }
  bool read_only() const { return read_only_; }
  const void* data() const { return data_; }
  /// Throws if the tensor is read-only.
  void* mutable_data() const;

  /// One element by its row-major position, whatever the strides. For tests and set-up, not for speed.
  double get(int64_t position) const;
  void set(int64_t position, double value) const;

 private:
  friend struct TensorAccess;
  Tensor(const void* data, DType dtype, Shape shape, Shape strides, bool read_only);

  const void* data_;
  DType dtype_;
  Shape shape_;
  Shape strides_;
  int64_t count_;
  bool read_only_;
  int64_t c0_ = 0;
  bool blocks_rows_ = false;  // an NZ tensor that has been transposed
  bool is_constant_ = false;
  int cuda_device_ = -1;
  std::shared_ptr<void> owner_;
};

using NamedTensors = std::map<std::string, Tensor>;

}  // namespace kw
