// How a matmul is cut into registers and caches.
//
// The microkernel multiplies single words of one operand, broadcast, by vectors of the other. The first operand
// supplies the microkernel's rows and the second its columns; either side of the matmul can play either part.
#pragma once

#include "numeric/dtype.h"
#include "target/target_info.h"
#include "target/tunables.h"

namespace kw {

enum class MultiplyAdd : uint8_t {
  float32,
  float64,
  bf16_pairs,
  int16_pairs,
  int8_quads,
  offset_quads,  ///< The rows have 128 added, to make them unsigned. What that adds to the accumulators is taken off
                 ///< again.
  int32,
  int64,
};

MultiplyAdd choose_instruction(const TargetInfo& target, DType input);

constexpr int word_bytes(MultiplyAdd instruction) {
  return instruction == MultiplyAdd::int64 || instruction == MultiplyAdd::float64 ? 8 : 4;
}
constexpr int elements_per_word(MultiplyAdd instruction) {
  if (instruction == MultiplyAdd::int8_quads || instruction == MultiplyAdd::offset_quads) return 4;
  return instruction == MultiplyAdd::bf16_pairs || instruction == MultiplyAdd::int16_pairs ? 2 : 1;
}

/// Packed operands hold words: one element, or two or four that are neighbours in K.
struct PackedLayout {
  /// Panels hold [K][width] words for `width` rows or columns. With a width of 1, a panel is a plain row.
  int64_t width;
  int64_t panel_stride;  ///< In words.
  /// Plain rows are multiplied this many at a time, so there is room for a multiple of it.
  int64_t line_granule = 1;

  /// In words, from one line to the next within a panel.
  int64_t line_stride() const { return width == 1 ? panel_stride : 1; }
  int64_t words(int64_t lines) const { return ceil_div(round_up(lines, line_granule), width) * panel_stride; }
};

enum class MatmulForm : uint8_t {
  packed,  ///< Both operands are packed for the microkernel.
  // With few rows the columns are read once, from where they are, in the order in which they lie.
  dot_gemv,   ///< Along K: the lanes share one sum.
  axpy_gemv,  ///< Across it: each lane has a sum of its own.
};
inline constexpr int64_t kFewRows = 4;
inline constexpr int64_t kLongDot = 256;
/// A dot-product GEMV takes more rows, in groups, if K is so long that adding up the lanes costs little.
int64_t most_rows_of_dots(const TargetInfo& target, DType input, int64_t k);
/// Whether AMX multiplies operands of this type.
bool has_tiles_for(const TargetInfo& target, DType input);
constexpr MultiplyAdd tile_instruction(DType input) {
  return input == i8 ? MultiplyAdd::int8_quads : MultiplyAdd::bf16_pairs;
}
/// The rows of an AMX tile, and the words in each.
inline constexpr int kTileSide = 16;

struct MatmulBlocking {
  MatmulForm form;
  MultiplyAdd instruction;
  int lanes;
  int rows;               ///< Of the microkernel.
  int vectors;            ///< In each of those rows. In a dot-product GEMV, each is a column.
  int64_t block_k;        ///< Words of K that one pass covers.
  int64_t block_columns;  ///< Columns that are finished before the next are begun.
  bool on_amx = false;
  bool rows_in_place = false;  ///< Whether the microkernel reads its rows where they are.

  int elements_per_word() const { return kw::elements_per_word(instruction); }
  int64_t word_bytes() const { return kw::word_bytes(instruction); }
  int64_t columns() const { return int64_t{lanes} * vectors; }

  PackedLayout column_layout(int64_t k_words) const;
  /// Broadcasts can read any layout, so rows are packed in whichever needs no transposition.
  PackedLayout row_layout(int64_t k_words, bool k_is_contiguous) const;
};

/// The capacities of a matmul, in the microkernel's terms.
struct MatmulShape {
  DType input;
  int64_t rows;
  int64_t columns;
  int64_t k;
  bool columns_along_k = true;
  bool rows_are_gathered = false;
  bool rows_are_in_memory = false;  ///< Each as one run, with nothing left to compute.
};

inline constexpr Tunable kBlockKScale{"depth", 1};
inline constexpr Tunable kBlockColumnsScale{"columns", 1};
/// The vectors in a row of the microkernel, which keeps as many accumulators. 0 leaves it to the target.
inline constexpr Tunable kMicrokernelVectors{"microkernel", 0};
VectorUnit tuned_vector_unit(const TargetInfo& target, const Tunables& tunables);

MatmulBlocking block_matmul(const TargetInfo& target, const Tunables& tunables, MatmulForm form,
                            const MatmulShape& shape);

}  // namespace kw
