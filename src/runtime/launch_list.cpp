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
  for (const auto& [position, tensor] : packed.addresses) tensors_.emplace_back(position, *tensor);
}

void BoundLaunch::rebase(std::span<const Tensor> bases) {
  for (auto& entry : std::exchange(tensors_, {})) {
    const auto base =
        std::ranges::find_if(bases, [&](const Tensor& each) { return may_share_memory(each, entry.second); });
    if (base != bases.end()) {
      packed_[entry.first] -= reinterpret_cast<intptr_t>(base->data());
      relocations_.push_back({entry.first, static_cast<size_t>(base - bases.begin())});
    } else if (entry.second.count() > 0) {
      tensors_.push_back(std::move(entry));
    }
  }
}

void BoundLaunch::run(Bases bases) const {
  thread_local std::vector<int64_t> kept;  // so that a launch allocates nothing
  std::vector<int64_t>& moved = kept = packed_;
  for (const auto& [position, base] : relocations_) moved[position] += reinterpret_cast<intptr_t>(bases[base]->data());
  point_to_tables(tables_, moved);
  launch(*code_, location_, moved.data(), threads());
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
    if (auto* bound = std::get_if<BoundLaunch>(&step))
      bound->rebase(bases);
    else if (auto* held = std::get_if<HeldLaunch>(&step); held == nullptr || !held->rebase(bases))
      return false;
  }
  return true;
}

void LaunchList::run(const Stream& stream, Bases bases) const {
  for (const Step& step : steps_) {
    if (&step != steps_.data()) check_interruption();
    if (const auto* bound = std::get_if<BoundLaunch>(&step)) {
      bound->run(bases);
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
