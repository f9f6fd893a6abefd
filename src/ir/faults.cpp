#include "ir/faults.h"

namespace kw::ir::faults {
namespace {

// In words that hold for every front end.
constexpr std::string_view kSameExtent =
    "a load stops at its tensor's end, so cut both tiles to one length, or size them with upto()";

std::string subject(const Kernel& kernel, const Op& op) {
  if (op.code == Opcode::slice) return "slice";
  return fmt::format("{} {} `{}`", name_of(op.code), is_write(op.code) ? "to" : "from", kernel.tensors[op.tensor].name);
}

}  // namespace

std::string out_of_range(const Kernel& kernel, const Op& op, int axis) {
  return fmt::format("{} is out of range: axis {} is accessed from offset {{}} with extent {{}}, but its size is {{}}",
                     subject(kernel, op), axis);
}

std::string bad_index(const Kernel& kernel, const Op& op, int axis) {
  return fmt::format("{} is out of range: the index on axis {} is {{}}, but its size is {{}}", subject(kernel, op),
                     axis);
}

std::string negative_offset(const Kernel& kernel, const Op& op, int axis) {
  return fmt::format("{} is out of range: the offset on axis {} is {{}}", subject(kernel, op), axis);
}

std::string extents_differ(const Op& op, int axis) {
  return fmt::format("{}: extents differ on axis {}: {{}} and {{}}; {}", name_of(op.code), axis, kSameExtent);
}

std::string inner_extents_differ() {
  return fmt::format("matmul: inner extents differ: {{}} and {{}}; {}", kSameExtent);
}

std::string partial_axis(int axis, int64_t capacity) {
  return fmt::format("reshape: axis {} has extent {{}} of {}, but must be full to be merged or dropped", axis,
                     capacity);
}

std::string partial_row(int64_t row) {
  return fmt::format("reshape: {{}} elements do not fill whole rows of {}; cut the tile to a multiple", row);
}

std::string bad_pick(const Kernel& kernel, const Op& op) {
  return fmt::format("the index in the list `{}` is {{}}, but its length is {{}}",
                     kernel.tensors[kernel.tensors[op.tensor].source].name);
}

std::string bad_step() { return "the loop's step is {}; it must be positive"; }

std::string negative_size(const TensorInfo& tensor) {
  return fmt::format("{} `{}` has the negative size {{}}",
                     tensor.role == Role::view ? "the reshaped tensor" : "local tensor", tensor.name);
}

std::string too_large(const TensorInfo& tensor) {
  return fmt::format("there is not enough memory for local tensor `{}`", tensor.name);
}

std::string count_differs(const TensorInfo& viewed) {
  return fmt::format("reshape `{}`: it has {{}} elements, but the new shape has {{}}", viewed.name);
}

std::string not_contiguous(const TensorInfo& viewed) {
  return fmt::format("reshape `{}`: its elements must lie in row-major order, without gaps", viewed.name);
}

std::string division_by_zero() { return "integer division by zero"; }

void raise(const Location& location, std::string_view message, std::span<const int64_t> values) {
  // Not fmt's own substitution: the author's text may hold any braces.
  std::string text(message);
  for (const int64_t value : values)
    if (const size_t slot = text.find("{}"); slot != std::string::npos) text.replace(slot, 2, std::to_string(value));
  fail_at(location, "{}", text);
}

}  // namespace kw::ir::faults
