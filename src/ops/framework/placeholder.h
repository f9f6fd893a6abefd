// Tensors that have a type, a shape and an address, but no memory. A dispatch never looks at data, so it takes them.
#pragma once

#include <optional>

#include "kernwright/error.h"
#include "kernwright/tensor.h"

namespace kw::ops {

/// Of a tensor that no machine could hold.
struct TooLarge : Error {
  using Error::Error;
};

/// Row-major. Placeholders with different numbers never overlap.
Tensor placeholder(size_t number, DType dtype, const Shape& shape);

struct PlaceholderOffset {
  size_t number;
  int64_t elements;
};
/// Where a view of a placeholder starts. Nothing for a tensor that has memory.
std::optional<PlaceholderOffset> find_placeholder(const Tensor& view);

}  // namespace kw::ops
