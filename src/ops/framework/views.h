// Other views of an ND tensor's memory. None copies.
#pragma once

#include <optional>

#include "kernwright/tensor.h"

namespace kw::ops {

inline int rank_of(const Tensor& tensor) { return static_cast<int>(tensor.shape().size()); }
/// A negative axis counts from the last.
inline int64_t plain_axis(int64_t axis, const Shape& shape) { return axis < 0 ? axis + std::ssize(shape) : axis; }
/// The product of the sizes of the axes from `begin` up to `end`.
int64_t count_between(const Shape& shape, int begin, int end);

/// Axis i of the result is axis `order[i]`.
Tensor permuted(const Tensor& tensor, const Shape& order);
Tensor narrowed(const Tensor& tensor, int axis, int64_t start, int64_t length);
Tensor flipped(const Tensor& tensor, int axis);
/// With a new axis of size 1.
Tensor with_axis(const Tensor& tensor, int axis);
/// One axis as two, of sizes `outer` and `inner`.
Tensor split_axis(const Tensor& tensor, int axis, int64_t outer, int64_t inner);
/// Nothing if the strides do not allow it.
std::optional<Tensor> reshaped(const Tensor& tensor, Shape shape);
/// Nothing if the two do not broadcast.
std::optional<Shape> broadcast_shape(const Shape& a, const Shape& b);
/// Repeated axes get a stride of 0.
Tensor broadcast_view(const Tensor& tensor, const Shape& shape);
/// As integers of the same size, so that one kernel moves every type, and no NaN changes.
Tensor as_bits(const Tensor& tensor);

bool is_same_view(const Tensor& a, const Tensor& b);

}  // namespace kw::ops
