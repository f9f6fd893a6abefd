// Sums a float matmul with a very long K in chunks, where the back end would keep one accumulator through all of K and
// so lose accuracy. The microkernels of a CPU's vector units block K by themselves.
//
//   %c = matmul %a, %b   ->   %first = matmul %a[:, 0:4096], %b[0:4096, :]
//                             %c = for %p in 4096 to K step 4096 carry %sum = %first {
//                               yield add %sum, matmul %a[:, %p:%p + 4096], %b[%p:%p + 4096, :]
//                             }
//
// It stands before `lower_extents`, which works out the extents of the slices.
#include "ir/chunked_matmul.h"
#include "passes/rewrite.h"

namespace kw::passes {

void chunk_matmul_k(Kernel& kernel, const MatmulFilter& has_one_accumulator) {
  constexpr int64_t kLongestWholeK = 16384, kChunk = 4096;
  ValueMap<Value> replacements;
  rewrite(kernel, kernel.body, [&](const Op& op, Builder out) {
    if (op.code != Opcode::matmul) return true;
    const Type& a = kernel.type(op.operands[0]);
    if (!is_float(a.dtype) || a.shape.back() <= kLongestWholeK) return true;
    if (!has_one_accumulator(a.dtype, kernel.type(op.result()).shape)) return true;
    Value sum = matmul_in_chunks(out, op.operands[0], op.operands[1], kChunk, f32);
    for (const Value addend : kernel.operands(op, Group::addend)) sum = out.map(Opcode::add, {sum, addend});
    replacements[op.result()] = sum;
    return false;
  });
  replace_uses(kernel, replacements);
}

}  // namespace kw::passes
