// Decodes the columns of a scaled matmul into the words that its multiply-add instruction takes.
#pragma once

#include "backend/cpu/lanes.h"
#include "backend/cpu/scaled_layout.h"

namespace kw::cpu {

/// What the words of the columns are, in terms of the codes.
struct CodeWords {
  CodeWords(const Context& context, const ir::Op& matmul);
  /// A group of a row, as it must be to meet columns that have `width` words in a vector.
  Reg row_words(const Code& code, const Reg& elements, int width) const;

  ir::ScaledMatmul op;
  MultiplyAdd instruction;
  int64_t bias = 0;   ///< It is taken off each code, for an instruction that wants them unsigned.
  double factor = 1;  ///< A signed byte is widened by moving it to the top of its word, which multiplies it by this.
  /// Whether a byte becomes a float where it is in its word, with the others masked off. No shuffle is then needed.
  bool masks;
  bool has_offsets;
};

/// As many columns as fill a vector with `width` words of each, from one place along K.
class ColumnReader {
 public:
  /// Each of `columns` has a part of the vector, and is read along K.
  static ColumnReader along(Context& context, const CodeWords& words, const Regs& columns, const Reg& block,
                            std::optional<Cache> prefetching = {});
  /// A vector's worth of neighbouring columns, with a word of each.
  static ColumnReader across(Context& context, const CodeWords& words, const Reg& vector, const Reg& block,
                             std::optional<Cache> prefetching = {});
  /// The same where fewer are left. It is slow, but short, and starts from any element of K.
  static ColumnReader at_edge(Context& context, const CodeWords& words, const Reg& vector, const Reg& k);

  /// The vectors of words that cover `count` elements from `k`, in order.
  Regs words(int64_t k, int64_t count);
  /// A scale and an offset in place of each word, for the groups from `k`. The last before `end` fills the rest.
  std::pair<Reg, Reg> scales(int64_t k, int64_t end);
  /// For one that is prefetching: asks for `count` elements from `first`. Across K, it does so for `width` columns.
  void touch(int64_t count, int64_t first = 0, int64_t width = 1);

 private:
  ColumnReader(Context& context, const CodeWords& words, int width, std::optional<Cache> prefetching)
      : context_(context), code_(context.code), words_(words), width_(width), reader_(context, prefetching) {}

  /// Runs of `run` places from each column in turn, until `places` are used up.
  Reg read(ir::Value tile, const Shape& places, int run);
  Reg widened(const Reg& bytes, int part) const;

  Context& context_;
  Code& code_;
  const CodeWords& words_;
  int width_;
  LaneReader reader_;
  std::vector<Linear> columns_;
  Linear k_;
  Reg edge_column_, edge_k_;
};

}  // namespace kw::cpu
