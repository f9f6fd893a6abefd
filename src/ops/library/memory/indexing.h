// What gathers and scatters of single elements share.
#pragma once

#include "ops/library/library.h"

namespace kw::ops {

/// As [outer, along the axis, inner], but without the last if that is 1, so that vectors run along the axis.
Shape around_axis(const Shape& shape, int axis);
/// Checks the shape of the input `indices`, and cuts `x` down to it on every axis but this and the first.
Tensor indexed_part(const Invocation& call, Tensor x, int axis);
/// Fails if `indices` is longer than `x` on the first axis.
void require_lines(Builder& k, const Parameters& p);

/// One tile of such tensors.
struct ElementTile {
  /// The places in `x` that this tile's indices name.
  Indices named_by(Builder& k, const Value& indices) const;

  Indices at;
  Dims dims;
};
/// With `in_order`, the tiles along the axis follow one another.
void for_each_element_tile(Builder& k, const TensorRef& indices, bool has_inner, bool in_order,
                           const std::function<void(const ElementTile&)>& body);
/// Gives a tile of indices back, or fails with one that is negative or not below `size`.
Value checked_indices(Builder& k, const Value& indices, const Value& size);

/// Indices along the axis of `x` that an attribute names.
Fill indices_along(const char* attribute, bool wrapping);

}  // namespace kw::ops
