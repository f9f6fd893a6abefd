#include "ops/framework/plan_cache.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "compiler/program.h"
#include "compiler/recording.h"
#include "runtime/float_mode.h"
#include "runtime/fork_safety.h"
#include "runtime/tensor_access.h"

namespace kw::ops {
namespace {

constexpr size_t kMostTensors = 16;
constexpr size_t kMostPlans = 4096;

/// A plan depends on all of this, and on nothing else: never on what a tensor holds.
void write_key(const Operator& op, const Arguments& arguments, const Options& options, std::string& key) {
  const auto append = [&](const auto&... values) {
    (key.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  };
  const auto append_all = [&](const auto& items) {
    append(items.size());
    key.append(reinterpret_cast<const char*>(items.data()), items.size() * sizeof items[0]);
  };
  key.clear();
  append(reinterpret_cast<intptr_t>(&op), arguments.tensors.size());
  append_key(resolved(options), key);
  std::array<std::pair<intptr_t, intptr_t>, kMostTensors> ranges;
  for (size_t i = 0; i < arguments.tensors.size(); ++i) {
    const auto& [name, tensor] = arguments.tensors[i];
    append_all(name);
    append_all(tensor.shape());
    append_all(tensor.strides());
    append(tensor.dtype(), tensor.read_only(), tensor.c0(), tensor.cuda_device(), TensorAccess::blocked_axis(tensor));
    ranges[i] = address_range(tensor);
    for (size_t other = 0; other < i; ++other) {
      const bool overlaps = ranges[i].first < ranges[other].second && ranges[other].first < ranges[i].second;
      append(overlaps);
      if (overlaps) append(ranges[i].first - ranges[other].first);
    }
  }
  for (const auto& [name, text] : arguments.attributes) {
    append_all(name);
    append_all(text);
  }
}

Call plan(const Operator& op, const Arguments& arguments) {
  const ForkGuard guard;  // planning fills statics, which a child would wait for
  const DefaultFloatMode mode;
  Settings settings = op.plan ? Settings(op.attributes, {}) : op.settings({});
  for (const auto& [name, text] : arguments.attributes) settings.set(name, text);
  return (op.plan ? op.plan : op.prepare)({arguments.tensors.begin(), arguments.tensors.end()}, settings);
}

std::vector<Output> outputs_of(const Operator& op, const Arguments& arguments, const Call& call) {
  std::vector<Output> outputs;
  for (const Slot& slot : op.outputs) {
    if (!call.outputs.contains(slot.name)) continue;
    const auto given = std::ranges::find(arguments.tensors, slot.name, [](const auto& entry) { return entry.first; });
    outputs.push_back(given == arguments.tensors.end()
                          ? Output(call.outputs.at(slot.name))
                          : Output(static_cast<size_t>(given - arguments.tensors.begin())));
  }
  return outputs;
}

/// A call's launches, with each address as an offset from a base: an argument or, after those, an allocation.
class Replay {
 public:
  Replay(const Operator& op, const Arguments& arguments, const Call& call, const Options& options) {
    std::vector<Tensor> bases;
    bases.reserve(arguments.tensors.size() + call.allocations.size());
    for (const auto& [name, tensor] : arguments.tensors) bases.push_back(tensor);
    for (const auto& [tensor, zeroed] : call.allocations) {
      bases.push_back(tensor);
      allocations_.push_back({tensor.dtype(), tensor.shape(), zeroed});
    }
    for (const Call* step : call.steps()) add(*step, bases, options);
    for (const Output& output : outputs_of(op, arguments, call)) {
      const auto* made = std::get_if<Tensor>(&output);
      outputs_.push_back(made == nullptr
                             ? std::get<size_t>(output)
                             : std::ranges::find(bases.rbegin(), bases.rend(), made->data(), &Tensor::data).base() - 1 -
                                   bases.begin());
    }
  }

  size_t launches() const { return steps_.size(); }

  std::vector<Output> run(const Arguments& arguments, int threads) {
    std::vector<Tensor> fresh;
    fresh.reserve(allocations_.size());
    for (const auto& [dtype, shape, zeroed] : allocations_)
      fresh.push_back(TensorAccess::allocate(dtype, shape, zeroed));
    const size_t given = arguments.tensors.size();
    for (auto& [bound, places] : steps_) {
      for (const auto& [word, base, offset] : places)
        bound.words[word] = address_of(base < given ? arguments.tensors[base].second : fresh[base - given]) + offset;
      kw::launch(*bound.executable, *bound.kernel, bound.words.data(), threads);
    }
    std::vector<Output> outputs;
    outputs.reserve(outputs_.size());
    for (const size_t base : outputs_)
      outputs.push_back(base < given ? Output(base) : Output(std::move(fresh[base - given])));
    return outputs;
  }

 private:
  std::vector<Program> programs_;
  struct Allocation {
    DType dtype;
    Shape shape;
    bool zeroed;
  };
  struct Place {
    size_t word;
    size_t base;
    intptr_t offset;
  };

  static intptr_t address_of(const Tensor& tensor) { return reinterpret_cast<intptr_t>(tensor.data()); }

  void add(const Call& step, const std::vector<Tensor>& bases, const Options& options) {
    std::optional<BoundLaunch> found = ProgramAccess::bind(
        programs_.emplace_back(shared_program(step.variant, options, step.kernel, step.alternatives)),
        borrow(step.arguments));
    if (!found) return;
    auto& [bound, places] = steps_.emplace_back(std::move(*found), std::vector<Place>());
    auto word = bound.addresses.begin();
    for (const auto& held : step.arguments) {
      const auto* tensor = std::get_if<Tensor>(&held);
      if (tensor == nullptr) continue;
      // If several overlap it, the key has fixed how far apart they are.
      const auto base =
          std::ranges::find_if(bases, [&](const Tensor& each) { return may_share_memory(each, *tensor); });
      if (base != bases.end())
        places.push_back({*word, static_cast<size_t>(base - bases.begin()), address_of(*tensor) - address_of(*base)});
      else if (tensor->count() > 0)
        constants_.push_back(*tensor);
      ++word;
    }
  }

  std::vector<Allocation> allocations_;
  std::vector<std::pair<BoundLaunch, std::vector<Place>>> steps_;
  std::vector<Tensor> constants_;
  std::vector<size_t> outputs_;
};

}  // namespace

std::vector<Output> run(const Operator& op, const Arguments& arguments, const Options& options) {
  thread_local std::unordered_map<std::string, Replay> replays;
  thread_local std::string key;
  const bool may_keep =
      op.plan && arguments.tensors.size() <= kMostTensors && chosen_backend(options) == Backend::cpu && !is_recording();
  if (may_keep) {
    write_key(op, arguments, options, key);
    if (const auto found = replays.find(key); found != replays.end())
      return found->second.run(arguments, threads_to_use(options.threads));
  }
  const Call call = plan(op, arguments);
  call.run(options);
  if (replays.size() >= kMostPlans) replays.clear();
  if (may_keep)
    if (Replay replay(op, arguments, call, options); replay.launches() == call.steps().size())
      replays.try_emplace(key, std::move(replay));
  return outputs_of(op, arguments, call);
}

}  // namespace kw::ops
