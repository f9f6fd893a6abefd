// What each operation on tiles means.
#pragma once

#include <functional>

#include "backend/interp/tile.h"
#include "ir/ir.h"

namespace kw::interp {

using Operands = std::vector<const Tile*>;

/// The result of an operation that touches no tensor and holds no block.
Tile compute(const ir::Kernel& kernel, const ir::Op& op, const Operands& operands);

/// Marks the elements of its `result` that depend on undefined ones.
void follow_undefined(const ir::Kernel& kernel, const ir::Op& op, const Operands& operands, Tile& result);

/// One group of an operation's operands.
Operands group_of(const ir::Kernel& kernel, const ir::Op& op, const Operands& operands, ir::Group group);

struct Outline {
  Shape capacities;
  Shape extents;
};
/// The extents of `rank` axes to which `outlines` broadcast, lined up at their last axes.
Shape broadcast_extents(const ir::Op& op, const std::vector<Outline>& outlines, int rank);

/// The extents that a load, gather, slice, broadcast or iota asks for, held within its capacities.
Shape requested_extents(const ir::Kernel& kernel, const ir::Op& op, const Operands& operands);

/// Applies the rules of bounds to a load, store or slice at `offsets` in something of shape `sizes`.
/// Gives the extents of what is accessed.
Shape checked_window(const ir::Kernel& kernel, const ir::Op& op, const Shape& sizes, const Shape& offsets,
                     Shape extents);

/// The elements of a tensor that an access touches.
struct Window {
  Shape extents;                             ///< Of the tile.
  std::function<Shape(const Shape&)> place;  ///< Where an element of the tile is in the tensor.
  int leading = 0;                           ///< Kernel::index_rank.
  const Tile* mask = nullptr;

  /// Where the index operands are read for an element of the tile.
  Shape among_offsets(const Shape& index) const { return {index.begin(), index.begin() + leading}; }
  bool is_accessed(const Shape& index) const { return mask == nullptr || mask->at(among_offsets(index)) != Number(); }
};
/// Throws unless all that are accessed lie within `sizes`.
Window accessed_window(const ir::Kernel& kernel, const ir::Op& op, const Operands& operands, const Shape& sizes);

/// `offsets` plus `index`, which covers the last axes.
Shape shifted(Shape offsets, const Shape& index);
Shape integers(std::span<const Tile* const> scalars);

}  // namespace kw::interp
