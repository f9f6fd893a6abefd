// The loops around a microkernel. A block of columns is packed into L2. Then each strip of rows is packed, or read in
// place, and swept across that block, so both the packed columns and the result are walked in address order.
#pragma once

#include "backend/cpu/packing.h"
#include "backend/cpu/product_nest.h"

namespace kw::cpu {

class PackedNest : protected ProductNest {
 public:
  virtual ~PackedNest() = default;

 protected:
  PackedNest(Context& context, const ir::Op& op, const Epilogue& epilogue);

  /// The part of the product that one microkernel covers. Its columns count from the start of the block.
  struct Patch {
    Reg first_row;
    int height;
    Span columns;
  };

  /// Multiplies every row by the packed columns, over `depth_`.
  virtual void sweep_strips() = 0;
  void for_each_pass();

  int row_operand() const { return 1 - plan_.vector_operand; }
  int64_t max_columns() const { return std::min(blocking_.block_columns, shape_[column_axis_]); }
  OperandBlock operand_block(const Span& lines, int64_t max_lines) const;
  PackedOperand packed(int operand, const Span& lines, int64_t max_lines);
  PackedOperand panel_at(const Reg& column);
  /// Where a patch's sums wait from one pass to the next. They lie together, in the order in which they are visited.
  Reg saved_sums(const Patch& patch);
  Position position(const Patch& patch, const Reg& row, const Span& span, int lanes) const;
  Reg advance(const Reg& pointer, const Reg& words);
  /// Asks for one turn's share of what `lines` have over a stretch of depth. The microkernels of the strip before them
  /// take turns, so the misses come evenly and their arithmetic hides them.
  void prefetch_share(const OperandReader& lines, const Reg& first_word, int64_t words, const Reg& turn, int64_t turns,
                      Cache cache) const;

  LLVMTypeRef sum_;
  Reg partial_sums_;  // null if one pass covers the depth
  Span depth_;
  Reg is_last_pass_;

 private:
  void passes_over_depth();
  void pass(const Span& depth, const Reg& is_last);

  PackedOperand packed_columns_{};
};

}  // namespace kw::cpu
