#include "runtime/launch_list.h"

#include <algorithm>
#include <utility>

#include "runtime/cpu/launch.h"
#include "runtime/interruption.h"
#include "runtime/tensor_access.h"

namespace kw {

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

void BoundLaunch::run(std::span<const intptr_t> bases) const {
  thread_local std::vector<int64_t> kept;  // so that a launch allocates nothing
  std::vector<int64_t>& moved = kept = packed_;
  for (const auto& [position, base] : relocations_) moved[position] += bases[base];
  point_to_tables(tables_, moved);
  launch(*code_, location_, moved.data(), threads());
}

int BoundLaunch::threads() const { return threads_to_use(threads_); }

void LaunchList::add_launch(Step launch) {
  steps_.push_back(std::move(launch));
  ++launches_;
}

void LaunchList::add_clearing(const Tensor& tensor) {
  steps_.emplace_back(
      [tensor](const Stream& stream) { clear_bytes(tensor, 0, tensor.count() * size_of(tensor.dtype()), stream); });
}

bool LaunchList::rebase(std::span<const Tensor> bases) {
  if (std::ranges::any_of(steps_, [](const Step& step) { return std::holds_alternative<Action>(step); })) return false;
  for (Step& step : steps_) std::get<BoundLaunch>(step).rebase(bases);
  return true;
}

void LaunchList::run(const Stream& stream, std::span<const intptr_t> bases) const {
  for (const Step& step : steps_) {
    if (&step != steps_.data()) check_interruption();
    if (const auto* bound = std::get_if<BoundLaunch>(&step))
      bound->run(bases);
    else
      std::get<Action>(step)(stream);
  }
}

int LaunchList::threads() const {
  int most = 1;
  for (const Step& step : steps_)
    if (const auto* bound = std::get_if<BoundLaunch>(&step)) most = std::max(most, bound->threads());
  return most;
}

}  // namespace kw
