#include "runtime/binding.h"

#include <algorithm>
#include <cstdlib>

#include "ir/ir.h"
#include "runtime/tensor_access.h"

namespace kw {
namespace {

constexpr int64_t kUnbound = -1;

int64_t& bound_size(const ir::Kernel& kernel, ir::Value size, Binding& binding) {
  return binding.sizes[std::ranges::find(kernel.sizes, size) - kernel.sizes.begin()];
}

/// Gives whether `actual` agrees with what is known of the size.
bool bind_size(const ir::Kernel& kernel, ir::Value size, int64_t actual, Binding& binding) {
  if (const std::optional<int64_t> known = kernel.known(size)) return *known == actual;
  int64_t& bound = bound_size(kernel, size, binding);
  if (bound == kUnbound) bound = actual;
  return bound == actual;
}

void bind_tensor(const ir::Kernel& kernel, const ir::TensorInfo& info, const Tensor& tensor, Binding& binding) {
  const auto mismatch = [&](std::string_view detail) {
    ir::fail_at(info.location, "{}: `{}` must be {}, but is {}{}{}", kernel.name, info.name, kernel.signature(info),
                name_of(tensor.dtype()), to_string(tensor.shape()), detail);
  };
  if (tensor.dtype() != info.dtype || std::ssize(tensor.shape()) != info.rank) mismatch("");
  for (int axis = 0; axis < info.rank; ++axis) {
    const ir::Value size = info.shape[axis];
    if (bind_size(kernel, size, tensor.shape()[axis], binding)) continue;
    mismatch(kernel.known(size)
                 ? ""
                 : fmt::format("; `{}` is already {}", kernel[size].name, bound_size(kernel, size, binding)));
  }
  if (info.role == ir::Role::input) return;
  if (tensor.read_only()) ir::fail_at(info.location, "{}: `{}` is written, but is read-only", kernel.name, info.name);
  if (may_overlap_itself(tensor))
    ir::fail_at(info.location, "{}: `{}` is written, but its strides {} make elements overlap", kernel.name, info.name,
                to_string(tensor.strides()));
}

void bind_list(const ir::Kernel& kernel, int index, const Argument& argument, Binding& binding) {
  const ir::TensorInfo& info = kernel.tensors[index];
  if (argument.list() == nullptr)
    ir::fail_at(info.location, "{}: `{}` must be a list of tensors", kernel.name, info.name);
  const std::vector<Tensor>& list = *argument.list();
  for (size_t i = 0; i < list.size(); ++i)
    if (list[i].dtype() != info.dtype || std::ssize(list[i].shape()) != info.rank || list[i].c0() > 0)
      ir::fail_at(info.location, "{}: `{}`[{}] must be {} with {} axes, in ND, but is {}{}{}", kernel.name, info.name,
                  i, name_of(info.dtype), info.rank, name_of(list[i].dtype()), to_string(list[i].shape()),
                  list[i].c0() > 0 ? " in NZ" : "");
  if (!bind_size(kernel, info.shape[0], std::ssize(list), binding))
    ir::fail_at(info.location, "{}: `{}` must be {}, but its length is {}", kernel.name, info.name,
                kernel.signature(info), list.size());
  binding.lists[index] = list;
}

Number bind_scalar(const ir::Kernel& kernel, const ir::ValueInfo& info, const Argument& argument) {
  if (const auto* integer = std::get_if<int64_t>(&argument.value()))
    return number_from_integer(*integer, info.type.dtype);
  const auto* real = std::get_if<double>(&argument.value());
  if (real == nullptr || !is_float(info.type.dtype))
    ir::fail_at(kernel.location, "{}: `{}` must be a scalar of type {}, but is a {}", kernel.name, info.name,
                name_of(info.type.dtype), real == nullptr ? "tensor" : "float");
  return number_from_real(*real, info.type.dtype);
}

int usual_unit_axis(const ir::Kernel& kernel, const ir::TensorInfo& tensor) {
  int axis = tensor.rank - 1;
  while (!ir::is_scoped(tensor.role) && tensor.role != ir::Role::list && axis > 0 &&
         kernel.known(tensor.shape[axis]) == 1)
    --axis;
  return axis;
}

int unit_axis(const Tensor& tensor, int last) {
  if (tensor.c0() > 0) return TensorAccess::blocked_axis(tensor);
  // A stride that is never used must not cause a compilation.
  if (last < 0 || tensor.count() == 0 || tensor.shape()[last] == 1 || tensor.strides()[last] == 1) return last;
  for (int axis = static_cast<int>(tensor.shape().size()); axis-- > 0;)
    if (tensor.strides()[axis] == 1 && tensor.shape()[axis] > 1) return axis;
  return -1;
}

void merge_memories(Layouts& layouts, int a, int b) {
  for (TensorLayout& layout : layouts)
    if (layout.memory == std::max(a, b)) layout.memory = std::min(a, b);
}

bool are_twins(const Tensor& a, const Tensor& b) {
  if (a.data() != b.data() || size_of(a.dtype()) != size_of(b.dtype()) || a.shape() != b.shape() || a.c0() != b.c0())
    return false;
  for (size_t axis = 0; axis < a.shape().size(); ++axis)
    if ((a.shape()[axis] > 1 || a.c0() > 0) && a.strides()[axis] != b.strides()[axis]) return false;
  return true;
}

/// Whether each keeps to its own part of every `period` bytes.
bool take_turns(const Tensor& a, const Tensor& b, int64_t period) {
  const auto part = [&](const Tensor& tensor) {
    auto low = reinterpret_cast<intptr_t>(tensor.data());
    int64_t length = size_of(tensor.dtype());
    for (size_t axis = 0; axis < tensor.shape().size(); ++axis) {
      const int64_t stride = tensor.strides()[axis] * size_of(tensor.dtype());
      const int64_t reach = stride % period == 0 ? 0 : stride * (tensor.shape()[axis] - 1);
      low += std::min<int64_t>(reach, 0);
      length += std::abs(reach);
    }
    return std::pair(low, length);
  };
  const auto [low, length] = part(a);
  const auto [other_low, other_length] = part(b);
  const int64_t distance = ((other_low - low) % period + period) % period;
  return length <= distance && distance + other_length <= period;
}

/// Slices of one tensor, as the keys and values of a joint cache are, can lie between each other and yet be apart.
bool may_share_elements(const Tensor& a, const Tensor& b) {
  const auto separates = [&](int64_t stride) {
    return stride != 0 && take_turns(a, b, std::abs(stride) * size_of(a.dtype()));
  };
  return may_share_memory(a, b) && (a.c0() > 0 || b.c0() > 0 || std::ranges::none_of(a.strides(), separates));
}

template <typename Visit>
void for_each_tensor(const ir::Kernel& kernel, const Binding& binding, const Visit& visit) {
  for (size_t i = 0; i < kernel.tensors.size(); ++i) {
    if (binding.tensors[i] != nullptr) visit(kernel.tensors[i], *binding.tensors[i]);
    for (const Tensor& item : binding.lists[i]) visit(kernel.tensors[i], item);
  }
}

void fill_usual_layouts(const ir::Kernel& kernel, Layouts& layouts) {
  layouts.clear();
  for (const ir::TensorInfo& tensor : kernel.tensors)
    layouts.push_back({usual_unit_axis(kernel, tensor), static_cast<int>(layouts.size())});
}

}  // namespace

void bind_arguments(const ir::Kernel& kernel, std::span<const Argument> arguments, Binding& binding) {
  if (arguments.size() != kernel.parameters.size())
    ir::fail_at(kernel.location, "{} takes {} arguments, but is given {}", kernel.name, kernel.parameters.size(),
                arguments.size());
  binding.sizes.assign(kernel.sizes.size(), kUnbound);
  binding.scalars.resize(arguments.size());
  binding.tensors.assign(kernel.tensors.size(), nullptr);
  binding.lists.assign(kernel.tensors.size(), {});
  for (size_t i = 0; i < arguments.size(); ++i) {
    const ir::Parameter& parameter = kernel.parameters[i];
    if (!parameter.is_tensor()) {
      binding.scalars[i] = bind_scalar(kernel, kernel[parameter.scalar], arguments[i]);
      continue;
    }
    const ir::TensorInfo& info = kernel.tensors[parameter.tensor];
    if (info.role == ir::Role::list) {
      bind_list(kernel, parameter.tensor, arguments[i], binding);
      continue;
    }
    const auto* tensor = std::get_if<const Tensor*>(&arguments[i].value());
    if (tensor == nullptr || *tensor == nullptr)
      ir::fail_at(info.location, "{}: `{}` must be a tensor, not a {}", kernel.name, info.name,
                  tensor == nullptr ? "number" : "list");
    bind_tensor(kernel, info, **tensor, binding);
    binding.tensors[parameter.tensor] = *tensor;
  }
}

bool may_overlap_itself(const Tensor& tensor) {
  if (tensor.c0() > 0) return may_overlap_itself(tensor.storage());
  const Shape& shape = tensor.shape();
  const auto stride = [&](size_t axis) { return std::abs(tensor.strides()[axis]); };
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    int64_t reach = 0;  // of the axes with smaller steps
    for (size_t other = 0; other < shape.size(); ++other)
      if (other != axis && stride(other) <= stride(axis)) reach += stride(other) * (shape[other] - 1);
    if (shape[axis] > 1 && stride(axis) <= reach) return tensor.count() > 0;
  }
  return false;
}

