// Checks a launch's arguments against a kernel's signature.
#pragma once

#include <compare>
#include <span>
#include <vector>

#include "kernwright/argument.h"
#include "kernwright/kernel.h"
#include "numeric/number.h"
#include "runtime/stream.h"

namespace kw {

struct Binding {
  std::vector<int64_t> sizes;          ///< One for each of Kernel::sizes.
  std::vector<Number> scalars;         ///< One for each parameter; unused where that is a tensor.
  std::vector<const Tensor*> tensors;  ///< One for each of Kernel::tensors; null where that is no plain parameter.
  std::vector<std::span<const Tensor>> lists;  ///< The same; empty where that is no list.
};

/// Fills `binding`, whose memory a caller can reuse from launch to launch.
void bind_arguments(const ir::Kernel& kernel, std::span<const Argument> arguments, Binding& binding);

/// Whether two indices may name the same memory.
bool may_overlap_itself(const Tensor& tensor);
/// From the lowest address to one past the highest.
std::pair<intptr_t, intptr_t> address_range(const Tensor& tensor);
/// Whether the ranges of addresses that the two reach have any in common.
bool may_share_memory(const Tensor& a, const Tensor& b);

/// Addresses that some tensors of a launch cover between them, and that no other reaches.
struct AddressRange {
  intptr_t low, high;
  bool is_written;
  const Tensor* first;  ///< The one that starts lowest.
};
/// In order. The host and the GPUs share one address space.
std::vector<AddressRange> address_ranges(const ir::Kernel& kernel, const Binding& binding);
/// The GPU that any of the tensors are on, or -1.
int cuda_device_of(const ir::Kernel& kernel, const Binding& binding);

/// A kernel sees only the logical shape of an NZ tensor, so this completes its outputs.
void clear_output_padding(const ir::Kernel& kernel, const Binding& binding, const Stream& stream);

/// The facts about one tensor argument that machine code is specialised for. See ir::TensorInfo.
struct TensorLayout {
  int unit_axis;
  int memory;
  int64_t block = 0;
  int twin = -1;  ///< The first tensor, if an earlier one, that has the same address at every index.

  auto operator<=>(const TensorLayout&) const = default;
};
using Layouts = std::vector<TensorLayout>;

/// The layouts of row-major tensors that do not overlap.
Layouts usual_layouts(const ir::Kernel& kernel);
void find_layouts(const ir::Kernel& kernel, const Binding& binding, Layouts& layouts);

}  // namespace kw
