#include "backend/cpu/microkernel.h"

#include "backend/cpu/packing.h"

namespace kw::cpu {
namespace {

constexpr int kUnroll = 4;

Reg add_bf16_pairs(Code& code, const CpuTarget& target, const Reg& a, const Reg& b, const Reg& sum) {
  if (target.machine.bf16_pairs) {
    const auto pairs = [&](const Reg& words) { return words.reinterpret(LLVMBFloatTypeInContext(code.context()), 32); };
    return code.intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", {}, {sum, pairs(a), pairs(b)});
  }
  const auto high = [&](const Reg& words) { return (words & ~0xFFFF).convert(LLVMBitCast, code.float_type()); };
  const auto low = [&](const Reg& words) { return (words << 16).convert(LLVMBitCast, code.float_type()); };
  return code.multiply_add(low(a), low(b), code.multiply_add(high(a), high(b), sum));
}

Reg add_int16_pairs(Code& code, const CpuTarget& target, const Reg& a, const Reg& b, const Reg& sum) {
  if (target.emulated() || target.isa.architecture != Architecture::x86_64)
    return sum + (a >> 16) * (b >> 16) + ((a << 16) >> 16) * ((b << 16) >> 16);
  std::string_view name = "llvm.x86.sse2.pmadd.wd";
  if (a.lanes() == 8) name = "llvm.x86.avx2.pmadd.wd";
  if (a.lanes() == 16) name = "llvm.x86.avx512.pmaddw.d.512";
  const auto pairs = [&](const Reg& words) { return words.reinterpret(code.int_type(16), 2 * a.lanes()); };
  return sum + code.intrinsic(name, {}, {pairs(a), pairs(b)});
}

Reg multiply_add(Code& code, const CpuTarget& target, MultiplyAdd instruction, const Reg& a, const Reg& b,
                 const Reg& sum) {
  switch (instruction) {
    case MultiplyAdd::float32: return code.multiply_add(a, b, sum);
    case MultiplyAdd::bf16_pairs: return add_bf16_pairs(code, target, a, b, sum);
    case MultiplyAdd::int16_pairs: return add_int16_pairs(code, target, a, b, sum);
    default: return sum + a * b;
  }
}

}  // namespace

LLVMTypeRef sum_type(const Code& code, MultiplyAdd instruction) {
  return instruction == MultiplyAdd::bf16_pairs ? code.float_type() : word_type(code, instruction);
}

Regs emit_microkernel(Code& code, const CpuTarget& target, const MatmulBlocking& blocking, const PackedOperand& rows,
                      const PackedOperand& panel, Regs sums, const Reg& words) {
  const int height = static_cast<int>(sums.size()) / blocking.vectors;
  LLVMTypeRef word = word_type(code, blocking.instruction);
  const int64_t row_stride = rows.layout.width == 1 ? rows.layout.panel_stride : 1;
  const auto step = [&](const Reg& row_words, const Reg& column_words, int64_t depth, Regs& sums) {
    const auto at = [&](const Reg& base, int64_t offset) { return code.advance(base, word, code.index(offset)); };
    Regs columns;
    for (int64_t v = 0; v < blocking.vectors; ++v)
      columns.push_back(code.load(vector_of(word, blocking.lanes),
                                  at(column_words, depth * panel.layout.width + v * blocking.lanes)));
    auto sum = sums.begin();
    for (int row = 0; row < height; ++row) {
      const Reg repeated =
          code.load(word, at(row_words, depth * rows.layout.width + row * row_stride)).splat(blocking.lanes);
      for (const Reg& column : columns) {
        *sum = multiply_add(code, target, blocking.instruction, repeated, column, *sum);
        ++sum;
      }
    }
  };
  const auto cover = [&](const Reg& begin, const Reg& end, int unroll, const Regs& initial) {
    return code.loop(begin, end, unroll, initial, [&](const Reg& depth, Regs sums) {
      const Reg row_words = code.advance(rows.base, word, depth * rows.layout.width);
      const Reg column_words = code.advance(panel.base, word, depth * panel.layout.width);
      for (int i = 0; i < unroll; ++i) step(row_words, column_words, i, sums);
      return sums;
    });
  };
  const Reg unrolled = is_tall(blocking, height) ? words - words.remainder(kUnroll) : code.index(0);
  sums = cover(code.index(0), unrolled, kUnroll, sums);
  return cover(unrolled, words, 1, sums);
}

void emit_peak_loop(Code& code, const CpuTarget& target, MultiplyAdd instruction, const Reg& words) {
  // Everything comes from memory and goes back there, so that LLVM can neither merge nor drop the chains.
  const InstructionSet& isa = target.isa;
  LLVMTypeRef type = vector_of(sum_type(code, instruction), isa.lanes);
  const auto slot = [&](int64_t index) { return code.advance(words, type, code.index(1 + index)); };
  Regs sums;
  for (int i = 0; i < isa.matmul_rows * isa.matmul_vectors; ++i) sums.push_back(code.load(type, slot(i)));
  const Reg factor = code.load(vector_of(word_type(code, instruction), isa.lanes), slot(std::ssize(sums)));
  sums = code.loop(code.index(0), code.load(code.int_type(64), words), 1, sums, [&](const Reg& /*round*/, Regs next) {
    // An integer product is a separate instruction, which must not be the same in every round.
    for (Reg& sum : next) sum = multiply_add(code, target, instruction, sum.is_float() ? factor : sum, factor, sum);
    return next;
  });
  for (int64_t i = 0; i < std::ssize(sums); ++i) code.store(sums[i], slot(i));
}

}  // namespace kw::cpu