std::pair<intptr_t, intptr_t> address_range(const Tensor& tensor) {
  if (tensor.c0() > 0) return address_range(tensor.storage());
  auto low = reinterpret_cast<intptr_t>(tensor.data());
  if (tensor.count() == 0) return {0, 0};
  intptr_t high = low + size_of(tensor.dtype());
  for (size_t axis = 0; axis < tensor.shape().size(); ++axis) {
    const int64_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis] * size_of(tensor.dtype());
    (reach < 0 ? low : high) += reach;
  }
  return {low, high};
}

bool may_share_memory(const Tensor& a, const Tensor& b) {
  const auto [low, high] = address_range(a);
  const auto [other_low, other_high] = address_range(b);
  return low < other_high && other_low < high;
}

std::vector<AddressRange> address_ranges(const ir::Kernel& kernel, const Binding& binding) {
  std::vector<AddressRange> all, merged;
  for_each_tensor(kernel, binding, [&](const ir::TensorInfo& info, const Tensor& tensor) {
    const auto [low, high] = address_range(tensor);
    if (low < high) all.push_back({low, high, !is_read_only(info.role), &tensor});
  });
  std::ranges::sort(all, {}, &AddressRange::low);
  for (const AddressRange& next : all) {
    if (merged.empty() || next.low >= merged.back().high) merged.push_back(next);
    merged.back().high = std::max(merged.back().high, next.high);
    merged.back().is_written |= next.is_written;
  }
  return merged;
}

