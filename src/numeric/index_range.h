#pragma once

#include <algorithm>
#include <numeric>

#include "kernwright/dtype.h"

namespace kw {

/// Calls `visit(index)` for every index of `shape`, in row-major order.
template <typename Visit>
void for_each_index(const Shape& shape, const Visit& visit) {
  if (std::ranges::count(shape, 0) > 0) return;
  Shape index(shape.size(), 0);
  while (true) {
    visit(static_cast<const Shape&>(index));
    size_t axis = shape.size();
    while (axis > 0 && ++index[axis - 1] == shape[axis - 1]) index[--axis] = 0;
    if (axis == 0) return;
  }
}

/// The index of the element at a row-major position.
inline Shape index_at(const Shape& shape, int64_t position) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) index[axis] = position % shape[axis];
  return index;
}

/// In elements.
inline int64_t offset_of(const Shape& index, const Shape& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
}

}  // namespace kw
