// The wording of run-time errors, so that every back end says the same. Each {} stands for a value.
#pragma once

#include <span>
#include <string>

#include "ir/ir.h"

namespace kw::ir::faults {

/// It holds for every front end.
inline constexpr std::string_view kSameExtent =
    "a load stops at its tensor's end, so cut both tiles to one length, or size them with upto()";

inline std::string subject(const Kernel& kernel, const Op& op) {
  if (op.code == Opcode::slice) return "slice";
  return fmt::format("{} {} `{}`", name_of(op.code), is_write(op.code) ? "to" : "from", kernel.tensors[op.tensor].name);
}

/// Shows the offset, the extent and the size. `axis` is the tensor's, or that of a slice's operand.
inline std::string out_of_range(const Kernel& kernel, const Op& op, int axis) {
  return fmt::format("{} is out of range: axis {} is accessed from offset {{}} with extent {{}}, but its size is {{}}",
                     subject(kernel, op), axis);
}

/// Shows the index and the size, for a tensor axis that the tile does not span.
inline std::string bad_index(const Kernel& kernel, const Op& op, int axis) {
  return fmt::format("{} is out of range: the index on axis {} is {{}}, but its size is {{}}", subject(kernel, op),
                     axis);
}

/// Shows the offset.
inline std::string negative_offset(const Kernel& kernel, const Op& op, int axis) {
  return fmt::format("{} is out of range: the offset on axis {} is {{}}", subject(kernel, op), axis);
}

/// These show two extents.
inline std::string extents_differ(const Op& op, int axis) {
  return fmt::format("{}: extents differ on axis {}: {{}} and {{}}; {}", name_of(op.code), axis, kSameExtent);
}

inline std::string inner_extents_differ() {
  return fmt::format("matmul: inner extents differ: {{}} and {{}}; {}", kSameExtent);
}

/// These show one extent.
inline std::string partial_axis(int axis, int64_t capacity) {
  return fmt::format("reshape: axis {} has extent {{}} of {}, but must be full to be merged or dropped", axis,
                     capacity);
}

inline std::string partial_row(int64_t row) {
  return fmt::format("reshape: {{}} elements do not fill whole rows of {}; cut the tile to a multiple", row);
}

/// Shows the index and the length.
inline std::string bad_pick(const Kernel& kernel, const Op& op) {
  return fmt::format("the index in the list `{}` is {{}}, but its length is {{}}",
                     kernel.tensors[kernel.tensors[op.tensor].source].name);
}

/// Shows the step.
inline std::string bad_step() { return "the loop's step is {}; it must be positive"; }

/// Shows the size.
inline std::string negative_size(const TensorInfo& tensor) {
  return fmt::format("{} `{}` has the negative size {{}}",
                     tensor.role == Role::view ? "the reshaped tensor" : "local tensor", tensor.name);
}

inline std::string too_large(const TensorInfo& tensor) {
  return fmt::format("there is not enough memory for local tensor `{}`", tensor.name);
}

/// Shows the two numbers of elements, both in the type of the view.
inline std::string count_differs(const TensorInfo& viewed) {
  return fmt::format("reshape `{}`: it has {{}} elements, but the new shape has {{}}", viewed.name);
}

inline std::string not_contiguous(const TensorInfo& viewed) {
  return fmt::format("reshape `{}`: its elements must lie in row-major order, without gaps", viewed.name);
}

inline std::string misaligned(const TensorInfo& viewed, DType dtype) {
  return fmt::format("view `{}` as {}: its address must be a multiple of {} bytes", viewed.name, name_of(dtype),
                     size_of(dtype));
}

/// Comes before a message from within independent loops. Shows their indices, the innermost first.
inline std::string in_program(const std::vector<std::string>& indices) {
  return fmt::format("in program ({}): ", fmt::join(indices, ", "));
}

/// Shows the index. The interpreter has no such error: it goes on with the index wrapped.
inline std::string index_overflows() {
  return "an offset or a mask is out of range: its arithmetic overflows, to {}; compute it in int64";
}

inline std::string division_by_zero() { return "integer division by zero"; }

/// Fills in `message` and throws it as an Error at `location`.
[[noreturn]] inline void raise(const Location& location, std::string_view message, std::span<const int64_t> values) {
  // Not fmt's own substitution: the author's text may hold any braces.
  std::string text(message);
  for (const int64_t value : values)
    if (const size_t slot = text.find("{}"); slot != std::string::npos) text.replace(slot, 2, std::to_string(value));
  fail_at(location, "{}", text);
}

}  // namespace kw::ir::faults