int cuda_device_of(const ir::Kernel& kernel, const Binding& binding) {
  int device = -1;
  for_each_tensor(kernel, binding, [&](const ir::TensorInfo& info, const Tensor& tensor) {
    if (tensor.cuda_device() >= 0 && device >= 0 && tensor.cuda_device() != device)
      ir::fail_at(info.location, "{}: `{}` is on GPU {}, but an earlier tensor is on GPU {}", kernel.name, info.name,
                  tensor.cuda_device(), device);
    device = std::max(device, tensor.cuda_device());
  });
  return device;
}

void clear_output_padding(const ir::Kernel& kernel, const Binding& binding, const Stream& stream) {
  for (size_t i = 0; i < kernel.tensors.size(); ++i)
    if (kernel.tensors[i].role == ir::Role::output) clear_padding(*binding.tensors[i], stream);
}

Layouts usual_layouts(const ir::Kernel& kernel) {
  Layouts layouts;
  fill_usual_layouts(kernel, layouts);
  return layouts;
}

void find_layouts(const ir::Kernel& kernel, const Binding& binding, Layouts& layouts) {
  fill_usual_layouts(kernel, layouts);
  for (size_t i = 0; i < layouts.size(); ++i) {
    if (binding.tensors[i] == nullptr) continue;
    layouts[i].unit_axis = unit_axis(*binding.tensors[i], layouts[i].unit_axis);
    layouts[i].block = binding.tensors[i]->c0();
    if (kernel.tensors[i].role == ir::Role::input) continue;
    const auto overlaps = [&](const Tensor& other) { return may_share_elements(*binding.tensors[i], other); };
    for (size_t other = 0; other < layouts.size(); ++other)
      if (binding.tensors[other] != nullptr ? other != i && overlaps(*binding.tensors[other])
                                            : std::ranges::any_of(binding.lists[other], overlaps))
        merge_memories(layouts, layouts[i].memory, layouts[other].memory);
  }
  for (int i = 0; i < std::ssize(layouts); ++i)
    for (int earlier = i; binding.tensors[i] != nullptr && earlier-- > layouts[i].memory;)
      if (binding.tensors[earlier] != nullptr && are_twins(*binding.tensors[earlier], *binding.tensors[i]))
        layouts[i].twin = earlier;
}

}  // namespace kw
