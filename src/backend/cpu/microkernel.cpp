#include "backend/cpu/microkernel.h"

#include "backend/cpu/matmul_operand.h"

namespace kw::cpu {
namespace {

Reg add_bf16_pairs(Code& code, const CpuTarget& target, const Reg& a, const Reg& b, const Reg& sum) {
  if (target.machine.bf16_pairs) {
    const auto pairs = [&](const Reg& words) { return words.reinterpret(LLVMBFloatTypeInContext(code.context()), 32); };
    return code.intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", {}, {sum, pairs(a), pairs(b)});
  }
  const auto high = [&](const Reg& words) { return (words & ~0xFFFF).convert(LLVMBitCast, code.float_type()); };
  const auto low = [&](const Reg& words) { return (words << 16).convert(LLVMBitCast, code.float_type()); };
  return code.multiply_add(low(a), low(b), code.multiply_add(high(a), high(b), sum));
}

Reg multiply_int16_pairs(Code& code, const CpuTarget& target, const Reg& a, const Reg& b) {
  if (target.emulated() || target.isa.architecture != Architecture::x86_64)
    return (a >> 16) * (b >> 16) + ((a << 16) >> 16) * ((b << 16) >> 16);
  std::string_view name = "llvm.x86.sse2.pmadd.wd";
  if (a.lanes() == 8) name = "llvm.x86.avx2.pmadd.wd";
  if (a.lanes() == 16) name = "llvm.x86.avx512.pmaddw.d.512";
  const auto pairs = [&](const Reg& words) { return words.reinterpret(code.int_type(16), 2 * a.lanes()); };
  return code.intrinsic(name, {}, {pairs(a), pairs(b)});
}

/// Left alone, LLVM regroups integer sums and loads far ahead, and then spills the accumulators.
Reg in_order(Code& code, const CpuTarget& target, MultiplyAdd instruction, const Reg& vector) {
  if (target.emulated() || instruction == MultiplyAdd::int64) return vector;  // it fills several registers
  return code.pin(vector, target.machine.architecture == Architecture::x86_64 ? 'v' : 'w');
}

}  // namespace

void multiply_add(Code& code, const CpuTarget& target, MultiplyAdd instruction, const Reg& row, const Regs& columns,
                  std::span<Reg> sums) {
  const auto pinned = [&](const Reg& vector) { return in_order(code, target, instruction, vector); };
  if (sums[0].is_float()) {
    for (size_t i = 0; i < columns.size(); ++i)
      sums[i] = pinned(instruction == MultiplyAdd::float32 ? code.multiply_add(row, columns[i], sums[i])
                                                           : add_bf16_pairs(code, target, row, columns[i], sums[i]));
    return;
  }
  // Two products and then two sums spread best over the pipes.
  for (size_t first = 0; first < columns.size(); first += 2) {
    Regs products;
    for (const Reg& column : std::span(columns).subspan(first, std::min<size_t>(2, columns.size() - first)))
      products.push_back(pinned(
          instruction == MultiplyAdd::int16_pairs ? multiply_int16_pairs(code, target, row, column) : row * column));
    for (size_t i = 0; i < products.size(); ++i) sums[first + i] = pinned(sums[first + i] + products[i]);
  }
}

LLVMTypeRef sum_type(const Code& code, MultiplyAdd instruction) {
  return instruction == MultiplyAdd::bf16_pairs ? code.float_type() : word_type(code, instruction);
}

Regs emit_microkernel(Code& code, const CpuTarget& target, const MatmulBlocking& blocking, const PackedOperand& rows,
                      const PackedOperand& panel, Regs sums, const Reg& words,
                      const std::function<void(const Reg&)>& each_trip) {
  const int height = static_cast<int>(sums.size()) / blocking.vectors;
  LLVMTypeRef word = word_type(code, blocking.instruction);
  const int64_t row_stride = rows.layout.line_stride();
  const auto step = [&](const Reg& row_words, const Reg& column_words, int64_t depth, Regs& sums) {
    const auto at = [&](const Reg& base, int64_t offset) { return code.advance(base, word, code.index(offset)); };
    Regs columns;
    for (int64_t v = 0; v < blocking.vectors; ++v)
      columns.push_back(code.load(vector_of(word, blocking.lanes),
                                  at(column_words, depth * panel.layout.width + v * blocking.lanes)));
    for (int64_t row = 0; row < height; ++row) {
      const Reg repeated =
          code.load(word, at(row_words, depth * rows.layout.width + row * row_stride)).splat(blocking.lanes);
      multiply_add(code, target, blocking.instruction, repeated, columns,
                   std::span(sums).subspan(row * blocking.vectors));
    }
  };
  const auto cover = [&](const Reg& begin, const Reg& end, int unroll, const Regs& initial) {
    return code.loop(begin, end, unroll, initial, [&](const Reg& depth, Regs sums) {
      const Reg row_words = code.advance(rows.base, word, depth * rows.layout.width);
      const Reg column_words = code.advance(panel.base, word, depth * panel.layout.width);
      if (unroll > 1) each_trip(depth);
      for (int i = 0; i < unroll; ++i) step(row_words, column_words, i, sums);
      return sums;
    });
  };
  const Reg unrolled = is_tall(blocking, height) ? words - words.remainder(kWordsPerTrip) : code.index(0);
  sums = cover(code.index(0), unrolled, kWordsPerTrip, sums);
  return cover(unrolled, words, 1, sums);
}

void emit_peak_loop(Code& code, const CpuTarget& target, MultiplyAdd instruction, const Reg& words) {
  // Everything comes from memory and goes back there, so that LLVM can neither merge nor drop the chains.
  const InstructionSet& isa = target.isa;
  LLVMTypeRef type = vector_of(sum_type(code, instruction), isa.lanes);
  const auto slot = [&](int64_t index) { return code.advance(words, type, code.index(1 + index)); };
  Regs sums;
  for (int i = 0; i < isa.matmul_rows * isa.matmul_vectors; ++i) sums.push_back(code.load(type, slot(i)));
  Regs factors;
  for (int i = 0; i < 2; ++i)
    factors.push_back(code.load(vector_of(word_type(code, instruction), isa.lanes), slot(std::ssize(sums) + i)));
  sums = code.loop(code.index(0), code.load(code.int_type(64), words), 1, sums, [&](const Reg& /*round*/, Regs next) {
    // An integer product is a separate instruction, so each pair of sums gets a row that LLVM takes to be new.
    for (size_t i = 0; i < next.size(); i += 2)
      multiply_add(code, target, instruction,
                   next[i].is_float() ? factors[0] : in_order(code, target, instruction, factors[0]), factors,
                   std::span(next).subspan(i));
    return next;
  });
  for (int64_t i = 0; i < std::ssize(sums); ++i) code.store(sums[i], slot(i));
}

}  // namespace kw::cpu
