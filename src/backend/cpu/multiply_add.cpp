#include "backend/cpu/multiply_add.h"

#include <fmt/format.h>

#include "backend/cpu/casts.h"

namespace kw::cpu {
namespace {

bool is_real(const TargetInfo& target, Architecture architecture) {
  return !target.emulated() && target.architecture == architecture;
}

Reg as_bf16(const Code& code, const Reg& words) {
  return words.reinterpret(LLVMBFloatTypeInContext(code.context()), 2 * words.lanes());
}
Reg as_bytes(const Code& code, const Reg& words) { return words.reinterpret(code.int_type(8), 4 * words.lanes()); }

/// Arm's are overloaded on the types of the accumulators and of the operands.
Reg on_arm(Code& code, std::string_view name, const Reg& sum, const Reg& a, const Reg& b) {
  return code.intrinsic(fmt::format("llvm.aarch64.neon.{}", name), {sum.type(), a.type()}, {sum, a, b});
}

Reg with_vnni(Code& code, std::string_view name, const Reg& sum, const Reg& a, const Reg& b) {
  return code.intrinsic(fmt::format("llvm.x86.avx512.{}.{}", name, 32 * a.lanes()), {}, {sum, a, b});
}

Reg add_bf16_pairs(Code& code, const TargetInfo& target, const Reg& a, const Reg& b, const Reg& sum) {
  if (is_real(target, Architecture::aarch64)) return on_arm(code, "bfdot", sum, as_bf16(code, a), as_bf16(code, b));
  if (!target.emulated())
    return code.intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", {}, {sum, as_bf16(code, a), as_bf16(code, b)});
  const auto high = [&](const Reg& words) { return as_float(code, words & ~0xFFFF); };
  const auto low = [&](const Reg& words) { return as_float(code, words << 16); };
  return code.multiply_add(low(a), low(b), code.multiply_add(high(a), high(b), sum));
}

/// Only AMX has this instruction, so here it is being emulated.
Reg add_f16_pairs(Code& code, const Reg& a, const Reg& b, Reg sum) {
  for (const int shift : {16, 0}) {
    const auto half = [&](const Reg& words) { return widen(code, words.logical_shift(shift).resize(16), f16); };
    sum = code.multiply_add(half(a), half(b), sum);
  }
  return sum;
}

Reg add_quads(Code& code, const TargetInfo& target, bool is_offset, const Reg& a, const Reg& b, Reg sum) {
  if (is_real(target, Architecture::aarch64)) return on_arm(code, "sdot", sum, as_bytes(code, a), as_bytes(code, b));
  if (!target.emulated()) return with_vnni(code, "vpdpbusd", sum, a, b);
  for (const int shift : {0, 8, 16, 24})
    sum = sum + (is_offset ? (a << shift).logical_shift(24) : (a << shift) >> 24) * ((b << shift) >> 24);
  return sum;
}

Reg multiply_int16_pairs(Code& code, const TargetInfo& target, const Reg& a, const Reg& b) {
  if (!is_real(target, Architecture::x86_64)) return (a >> 16) * (b >> 16) + ((a << 16) >> 16) * ((b << 16) >> 16);
  std::string_view name = "llvm.x86.sse2.pmadd.wd";
  if (a.lanes() == 8) name = "llvm.x86.avx2.pmadd.wd";
  if (a.lanes() == 16) name = "llvm.x86.avx512.pmaddw.d.512";
  const auto pairs = [&](const Reg& words) { return words.reinterpret(code.int_type(16), 2 * a.lanes()); };
  return code.intrinsic(name, {}, {pairs(a), pairs(b)});
}

/// Null if the multiply and the add are two instructions.
Reg fused(Code& code, const TargetInfo& target, MultiplyAdd instruction, const Reg& a, const Reg& b, const Reg& sum) {
  switch (instruction) {
    case MultiplyAdd::float32:
    case MultiplyAdd::float64: return code.multiply_add(a, b, sum);
    case MultiplyAdd::f16_halves:
    case MultiplyAdd::bf16_pairs: return add_bf16_pairs(code, target, a, b, sum);
    case MultiplyAdd::f16_pairs: return add_f16_pairs(code, a, b, sum);
    case MultiplyAdd::int8_quads:
    case MultiplyAdd::offset_quads: return add_quads(code, target, instruction == MultiplyAdd::offset_quads, a, b, sum);
    case MultiplyAdd::int16_pairs:
      return !target.emulated() && target.vector.has(kOffsetQuads) ? with_vnni(code, "vpdpwssd", sum, a, b) : Reg();
    default: return {};
  }
}

}  // namespace

Reg in_order(Code& code, const TargetInfo& target, MultiplyAdd instruction, const Reg& vector) {
  if (target.emulated() || word_bytes(instruction) == 8) return vector;  // it fills several registers
  return code.pin(vector, target.architecture == Architecture::x86_64 ? 'v' : 'w');
}

void multiply_add(Code& code, const TargetInfo& target, MultiplyAdd instruction, const Reg& row, const Regs& columns,
                  std::span<Reg> acc) {
  const auto pinned = [&](const Reg& vector) { return in_order(code, target, instruction, vector); };
  size_t done = 0;
  for (Reg sum; done < columns.size() && (sum = fused(code, target, instruction, row, columns[done], acc[done]));)
    acc[done++] = pinned(sum);
  // Two multiplies and then two adds spread best over the pipes.
  for (; done < columns.size(); done += 2) {
    Regs products;
    for (const Reg& column : std::span(columns).subspan(done, std::min<size_t>(2, columns.size() - done)))
      products.push_back(pinned(
          instruction == MultiplyAdd::int16_pairs ? multiply_int16_pairs(code, target, row, column) : row * column));
    for (size_t i = 0; i < products.size(); ++i) acc[done + i] = pinned(acc[done + i] + products[i]);
  }
}

Reg multiply_byte_pairs(Code& code, const TargetInfo& target, const Reg& unsigned_words, const Reg& signed_words) {
  const int lanes = unsigned_words.lanes();
  if (!target.emulated())
    return code.intrinsic(lanes == 8 ? "llvm.x86.avx2.pmadd.ub.sw" : "llvm.x86.avx512.pmaddubs.w.512", {},
                          {as_bytes(code, unsigned_words), as_bytes(code, signed_words)});
  const Reg a = unsigned_words.reinterpret(code.int_type(16), 2 * lanes);
  const Reg b = signed_words.reinterpret(code.int_type(16), 2 * lanes);
  return (a & 255) * ((b << 8) >> 8) + a.logical_shift(8) * (b >> 8);
}

Reg add_neighbours(Code& code, const TargetInfo& target, const Reg& pairs) {
  const Reg words = pairs.reinterpret(code.int_type(32), pairs.lanes() / 2);
  return multiply_int16_pairs(code, target, words, words.like(0x10001));
}

bool has_squares(const TargetInfo& target, MultiplyAdd instruction) {
  return target.vector.has(kTwoByTwo) &&
         (instruction == MultiplyAdd::bf16_pairs || instruction == MultiplyAdd::int8_quads);
}

Reg add_square(Code& code, const TargetInfo& target, MultiplyAdd instruction, const Reg& rows, const Reg& columns,
               const Reg& sum) {
  if (target.emulated()) {
    const auto add_word = [&](int i, const Reg& to) {
      return fused(code, target, instruction, rows.shuffle(rows, {i, i, i + 2, i + 2}),
                   columns.shuffle(columns, {i, i + 2, i, i + 2}), to);
    };
    return add_word(1, add_word(0, sum));
  }
  return in_order(code, target, instruction,
                  sum.is_float() ? code.intrinsic("llvm.aarch64.neon.bfmmla", {},
                                                  {sum, as_bf16(code, rows), as_bf16(code, columns)})
                                 : on_arm(code, "smmla", sum, as_bytes(code, rows), as_bytes(code, columns)));
}

}  // namespace kw::cpu
