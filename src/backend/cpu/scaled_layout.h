// How a scaled matmul is blocked, and how its work buffers are laid out.
#pragma once

#include <numeric>

#include "backend/cpu/schedule.h"
#include "ir/scaled_matmul.h"

namespace kw::cpu {

/// The words of a column that one 128-bit part of a vector holds, where columns are read along K.
inline constexpr int kWordsInPart = 4;

/// In `MatmulBlocking`, `block_k` counts blocks of the format.
MatmulBlocking block_scaled_matmul(const ir::Kernel& kernel, const ir::Nests& nests, const ir::Op& op,
                                   const TargetInfo& target);
/// Whether neighbouring columns, and not neighbours along K, lie together in memory.
bool lies_across_k(const ir::Kernel& kernel, const ir::Nests& nests, ir::Value codes);

/// The blocks that are decoded together: enough to fill a part of a vector with scales.
inline int64_t blocks_in_step(const ir::ScaledMatmul& op) {
  const int64_t k = kWordsInPart * op.group;
  return op.block >= k ? 1 : std::lcm(op.block, k) / op.block;
}

/// How many results of vpmaddubsw are sure to have a sum that 16 bits hold.
inline int64_t most_byte_pairs(const ir::ScaledMatmul& op) {
  return INT16_MAX / (2 * 128 * std::max<int64_t>(op.greatest - op.least, 1));
}

/// All in 32-bit words.
struct ScaledLayout {
  ScaledLayout(const ir::Kernel& kernel, const ir::Op& matmul) {
    const ir::ScaledMatmul op(kernel, matmul);
    const MatmulBlocking& blocking = matmul.schedule.blocking.value();
    const Shape& shape = kernel.type(matmul.result()).shape;
    const auto in_odd_lines = [](int64_t words) { return (ceil_div(words, kCacheLine / 4) | 1) * (kCacheLine / 4); };
    const int64_t groups = blocking.block_k * op.block / op.group, rows = round_up(shape[0], blocking.rows);
    group_words = op.group / blocking.elements_per_word();
    row_scales = groups * group_words;
    row_sums = row_scales + groups + kWordsInPart;
    row_stride = in_odd_lines(row_sums + groups + kWordsInPart);
    panel_stride = (group_words + 2) * blocking.block_columns;
    total_stride = in_odd_lines(round_up(shape[1], blocking.block_columns) + blocking.lanes);
    packed_rows = rows * row_stride;
    packed_columns = groups * panel_stride;
    totals = rows * total_stride;
  }

  int64_t group_words;
  /// A packed row has its words, then each group's scale, and then each group's sum times its scale.
  int64_t row_scales, row_sums, row_stride;
  /// For each group, the packed columns have their words, their scales and their offsets.
  int64_t panel_stride;
  int64_t total_stride;
  int64_t packed_rows, packed_columns, totals;  ///< The sizes of the buffers.
};

}  // namespace kw::cpu
