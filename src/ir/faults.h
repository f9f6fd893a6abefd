// The wording of run-time errors, so that every back end says the same. Each {} stands for a value.
#pragma once

#include <span>
#include <string>

#include "ir/ir.h"

namespace kw::ir::faults {

/// Shows the offset, the extent and the size. `axis` is the tensor's, or that of a slice's operand.
std::string out_of_range(const Kernel& kernel, const Op& op, int axis);
/// Shows the index and the size, for a tensor axis that the tile does not span.
std::string bad_index(const Kernel& kernel, const Op& op, int axis);
/// Shows the offset.
std::string negative_offset(const Kernel& kernel, const Op& op, int axis);
/// These show two extents.
std::string extents_differ(const Op& op, int axis);
std::string inner_extents_differ();
/// These show one extent.
std::string partial_axis(int axis, int64_t capacity);
std::string partial_row(int64_t row);
/// Shows the index and the length.
std::string bad_pick(const Kernel& kernel, const Op& op);
/// Shows the step.
std::string bad_step();
/// Shows the size.
std::string negative_size(const TensorInfo& tensor);
std::string too_large(const TensorInfo& tensor);
/// Shows the two numbers of elements.
std::string count_differs(const TensorInfo& viewed);
std::string not_contiguous(const TensorInfo& viewed);
std::string division_by_zero();

/// Fills in `message` and throws it as an Error at `location`.
[[noreturn]] void raise(const Location& location, std::string_view message, std::span<const int64_t> values);

}  // namespace kw::ir::faults
