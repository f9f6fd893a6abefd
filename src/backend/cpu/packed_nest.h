// The loops around a microkernel. A block of columns is packed into L2. Then each strip of rows is packed, or read in
// place, and multiplied across that block, so both the packed columns and the result are walked in address order.
#pragma once

#include "backend/cpu/matmul_nest.h"
#include "backend/cpu/packing.h"

namespace kw::cpu {

class PackedNest : protected MatmulNest {
 public:
  virtual ~PackedNest() = default;

 protected:
  PackedNest(Context& context, const ir::Op& op, const Epilogue& epilogue);

  /// The part of the matmul that one microkernel covers. Its columns count from the start of the block.
  struct Patch {
    Reg first_row;
    int height;
    Span columns;
  };

  /// Multiplies every row by the packed columns, over `k_`.
  virtual void multiply_strips() = 0;
  void for_each_pass();

  int row_operand() const { return 1 - blocking_.vector_operand; }
  int64_t max_columns() const { return std::min(blocking_.block_columns, shape_[column_axis_]); }
  OperandBlock operand_block(const Span& lines, int64_t max_lines) const;
  PackedOperand packed(int operand, const Span& lines, int64_t max_lines);
  PackedOperand panel_at(const Reg& column);
  /// Where a patch's accumulators wait from one pass to the next. They lie together, in the order in which they are
  /// visited.
  Reg saved_acc(const Patch& patch);
  Position position(const Patch& patch, const Reg& row, const Span& span, int lanes) const;
  Reg advance(const Reg& pointer, const Reg& words);
  /// Asks for one turn's share of what `lines` have over a range of K. The microkernels of the strip before them
  /// take turns, so the misses come evenly and their arithmetic hides them.
  void prefetch_share(const OperandReader& lines, const Reg& first_word, int64_t words, const Reg& turn, int64_t turns,
                      Cache cache) const;

  LLVMTypeRef acc_type_;
  Reg partial_acc_;  // null if one pass covers K
  Span k_;
  Reg is_last_pass_;

 private:
  void passes_over_k();
  void pass(const Span& k, const Reg& is_last);

  PackedOperand packed_columns_{};
};

}  // namespace kw::cpu
