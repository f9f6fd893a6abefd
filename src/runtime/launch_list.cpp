#include "runtime/launch_list.h"

#include <algorithm>
#include <utility>

#include "runtime/cpu/launch.h"
#include "runtime/interruption.h"
#include "runtime/tensor_access.h"

namespace kw {
namespace {

void for_each_held_tensor(HeldArguments& arguments, const auto& visit) {
  for (auto& argument : arguments) {
    if (auto* tensor = std::get_if<Tensor>(&argument)) visit(*tensor);
    if (auto* list = std::get_if<std::vector<Tensor>>(&argument)) std::ranges::for_each(*list, visit);
  }
}

}  // namespace

bool BoundLaunch::can_bind(const ir::Kernel& kernel, const Binding& binding) {
  for (size_t i = 0; i < kernel.tensors.size(); ++i)
    if (kernel.tensors[i].role == ir::Role::output && binding.tensors[i]->c0() > 0) return false;
  return true;
}

BoundLaunch::BoundLaunch(std::shared_ptr<const Executable> code, const ir::Kernel& kernel, const Binding& binding,
                         int threads)
    : code_(std::move(code)), location_(kernel.location), threads_(threads) {
  PackedArguments packed;
  packed.pack(kernel, binding);
  packed_ = std::move(packed.values);
  tables_ = std::move(packed.tables);
  for (const auto& [position, tensor] : packed.addresses) addresses_.push_back({position, *tensor});
}

BoundLaunch::BoundLaunch(DeviceCall call, const ir::Kernel& kernel, const Binding& binding)
    : BoundLaunch(nullptr, kernel, binding, 1) {
  device_call_ = std::move(call);
}

bool BoundLaunch::rebase(std::span<const Tensor> bases) {
  for (auto& [position, tensor, base] : addresses_) {
    if (!tensor) continue;
    const auto holds_it = [&own = *tensor](const Tensor& each) { return may_share_memory(each, own); };
    if (device_call_ && std::ranges::count_if(bases, holds_it) > 1) return false;
    if (const auto found = std::ranges::find_if(bases, holds_it); found != bases.end()) {
      packed_[position] -= reinterpret_cast<intptr_t>(found->data());
      base = found - bases.begin();
    }
    if (base || tensor->count() == 0) tensor.reset();
  }
  return true;
}

void BoundLaunch::run(const Stream& stream, Bases bases) const {
  thread_local std::pair<std::vector<int64_t>, std::vector<const Tensor*>> kept;  // so that a launch allocates nothing
  auto& [moved, owners] = kept;
  moved = packed_;
  for (const Address& each : addresses_)
    if (each.base) moved[each.position] += reinterpret_cast<intptr_t>(bases[*each.base]->data());
  point_to_tables(tables_, moved);
  if (!device_call_) return launch(*code_, location_, moved.data(), threads());
  owners.clear();
  for (const Address& each : addresses_)
    owners.push_back(each.base ? bases[*each.base] : each.tensor ? &*each.tensor : nullptr);
  device_call_(moved, owners, stream);
}

int BoundLaunch::threads() const { return threads_to_use(threads_); }

bool HeldLaunch::rebase(std::span<const Tensor> bases) {
  bool is_certain = true;
  for_each_held_tensor(arguments_, [&](Tensor& tensor) {
    const auto holds_it = [&](const Tensor& base) { return may_share_memory(base, tensor); };
    is_certain = is_certain && std::ranges::count_if(bases, holds_it) <= 1;
    std::optional<Place>& place = places_.emplace_back();
    if (const auto base = std::ranges::find_if(bases, holds_it); base != bases.end())
      place = {static_cast<size_t>(base - bases.begin()),
               reinterpret_cast<intptr_t>(tensor.data()) - reinterpret_cast<intptr_t>(base->data())};
    if (!place && tensor.count() > 0) return;
    const Tensor nowhere = Tensor::view(static_cast<void*>(nullptr), tensor.dtype(), {0});
    tensor = TensorAccess::moved_into(tensor, TensorAccess::on_device(nowhere, tensor.cuda_device()), 0);
  });
  return is_certain;
}

void HeldLaunch::run(const Stream& stream, Bases bases) const {
  if (places_.empty()) return launch_(borrow(arguments_), stream);
  HeldArguments moved = arguments_;
  auto next = places_.begin();
  for_each_held_tensor(moved, [&](Tensor& tensor) {
    if (const std::optional<Place>& place = *next++)
      tensor = TensorAccess::moved_into(std::move(tensor), *bases[place->base], place->offset);
  });
  launch_(borrow(moved), stream);
}

void LaunchList::add_launch(Step launch) {
  steps_.push_back(std::move(launch));
  ++launches_;
}

void LaunchList::add_clearing(const Tensor& tensor) { steps_.emplace_back(Clearing{tensor}); }

bool LaunchList::rebase(std::span<const Tensor> bases) {
  for (Step& step : steps_) {
    auto* bound = std::get_if<BoundLaunch>(&step);
    auto* held = std::get_if<HeldLaunch>(&step);
    if (bound != nullptr ? !bound->rebase(bases) : held == nullptr || !held->rebase(bases)) return false;
  }
  return true;
}

void LaunchList::run(const Stream& stream, Bases bases) const {
  for (const Step& step : steps_) {
    if (&step != steps_.data()) check_interruption();
    if (const auto* bound = std::get_if<BoundLaunch>(&step)) {
      bound->run(stream, bases);
    } else if (const auto* held = std::get_if<HeldLaunch>(&step)) {
      held->run(stream, bases);
    } else {
      const Tensor& tensor = std::get<Clearing>(step).tensor;
      clear_bytes(tensor, 0, tensor.count() * size_of(tensor.dtype()), stream);
    }
  }
}

int LaunchList::threads() const {
  int most = 1;
  for (const Step& step : steps_)
    if (const auto* bound = std::get_if<BoundLaunch>(&step)) most = std::max(most, bound->threads());
  return most;
}

}  // namespace kw
