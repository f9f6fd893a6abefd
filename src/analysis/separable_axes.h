// Finds the axes along which a block's work falls into independent chunks.
#pragma once

#include "ir/ir.h"

namespace kw::analysis {

/// One axis as it runs through a block, from loads to stores. Nothing in the block combines two positions on it.
struct SeparableAxis {
  int64_t capacity;
  /// Where it stands in each tile that has it.
  ir::ValueMap<int> position;
};

/// In the order of the axes of the block's first store to a tensor from outside it.
std::vector<SeparableAxis> separable_axes(const ir::Kernel& kernel, const ir::Block& block);

}  // namespace kw::analysis
