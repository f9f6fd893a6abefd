// What gathers and scatters of single elements share.
#pragma once

#include "ops/library/library.h"

namespace kw::ops {

/// As [outer, along the axis, inner].
Shape around_axis(const Shape& shape, int axis);
/// Checks the shape of the input `indices`, and cuts `x` down to it on every axis but one.
Tensor indexed_part(const Invocation& call, Tensor x, int axis);

/// Of the last two axes of such a tensor.
struct ElementTile {
  explicit ElementTile(const Shape& lines);
  Dims dims(const TensorRef& lines, const Value& row, const Value& column) const;
  static bool covers(const ElementTile& /*other*/) { return true; }

  int64_t columns;
  int64_t rows;
};
void for_each_element_tile(Builder& k, const TensorRef& lines, ElementTile tile,
                           const std::function<void(const Indices&, const Dims&)>& body);
/// Gives a tile of indices back, or fails with one that is negative or not below `size`.
Value checked_indices(Builder& k, const Value& indices, const Value& size);

/// Indices along the axis of `x` that an attribute names.
Fill indices_along(const char* attribute, bool wrapping);

}  // namespace kw::ops
