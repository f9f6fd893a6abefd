#include "ops/module/dry_run.h"

#include "numeric/number.h"
#include "ops/framework/invocation.h"
#include "ops/framework/placeholder.h"
#include "runtime/tensor_access.h"
#include "support/ranges.h"

namespace kw::ops {

DryRun::DryRun(const Operator& op, const InputTypes& inputs, const Settings& settings, const TargetInfo& target) {
  NamedTensors given;
  for (const auto& [name, type] : inputs) {
    given.emplace(name, placeholder(memories.size(), type.dtype, type.shape));
    memories.push_back({Memory::Kind::input, type.dtype, add(type.shape), name});
  }
  Invocation invocation(op, given, settings, target, {}, true);
  sizes = invocation.bindings().quantities();
  call = std::move(invocation).finish();
  for (const auto& [tensor, zeroed] : call.allocations) {
    memories.push_back({zeroed ? Memory::Kind::zeros : Memory::Kind::empty, tensor.dtype(), add(tensor.shape())});
    outline_.insert(outline_.end(), {static_cast<int64_t>(tensor.dtype()), zeroed ? 1 : 0});
  }
  for (const Call* step : call.steps()) {
    std::vector<PlannedArgument>& arguments = launches.emplace_back();
    for (size_t i = 0; i < step->arguments.size(); ++i)
      arguments.push_back(add(step->arguments[i], i < 64 && (step->advice >> i & 1) != 0));
  }
  for (const auto& [name, tensor] : call.outputs) outputs.emplace(name, add(tensor));
}

bool DryRun::covers(const DryRun& other) const {
  const auto step_covers = [](const Call* own, const Call* wanted) {
    return own->covers == nullptr ? own->variant == wanted->variant : own->covers(own->variant, wanted->variant);
  };
  return outline_ == other.outline_ && integers.size() == other.integers.size() &&
         std::ranges::equal(call.steps(), other.call.steps(), step_covers);
}

Slot DryRun::add(int64_t integer, bool does_matter) {
  integers.push_back(integer);
  matters.push_back(does_matter);
  return integers.size() - 1;
}

Slots DryRun::add(const Shape& shape) {
  outline_.push_back(std::ssize(shape));
  return mapped(shape, [&](int64_t size) { return add(size); });
}

/// A table or a value that the dispatch has made itself.
size_t DryRun::add_constant(const Tensor& tensor) {
  const DType bits = as_bits(tensor).dtype();
  const auto [low, high] = address_range(tensor);
  Shape contents((high - low) / size_of(bits));
  for (int64_t i = 0; i < std::ssize(contents); ++i)
    contents[i] = read_number(static_cast<const std::byte*>(tensor.data()) + i * size_of(bits), bits).integer();
  memories.push_back({Memory::Kind::constant, bits, {add(std::ssize(contents))}, "", add(contents)});
  return memories.size() - 1;
}

View DryRun::add(const Tensor& tensor) {
  const Tensor storage = tensor.storage();
  const std::optional<PlaceholderOffset> found = find_placeholder(storage);
  auto [memory, offset] = found ? *found : PlaceholderOffset{add_constant(storage), 0};
  View view{memory, storage.dtype(), 0, add(storage.shape()), {}};
  for (int axis = 0; axis < rank_of(storage); ++axis) {
    const int64_t size = storage.shape()[axis], stride = storage.strides()[axis];
    view.strides.push_back(add(std::abs(stride), size > 1 && storage.count() > 0));
    if (stride >= 0) continue;
    view.flipped.push_back(axis);
    if (storage.count() > 0) offset += (size - 1) * stride;
  }
  view.offset = add(offset, storage.count() > 0);
  if (tensor.c0() > 0) {
    view.is_transposed = TensorAccess::blocked_axis(tensor) + 1 != rank_of(tensor);
    const Tensor plain = view.is_transposed ? tensor.transposed() : tensor;
    view.matrix = add(Shape(plain.shape().end() - 2, plain.shape().end()));
  }
  outline_.insert(outline_.end(), {static_cast<int64_t>(memory), static_cast<int64_t>(view.dtype),
                                   view.is_transposed ? 1 : 0, std::ssize(view.flipped)});
  outline_.insert(outline_.end(), view.flipped.begin(), view.flipped.end());
  return view;
}

PlannedArgument DryRun::add(const HeldArguments::value_type& argument, bool is_advice) {
  if (const auto* tensor = std::get_if<Tensor>(&argument)) return add(*tensor);
  if (const auto* integer = std::get_if<int64_t>(&argument))
    return is_advice ? advice.emplace_back(add(*integer, false)) : add(*integer);
  if (const auto* list = std::get_if<std::vector<Tensor>>(&argument))
    return mapped(*list, [&](const Tensor& item) { return add(item); });
  outline_.push_back(std::bit_cast<int64_t>(std::get<double>(argument)));
  return std::get<double>(argument);
}

}  // namespace kw::ops
