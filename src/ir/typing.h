// The static rules of each operation, shared by the builder and the verifier.
#pragma once

#include "ir/ir.h"

namespace kw::ir {

/// Checks an operation that has one result and no blocks, and gives that result's type. `requested` supplies what the
/// operands do not: the type of a cast or an iota, and the capacities of a load, slice, broadcast, reshape or sort.
/// Of a gather, only the last capacities count, one for each extent.
Type result_type(const Kernel& kernel, const Op& op, const Type& requested);

/// Checks the operands of an operation that has no result, or has blocks.
void check_statement(const Kernel& kernel, const Op& op);

/// Checks a whole operation, but not those that it holds: its operands, its results, and what its blocks yield.
void check_types(const Kernel& kernel, const Op& op);

/// Checks a name, which the text form writes without quotes.
void check_name(const std::string& name, const Location& location);

/// The type in which elements or products of `input` are summed: itself, but at least float32 or int32.
DType accumulator_type(DType input);

/// Axes [from_begin, from_end) of a reshape's operand hold the same elements as [to_begin, to_end) of its result.
/// One side is empty where an axis of size 1 is dropped or added.
struct AxisGroup {
  int from_begin, from_end, to_begin, to_end;

  bool is_regrouping() const { return from_end - from_begin > 1 || to_end - to_begin > 1; }
};
std::vector<AxisGroup> reshape_groups(const Shape& from, const Shape& to);

}  // namespace kw::ir
