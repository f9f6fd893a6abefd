// A product of operands that are small codes with a scale for each group along K. Only `factor_scales` makes one.
#pragma once

#include "ir/ir.h"

namespace kw::ir {

/// [M, N]: (rows * row_scales) times the transpose of (codes * scales + offsets). The tiles are [M, K] and [N, K].
/// Scales and offsets may be scalars, and only their first element in each group is read.
struct ScaledMatmul {
  static constexpr size_t kTiles = 5, kOperands = 9;

  ScaledMatmul(const Kernel& kernel, const Op& op)
      : rows(op.operands[0]),
        row_scales(op.operands[1]),
        codes(op.operands[2]),
        scales(op.operands[3]),
        offsets(op.operands[4]),
        group(kernel.known(op.operands[5]).value()),
        block(kernel.known(op.operands[6]).value()),
        least(kernel.known(op.operands[7]).value()),
        greatest(kernel.known(op.operands[8]).value()) {}

  Value rows;  ///< int8 or float32.
  Value row_scales;
  Value codes;  ///< A byte, or float32 if the rows are too.
  Value scales, offsets;
  int64_t group;            ///< 16 or 32.
  int64_t block;            ///< Some groups, after which the layout of the codes repeats. K is a multiple of it.
  int64_t least, greatest;  ///< Of integer codes.
};

inline constexpr int64_t kLeastScaledGroup = 16, kMostScaledBlock = 512;
/// The entries of a `lookup`, which is what one byte shuffle reaches.
inline constexpr int64_t kLookupEntries = 16;

}  // namespace kw::ir
