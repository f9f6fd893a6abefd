#include "backend/cpu/amx.h"
#include "backend/cpu/matmul_operand.h"
#include "backend/cpu/nests.h"

namespace kw::cpu {

void emit_peak_loop(Code& code, const TargetInfo& target, MultiplyAdd instruction, const Reg& arguments) {
  // Everything comes from memory and goes back there, so that LLVM can neither merge nor drop the chains.
  const VectorUnit& unit = target.vector;
  LLVMTypeRef type = vector_of(acc_type(code, instruction), unit.lanes);
  const auto slot = [&](int64_t index) { return code.advance(arguments, type, code.index(1 + index)); };
  Regs acc;
  for (int i = 0; i < unit.matmul_rows * unit.matmul_vectors; ++i) acc.push_back(code.load(type, slot(i)));
  Regs factors;
  for (int i = 0; i < 2; ++i)
    factors.push_back(code.load(vector_of(word_type(code, instruction), unit.lanes), slot(std::ssize(acc) + i)));
  acc = code.loop(code.index(0), code.load(code.int_type(64), arguments), 1, acc, [&](const Reg& /*round*/, Regs next) {
    // An integer multiply is a separate instruction, so each pair of accumulators gets a row that LLVM takes to be new.
    for (size_t i = 0; i < next.size(); i += 2)
      multiply_add(code, target, instruction,
                   next[i].is_float() ? factors[0] : in_order(code, target, instruction, factors[0]), factors,
                   std::span(next).subspan(i));
    return next;
  });
  for (int64_t i = 0; i < std::ssize(acc); ++i) code.store(acc[i], slot(i));
}

void emit_amx_peak_loop(Code& code, const TargetInfo& target, MultiplyAdd instruction, const Reg& arguments) {
  const MatmulBlocking blocking{MatmulForm::packed, instruction, kTileSide, 2 * kTileSide, 2, kTileSide, 0, true};
  const Reg operands = code.advance(arguments, code.int_type(8), code.index(kCacheLine));
  Amx amx(code, target, blocking);
  amx.clear_acc();
  amx.accumulate({operands, code.index(kCacheLine)}, operands, code.index(0));
  code.repeat(code.load(code.int_type(64), arguments), [&](const Reg& /*round*/) { amx.accumulate_again(); });
  amx.store_acc(operands);
  amx.release();
}

}  // namespace kw::cpu
