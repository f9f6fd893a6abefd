#include "ops/framework/launch_cache.h"

#include <algorithm>
#include <array>

#include "compiler/program.h"
#include "kernwright/operator_call.h"
#include "runtime/float_mode.h"
#include "runtime/fork_safety.h"
#include "runtime/tensor_access.h"
#include "support/fail.h"

namespace kw::ops {
namespace {

constexpr size_t kMostTensors = 16;

/// A call's launches depend on all of this, and on nothing else: never on what a tensor holds.
void write_key(const Operator& op, const Arguments& arguments, const Options& options, std::string& key) {
  // Numbers are gathered first, because each append to a string is a call.
  thread_local std::vector<int64_t> numbers;
  const auto add = [&](auto... values) { (numbers.push_back(static_cast<int64_t>(values)), ...); };
  const auto append = [&](std::string_view text) {
    add(text.size());
    key.append(text);
  };
  key.clear();
  numbers.clear();
  append_key(options, key);
  add(reinterpret_cast<intptr_t>(&op), arguments.tensors.size());
  std::array<std::pair<intptr_t, intptr_t>, kMostTensors> ranges;
  for (size_t i = 0; i < arguments.tensors.size(); ++i) {
    const auto& [name, tensor] = arguments.tensors[i];
    add(tensor.shape().size(), tensor.dtype(), tensor.read_only(), tensor.c0(), tensor.cuda_device(),
        TensorAccess::blocked_axis(tensor));
    for (size_t axis = 0; axis < tensor.shape().size(); ++axis) add(tensor.shape()[axis], tensor.strides()[axis]);
    ranges[i] = address_range(tensor);
    for (size_t other = 0; other < i; ++other) {
      const bool overlaps = ranges[i].first < ranges[other].second && ranges[other].first < ranges[i].second;
      add(overlaps ? ranges[i].first - ranges[other].first : INT64_MIN);
    }
    append(name);
  }
  for (const auto& [name, text] : arguments.attributes) {
    append(name);
    append(text);
  }
  add(numbers.size());
  key.append(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof numbers[0]);
}

Call dispatched(const Operator& op, const Arguments& arguments, const Options& options) {
  const ForkGuard guard;  // dispatching fills statics, which a child would wait for
  const DefaultFloatMode mode;
  Settings settings = op.call_settings();
  for (const auto& [name, text] : arguments.attributes) settings.set(name, text);
  int device = -1;
  for (const auto& [name, tensor] : arguments.tensors) device = std::max(device, tensor.cuda_device());
  return op.call({arguments.tensors.begin(), arguments.tensors.end()}, settings, target_for(options, device),
                 options.stream);
}

std::vector<Output> outputs_of(const Operator& op, const Arguments& arguments, const Call& call) {
  std::vector<Output> outputs;
  for (const Declaration& output : op.outputs) {
    if (!call.outputs.contains(output.name)) continue;
    const auto given = std::ranges::find(arguments.tensors, output.name, [](const auto& entry) { return entry.first; });
    outputs.push_back(given == arguments.tensors.end()
                          ? Output(call.outputs.at(output.name))
                          : Output(static_cast<size_t>(given - arguments.tensors.begin())));
  }
  return outputs;
}

/// Null if a repeat could not tell which memory is which.
std::shared_ptr<const CachedCall> cached(const Arguments& arguments, const Call& call, LaunchList launches,
                                         const std::vector<Output>& outputs) {
  CachedCall kept{{}, std::move(launches), {}};
  std::vector<Tensor> bases;
  bases.reserve(arguments.tensors.size() + call.allocations.size());
  for (const auto& [name, tensor] : arguments.tensors) bases.push_back(tensor);
  for (const auto& [tensor, zeroed] : call.allocations) {
    bases.push_back(tensor);
    kept.allocations.push_back({tensor.dtype(), tensor.shape(), zeroed, tensor.cuda_device()});
  }
  if (!kept.launches.rebase(bases)) return nullptr;
  for (const Output& output : outputs) {
    const auto* made = std::get_if<Tensor>(&output);
    if (made != nullptr && made->c0() > 0) return nullptr;      // a repeat would give its storage instead
    if (made != nullptr && made->count() == 0) return nullptr;  // whose address may be any other's
    kept.outputs.push_back(made == nullptr
                               ? std::get<size_t>(output)
                               : std::ranges::find(bases.rbegin(), bases.rend(), made->data(), &Tensor::data).base() -
                                     1 - bases.begin());
  }
  return std::make_shared<const CachedCall>(std::move(kept));
}

std::vector<Output> repeat(const CachedCall& call, const Arguments& arguments, const Stream& stream,
                           std::vector<const Tensor*>& bases) {
  bases.clear();
  for (const auto& [name, tensor] : arguments.tensors) bases.push_back(&tensor);
  std::vector<Tensor> fresh;
  fresh.reserve(call.allocations.size());
  for (const auto& [dtype, shape, zeroed, device] : call.allocations)
    bases.push_back(&fresh.emplace_back(TensorAccess::allocate(dtype, shape, zeroed, device, stream)));
  call.launches.run(stream, bases);
  const size_t given = arguments.tensors.size();
  std::vector<Output> outputs;
  outputs.reserve(call.outputs.size());
  for (const size_t base : call.outputs)
    outputs.push_back(base < given ? Output(base) : Output(std::move(fresh[base - given])));
  return outputs;
}

}  // namespace

std::vector<Output> run(const Operator& op, const Arguments& arguments, const Options& given) {
  thread_local std::pair<std::string, std::vector<const Tensor*>> buffers;  // so that a repeat need not allocate them
  auto& [key, bases] = buffers;
  const Options options = resolved(given);
  Stream stream = current_stream(options.stream);
  auto& calls = ContextState::of(options.context.value()).calls;
  const bool may_keep = arguments.tensors.size() <= kMostTensors && stream.recording == nullptr;
  if (may_keep) {
    write_key(op, arguments, options, key);
    if (const auto found = calls.find(key)) return repeat(**found, arguments, stream, bases);
  }
  const Call call = dispatched(op, arguments, options);
  LaunchList launches;
  for (const auto& [tensor, zeroed] : call.allocations)
    if (zeroed && stream.recording != nullptr) stream.recording->add_clearing(tensor);
  if (may_keep) stream.recording = &launches;
  for (const Call* step : call.steps())
    ProgramAccess::launch(shared_program(step->variant, options, step->kernel, step->alternatives),
                          borrow(step->arguments), stream);
  std::vector<Output> outputs = outputs_of(op, arguments, call);
  if (auto kept = may_keep ? cached(arguments, call, std::move(launches), outputs) : nullptr)
    calls.insert(key, std::move(kept));
  return outputs;
}

/// Whole numbers are written in full, since an integer type may have to read them.
NamedArgument::NamedArgument(const char* name, double value)
    : name(name), text(value == std::floor(value) ? fmt::format("{:.0f}", value) : fmt::to_string(value)) {}

NamedArgument::NamedArgument(const char* name, const Shape& value)
    : name(name), text(fmt::format("[{}]", fmt::join(value, ","))) {}

void call_operator(std::string_view name, std::initializer_list<NamedArgument> arguments, const Options& options) {
  const Operator* op = find_operator(name);
  if (op == nullptr) fail("there is no operator `{}`", name);
  Arguments all;
  all.tensors.reserve(arguments.size());
  for (const NamedArgument& argument : arguments) {
    if (argument.tensor != nullptr) all.tensors.emplace_back(argument.name, *argument.tensor);
    if (argument.text) all.attributes.emplace_back(argument.name, *argument.text);
    for (size_t i = 0; argument.list != nullptr && i < argument.list->size(); ++i)
      all.tensors.emplace_back(argument.name + std::to_string(i), (*argument.list)[i]);
  }
  run(*op, all, options);
}

}  // namespace kw::ops
