#pragma once

#include <cstdint>
#include <memory>

#include "kernwright/dtype.h"

namespace kw {

/// An array in memory, with any strides. Copies of a Tensor share its elements.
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

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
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
  Tensor(const void* data, DType dtype, Shape shape, Shape strides, bool read_only);

  const void* data_;
  DType dtype_;
  Shape shape_;
  Shape strides_;
  int64_t count_;
  bool read_only_;
  std::shared_ptr<void> owner_;
};

}  // namespace kw
