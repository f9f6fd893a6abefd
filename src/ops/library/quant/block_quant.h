// What the parts of block quantisation, its inverse and its matmul share.
#pragma once

#include "kernwright/ops.h"
#include "ops/framework/operator.h"

namespace kw::ops {

/// A use of block_quant that has been checked.
struct BlockQuantProblem {
  /// Errors name the setting at fault.
  BlockQuantProblem(Shape shape, DType x, DType y, const BlockQuantAttributes& attributes);

  Round round_mode() const { return y == hif8 ? Round::round : Round::rint; }
  /// What a block's largest magnitude becomes.
  float greatest_code() const;
  Shape scale_shape() const;

  Shape shape;
  DType x;
  DType y;
  BlockQuantAttributes attributes;
};

/// Along both axes of the blocks of block_matmul's weights, and along the depth of its activations.
inline constexpr int64_t kMatmulBlock = 128;

// The first two take tensors with a batch axis.
Kernel block_quant_kernel(const BlockQuantProblem& problem);
Kernel block_dequant_kernel(DType y, DType out, BlockSize block);
Kernel block_matmul_kernel(DType a, DType w, DType out, int64_t tile_rows);

// Each checks its tensors.
Call call_of_block_quant(const Tensor& x, const Tensor& y, const Tensor& scale, const BlockQuantAttributes& attributes);
Call call_of_block_dequant(const Tensor& y, const Tensor& scale, const Tensor& out, BlockSize block);
Call call_of_block_matmul(const Tensor& a, const Tensor& a_scale, const Tensor& w, const Tensor& w_scale,
                          const Tensor& out);

/// Gives `y` and `scale`.
NamedExpected block_quant_reference(const Tensor& x, const BlockQuantProblem& problem);
Expected block_dequant_reference(const Tensor& y, const Tensor& scale, BlockSize block, DType out);
Expected block_matmul_reference(const Tensor& a, const Tensor& a_scale, const Tensor& w, const Tensor& w_scale,
                                DType out);

BlockQuantAttributes block_quant_attributes(const Settings& settings);
/// Throws unless a tensor of this shape can be cut into such blocks.
void check_blocks(std::string_view op, const Shape& shape, BlockSize block);
Shape shape_of_scales(Shape shape, BlockSize block);

Operator block_quant_operator();
Operator block_dequant_operator();
Operator block_matmul_operator();

}  // namespace kw::ops
