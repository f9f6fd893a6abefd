// What each map means on single numbers. The interpreter and the constant folder both use this, so they cannot differ.
#pragma once

#include "ir/ir.h"

namespace kw::ir {

/// A map other than select and the casts, on operands of `dtype`. It ignores those that it does not take.
/// Integer division by zero gives 0 here; the caller reports it.
Number evaluate(Opcode code, DType dtype, Number a, Number b, Number c = {});

/// Any map, on one element of each operand.
Number evaluate(const Kernel& kernel, const Op& op, std::span<const Number> operands);

/// A constant or an operand that equals the result of a map, as far as its constant operands show.
std::optional<Value> simplest(Kernel& kernel, const Op& op);

/// The result of reducing nothing.
Number identity(Opcode combiner, DType dtype);

}  // namespace kw::ir
