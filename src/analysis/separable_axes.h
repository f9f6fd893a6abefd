// Finds the axes along which a block's work falls into independent chunks.
#pragma once

#include "analysis/axis_groups.h"

namespace kw::analysis {

/// Nothing in the block combines two positions on one. They are in the order of the axes of the block's first
/// store to a tensor from outside it.
std::vector<SeparableAxis> separable_axes(const ir::Kernel& kernel, const ir::Block& block);

}  // namespace kw::analysis
