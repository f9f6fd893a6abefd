#pragma once

#include "backend/interp/tile_ops.h"

namespace kw::interp {

/// The elements of a tensor that a gather or scatter touches.
class IndexedWindow {
 public:
  /// Throws unless all of them lie within `sizes`.
  IndexedWindow(const ir::Kernel& kernel, const ir::Op& op, const Operands& operands, const Shape& sizes);

  /// Of the tile.
  const Shape& extents() const { return extents_; }
  /// Where an element of the tile is in the tensor.
  Shape place(const Shape& index) const;

 private:
  void check_bounds(const ir::Kernel& kernel, const ir::Op& op, const Shape& sizes) const;

  std::span<const Tile* const> offsets_;
  int index_rank_;
  Shape extents_;
};

}  // namespace kw::interp
