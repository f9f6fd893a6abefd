#pragma once

#include "backend/cpu/multiply_add.h"

namespace kw::cpu {

/// Packed words, from the first line and depth of interest.
struct PackedOperand {
  Reg base;
  PackedLayout layout;
};

/// Lower microkernels run only at an edge, where small code matters more than speed.
inline bool is_tall(const MatmulBlocking& blocking, int height) { return 2 * height > blocking.rows; }

/// Words of depth in one trip of a tall microkernel's loop.
inline constexpr int kWordsPerTrip = 4;

/// Adds to `sums` the product of packed rows and one panel of columns, over `words` of depth, in order of depth.
/// The sums go row by row, `blocking.vectors` to a row. `each_trip` adds other work, given the trip's first word.
Regs emit_microkernel(Code& code, const CpuTarget& target, const MatmulBlocking& blocking, const PackedOperand& rows,
                      const PackedOperand& panel, Regs sums, const Reg& words,
                      const std::function<void(const Reg&)>& each_trip);

/// The body of generate_peak_probe.
void emit_peak_loop(Code& code, const CpuTarget& target, MultiplyAdd instruction, const Reg& words);

LLVMTypeRef sum_type(const Code& code, MultiplyAdd instruction);

}  // namespace kw::cpu
