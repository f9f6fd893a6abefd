// Ascend works on a tile of int64 one element at a time, apart from casts and bitwise operations. So such a tile is
// computed as two of int32, and is put together only where it is stored or leaves a block.
#pragma once

#include "backend/triton/lower/code.h"

namespace kw::triton {

/// Each takes int64 terms, of which one at least is a tile. It gives nothing for what has no form in halves.
std::optional<Term> map_in_halves(ir::Opcode code, DType dtype, const Terms& operands);
Term select_in_halves(Term condition, Term a, Term b);
std::optional<Term> reduce_in_halves(ir::Opcode combiner, DType dtype, Term tile, int axis);
/// The same in a form for addresses, in which int64 costs nothing.
Term as_offsets(Term wide);
/// A wrapping cast to int32, of any integer.
Term low_half(Term wide);

}  // namespace kw::triton
