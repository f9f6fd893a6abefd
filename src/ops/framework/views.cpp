#include "ops/framework/views.h"

#include <algorithm>
#include <numeric>

#include "numeric/dtype.h"
#include "runtime/tensor_access.h"

namespace kw::ops {

int64_t count_between(const Shape& shape, int begin, int end) {
  return std::accumulate(shape.begin() + begin, shape.begin() + end, int64_t{1}, std::multiplies());
}

Tensor permuted(const Tensor& tensor, const Shape& order) {
  Shape shape(order.size()), strides(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) {
    shape[axis] = tensor.shape()[order[axis]];
    strides[axis] = tensor.strides()[order[axis]];
  }
  return TensorAccess::restrided(tensor, std::move(shape), std::move(strides));
}

Tensor narrowed(const Tensor& tensor, int axis, int64_t start, int64_t length) {
  Shape shape = tensor.shape();
  shape[axis] = length;
  return TensorAccess::shifted(tensor, start * tensor.strides()[axis], std::move(shape), tensor.strides());
}

Tensor flipped(const Tensor& tensor, int axis) {
  Shape strides = tensor.strides();
  strides[axis] = -strides[axis];
  return TensorAccess::shifted(tensor, (tensor.shape()[axis] - 1) * tensor.strides()[axis], tensor.shape(),
                               std::move(strides));
}

Tensor with_axis(const Tensor& tensor, int axis) {
  Shape shape = tensor.shape(), strides = tensor.strides();
  shape.insert(shape.begin() + axis, 1);
  strides.insert(strides.begin() + axis, 0);
  return TensorAccess::restrided(tensor, std::move(shape), std::move(strides));
}

Tensor split_axis(const Tensor& tensor, int axis, int64_t outer, int64_t inner) {
  Shape shape = tensor.shape(), strides = tensor.strides();
  shape[axis] = inner;
  shape.insert(shape.begin() + axis, outer);
  strides.insert(strides.begin() + axis, inner * tensor.strides()[axis]);
  return TensorAccess::restrided(tensor, std::move(shape), std::move(strides));
}

std::optional<Tensor> reshaped(const Tensor& tensor, Shape shape) {
  Shape strides = row_major_strides(shape);
  // From the last axis: `left` elements, `step` apart, are what remains of the old axes taken so far.
  int old_axis = rank_of(tensor);
  int64_t left = 1;
  int64_t step = 1;
  for (size_t axis = shape.size(); axis-- > 0 && tensor.count() > 0;) {
    while (left % shape[axis] != 0) {
      const int64_t size = tensor.shape()[--old_axis];
      if (size == 1) continue;
      if (left == 1) step = tensor.strides()[old_axis];
      if (tensor.strides()[old_axis] != left * step) return std::nullopt;
      left *= size;
    }
    strides[axis] = step;
    step *= shape[axis];
    left /= shape[axis];
  }
  return TensorAccess::restrided(tensor, std::move(shape), std::move(strides));
}

std::optional<Shape> broadcast_shape(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  Shape shape = a;
  for (int64_t axis = -std::ssize(b); axis < 0; ++axis) {
    if (shape.end()[axis] == 1) shape.end()[axis] = b.end()[axis];
    if (b.end()[axis] != 1 && b.end()[axis] != shape.end()[axis]) return std::nullopt;
  }
  return shape;
}

Tensor broadcast_view(const Tensor& tensor, const Shape& shape) {
  Shape strides(shape.size(), 0);
  for (int axis = -rank_of(tensor); axis < 0; ++axis)
    if (tensor.shape().end()[axis] != 1) strides.end()[axis] = tensor.strides().end()[axis];
  return TensorAccess::restrided(tensor, shape, std::move(strides));
}

Tensor as_bits(const Tensor& tensor) {
  const auto is_alike = [&](DType dtype) { return is_integer(dtype) && size_of(dtype) == size_of(tensor.dtype()); };
  return TensorAccess::retyped(tensor, *std::ranges::find_if(kAllDTypes, is_alike));
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  return a.data() == b.data() && size_of(a.dtype()) == size_of(b.dtype()) && a.shape() == b.shape() &&
         a.strides() == b.strides();
}

}  // namespace kw::ops
