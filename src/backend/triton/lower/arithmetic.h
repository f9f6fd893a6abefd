// The language's arithmetic, in operations that mean the same in Triton on the target. A term is of the held type of
// the language's type that is given beside it.
#pragma once

#include "backend/triton/lower/code.h"

namespace kw::triton {

/// In the type that it is computed in: float32 for a narrower float, and int32 for a narrower integer.
Term widened(Term held, DType dtype);
/// The way back. It rounds to nearest even, or wraps.
Term narrowed(Term wide, DType dtype);
Term converted(Term held, DType from, DType to, Rounding rounding);
Term rounded_to_integral(Term real, Round mode);
Term with_sign_of(Term magnitude, Term sign);
/// Of widened integers. It gives ones whose signed order is their own, and undoes itself.
Term in_signed_order(Term wide, DType dtype);

/// What is known of a second operand, and of the first.
struct OperandFacts {
  bool first_is_natural = false;
  bool second_is_positive = false;
};

/// Any arithmetic opcode.
Term computed(ir::Opcode code, DType dtype, Terms operands, OperandFacts facts = {});
/// Of any type, though Ascend has no instruction that selects bools, bytes, bfloat16 or int64.
Term selected(Term condition, Term a, Term b);
/// The high half of the product of two widened integers.
Term high_product(DType dtype, Term a, Term b);
Term transcendental(ir::Opcode code, const Terms& operands);
/// Along one axis, which it drops.
Term reduced(ir::Opcode combiner, DType dtype, Term held, int axis);

}  // namespace kw::triton
