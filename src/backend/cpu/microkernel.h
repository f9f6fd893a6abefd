#pragma once

#include "backend/cpu/code.h"
#include "target/matmul_blocking.h"

namespace kw::cpu {

/// Packed words, from the first line and depth of interest.
struct PackedOperand {
  Reg base;
  PackedLayout layout;
};

/// Multiplies `height` packed rows by one panel of columns, over `words` of depth, in order of depth.
/// Gives the sums row by row, `blocking.vectors` to a row.
Regs emit_microkernel(Code& code, const CpuTarget& target, const MatmulBlocking& blocking, const PackedOperand& rows,
                      const PackedOperand& panel, int height, const Reg& words);

/// The body of generate_peak_probe.
void emit_peak_loop(Code& code, const CpuTarget& target, MultiplyAdd instruction, const Reg& words);

LLVMTypeRef sum_type(const Code& code, MultiplyAdd instruction);

}  // namespace kw::cpu
