// Evaluates a matmul's operand straight into the layout that the microkernel reads.
#pragma once

#include "backend/cpu/matmul_operand.h"
#include "backend/cpu/microkernel.h"

namespace kw::cpu {

/// Packs a block of operand 0 or 1 into the matmul's work buffer for it, or finds it if it was packed ahead.
PackedOperand packed_block(Context& context, const ir::Op& matmul, int operand, const OperandBlock& block);

/// Packs a whole operand ahead of the loop that uses it.
void emit_pack(Context& context, const ir::Op& pack);

}  // namespace kw::cpu
