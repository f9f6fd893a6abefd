// Evaluates a matmul's operand straight into the layout that the microkernel reads.
#pragma once

#include "backend/cpu/context.h"

namespace kw::cpu {

LLVMTypeRef word_type(const Code& code, MultiplyAdd instruction);

/// Part of an operand. Its lines are the rows of operand 0, or the columns of operand 1.
struct OperandBlock {
  Regs batch;  ///< An index on each batch axis of the product.
  Reg first_line;
  Reg lines;
  int64_t max_lines;
  Reg first_word;  ///< Along the depth.
  Reg words;
  int64_t max_words;
};

/// Packs a block of operand 0 or 1 of `matmul` at `destination`, in packed_layout(plan, operand, block.max_words).
void pack_block(Context& context, const ir::Op& matmul, int operand, const OperandBlock& block, const Reg& destination);

/// Prefetches one of `parts` shares of what pack_block will read.
void prefetch_block(Context& context, const ir::Op& matmul, int operand, const OperandBlock& block, const Reg& part,
                    const Reg& parts);

/// Packs a whole operand ahead of the loop that uses it.
void emit_pack(Context& context, const ir::Op& pack);

}  // namespace kw::cpu
