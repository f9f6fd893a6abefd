// Each instruction set's multiply-adds, and portable code with the same meaning for one that is emulated.
#pragma once

#include <span>

#include "backend/cpu/code.h"
#include "target/matmul_blocking.h"

namespace kw::cpu {

/// VNNI takes one operand's bytes as unsigned, so 128 is added to each, and its share taken from the sums again.
inline constexpr auto kByteOffsets = static_cast<int32_t>(0x80808080);

/// Adds to each of a row's accumulators the products of the words of `row` and those of one of `columns`.
void multiply_add(Code& code, const TargetInfo& target, MultiplyAdd instruction, const Reg& row, const Regs& columns,
                  std::span<Reg> acc);

/// For MultiplyAdd::byte_pairs: the 16-bit sums of neighbouring products of two vectors' bytes, which must not
/// overflow.
Reg multiply_byte_pairs(Code& code, const TargetInfo& target, const Reg& unsigned_words, const Reg& signed_words);
/// The 32-bit sums of neighbours among those.
Reg add_neighbours(Code& code, const TargetInfo& target, const Reg& pairs);

bool has_squares(const TargetInfo& target, MultiplyAdd instruction);
/// `sum` is two rows of two accumulators. The operands are two lines of two words.
Reg add_square(Code& code, const TargetInfo& target, MultiplyAdd instruction, const Reg& rows, const Reg& columns,
               const Reg& sum);

/// Left alone, LLVM regroups integer additions and loads far ahead, and then spills the accumulators.
Reg in_order(Code& code, const TargetInfo& target, MultiplyAdd instruction, const Reg& vector);

}  // namespace kw::cpu
