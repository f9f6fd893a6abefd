// What the parts of block quantisation, its inverse and its matmul share.
#pragma once

#include "kernwright/ops.h"
#include "ops/framework/parameters.h"
#include "ops/framework/settings.h"

namespace kw::ops {

inline Round round_mode_for(DType codes) { return codes == hif8 ? Round::round : Round::rint; }

/// A use of block_quant that has been checked.
struct BlockQuantProblem {
  /// Errors name the setting at fault.
  BlockQuantProblem(Shape shape, DType x, DType y, const BlockQuantAttributes& attributes);

  /// What a block's largest magnitude becomes.
  float greatest_code() const;
  Shape scale_shape() const;

  Shape shape;
  DType x;
  DType y;
  BlockQuantAttributes attributes;
};

/// Along both axes of the blocks of block_matmul's weights, and along K of its activations.
inline constexpr int64_t kMatmulBlock = 128;

// The first two take tensors with a batch axis.
Kernel block_quant_kernel(DType x, DType y, BlockSize block, Family family, float greatest_code, bool power_of_two);
Kernel block_dequant_kernel(DType y, DType out, BlockSize block);
Kernel block_matmul_kernel(DType a, DType w, DType out, TileSide rows_of_tile);

BlockSize block_of(const Settings& settings);
BlockQuantAttributes block_quant_attributes(const Settings& settings);
/// Throws unless a tensor of this shape can be cut into such blocks.
void check_blocks(std::string_view op, const Shape& shape, BlockSize block);
Shape shape_of_scales(Shape shape, BlockSize block);

}  // namespace kw::ops
