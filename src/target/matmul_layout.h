// How a CPU cuts a matmul into registers and caches.
//
// The microkernel multiplies single words of one operand, broadcast, by vectors of the other. The first operand
// supplies the microkernel's rows and the second its columns; either side of the matmul can play either part.
#pragma once

#include <array>

#include "numeric/dtype.h"

namespace kw {

enum class MultiplyAdd : uint8_t {
  float32,
  float64,
  bf16_pairs,
  f16_pairs,
  /// A word is one float16, as two bfloat16 whose sum it is. A second instruction takes the rows' halves swapped.
  f16_halves,
  int16_pairs,
  int8_quads,
  offset_quads,  ///< The rows have 128 added, to make them unsigned. Its effect is subtracted afterwards.
  int32,
  int64,
  byte_pairs,  ///< Quads of small unsigned and of signed bytes, whose products are first summed in 16 bits.
};
inline constexpr std::array kMultiplyAddNames{"float32",    "float64",     "bf16_pairs", "f16_pairs",
                                              "f16_halves", "int16_pairs", "int8_quads", "offset_quads",
                                              "int32",      "int64",       "byte_pairs"};

constexpr int word_bytes(MultiplyAdd instruction) {
  return instruction == MultiplyAdd::int64 || instruction == MultiplyAdd::float64 ? 8 : 4;
}
constexpr int elements_per_word(MultiplyAdd instruction) {
  if (instruction == MultiplyAdd::int8_quads || instruction == MultiplyAdd::offset_quads ||
      instruction == MultiplyAdd::byte_pairs)
    return 4;
  if (instruction == MultiplyAdd::bf16_pairs || instruction == MultiplyAdd::f16_pairs) return 2;
  return instruction == MultiplyAdd::int16_pairs ? 2 : 1;
}
constexpr bool takes_16_bit_floats(MultiplyAdd instruction) {
  using enum MultiplyAdd;
  return instruction == bf16_pairs || instruction == f16_pairs || instruction == f16_halves;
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
inline constexpr std::array kMatmulFormNames{"packed", "dot_gemv", "axpy_gemv"};

struct MatmulBlocking {
  MatmulForm form{};
  MultiplyAdd instruction{};
  int lanes = 0;
  int rows = 0;               ///< Of the microkernel.
  int vectors = 0;            ///< In each of those rows. In a dot-product GEMV, each is a column.
  int64_t block_k = 0;        ///< Words of K that one pass covers.
  int64_t block_columns = 0;  ///< Columns that are finished before the next are begun.
  bool on_amx = false;
  bool rows_in_place = false;  ///< Whether the microkernel reads its rows where they are.
  int vector_operand = 1;      ///< The operand, 0 or 1, that supplies the columns.
  /// Whether rows are packed plain, not in panels. Broadcasts can read either, so rows need not be transposed.
  bool rows_along_k = false;

  int elements_per_word() const { return kw::elements_per_word(instruction); }
  int64_t word_bytes() const { return kw::word_bytes(instruction); }
  int64_t columns() const { return int64_t{lanes} * vectors; }

  /// Of operand 0 or 1, when `k_words` of it are packed.
  PackedLayout packed_layout(int operand, int64_t k_words) const;
};

}  // namespace kw
