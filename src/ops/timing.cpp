#include "ops/timing.h"

#include <cstring>

#include "numeric/dtype.h"
#include "runtime/copy.h"
#include "runtime/stopwatch.h"
#include "runtime/tensor_access.h"

namespace kw::ops {
namespace {

/// A smaller input is taken to be in the caches, as the last operator left it.
constexpr int64_t kLeastColdBytes = 64 << 10;
constexpr int64_t kMemoryPage = 4096;
// In milliseconds.
constexpr double kWarmUp = 2, kLeastSample = 0.2;
constexpr double kLeastShare = 0.1;  // of the time allowed
constexpr size_t kLeastSamples = 3, kUsualSamples = 7;
/// The standard error of the median, as a share of it, at which the times count as stable.
constexpr double kStable = 0.01;

int64_t stored_bytes(const Tensor& tensor) { return tensor.storage().count() * size_of(tensor.dtype()); }

/// A model's weights and cache do not stay in the processor's caches from one step to the next. So launches take
/// turns with copies of the large inputs, which together outgrow those caches.
std::vector<Arguments> cold_copies(const Arguments& arguments, const NamedTensors& inputs, const Tensor& pool) {
  const auto room_for = [&](const auto& named) {
    const int64_t bytes = inputs.contains(named.first) ? stored_bytes(named.second) : 0;
    return bytes < kLeastColdBytes ? 0 : round_up(bytes, kMemoryPage);
  };
  int64_t each = 0;
  for (const auto& named : arguments.tensors) each += room_for(named);
  std::vector<Arguments> turns(1 + (each == 0 ? 0 : pool.count() / each), arguments);
  auto* next = static_cast<std::byte*>(pool.mutable_data());
  for (size_t turn = 1; turn < turns.size(); ++turn) {
    for (auto& named : turns[turn].tensors) {
      if (room_for(named) == 0) continue;
      std::memcpy(next, named.second.data(), stored_bytes(named.second));
      named.second = TensorAccess::moved_to(named.second, next);
      next += room_for(named);
    }
  }
  return turns;
}

/// A launch's arguments, with each view of an input moved to that input's copy.
HeldArguments on_copies(HeldArguments held, const Arguments& originals, const Arguments& copies) {
  for (auto& argument : held) {
    auto* tensor = std::get_if<Tensor>(&argument);
    for (size_t i = 0; tensor != nullptr && i < originals.tensors.size(); ++i) {
      const Tensor& original = originals.tensors[i].second;
      if (!may_share_memory(*tensor, original) || copies.tensors[i].second.data() == original.data()) continue;
      const ptrdiff_t offset =
          static_cast<const std::byte*>(tensor->data()) - static_cast<const std::byte*>(original.data());
      *tensor =
          TensorAccess::moved_to(*tensor, static_cast<std::byte*>(copies.tensors[i].second.mutable_data()) + offset);
    }
  }
  return held;
}

bool is_stable(const Sample& times) {
  // For normal noise the median's error is 0.93 interquartile ranges over the root of the count.
  const double error =
      0.93 * (times.quantile(0.75) - times.quantile(0.25)) / std::sqrt(static_cast<double>(times.size()));
  return times.size() >= kUsualSamples && error < kStable * times.median();
}

}  // namespace

Launches::Launches(const Operator& op, const NamedTensors& inputs, const Settings& settings, const Options& options,
                   const Tensor& pool) {
  Arguments arguments{{inputs.begin(), inputs.end()}, {}};
  if (!op.plan) {
    const Call first = op.prepare(inputs, settings);
    outputs = first.outputs;
    std::vector<Program> programs;
    for (const Call* step : first.steps()) programs.push_back(step->compile(options));
    for (const Arguments& turn : cold_copies(arguments, inputs, pool)) {
      std::vector<HeldArguments> steps;
      for (const Call* step : first.steps()) steps.push_back(on_copies(step->arguments, arguments, turn));
      turns_.emplace_back([programs, inputs, steps = std::move(steps)] {
        for (size_t i = 0; i < steps.size(); ++i) launch(programs[i], steps[i]);
      });
    }
    return;
  }
  outputs = op.plan(inputs, settings).outputs;
  for (const auto& [name, tensor] : outputs) {
    if (!inputs.contains(name))
      arguments.tensors.emplace_back(name, tensor);
    else if (stored_bytes(tensor) < kLeastColdBytes)
      originals_.emplace_back(dense_copy(tensor), tensor);
  }
  for (const Setting& attribute : op.attributes)
    if (settings.given(attribute.name))
      arguments.attributes.emplace_back(attribute.name, settings.text(attribute.name));
  for (Arguments& turn : cold_copies(arguments, inputs, pool))
    turns_.emplace_back([&op, options, turn = std::move(turn)] { run(op, turn, options); });
}

double Launches::time(int64_t count) {
  // These are updated in place so often that their values would drift.
  for (const auto& [original, updated] : originals_) copy_elements(original, updated);
  const Stopwatch watch;
  for (int64_t i = 0; i < count; ++i) turns_[launches_++ % turns_.size()]();
  return watch.milliseconds() / static_cast<double>(count);
}

Sample Launches::repeat_until_stable(double most_ms) {
  constexpr double kLongLaunch = 1000;
  const double first = time(1);  // which compiles
  double guess = first;
  for (const Stopwatch warming; first < kLongLaunch && warming.milliseconds() < kWarmUp;) guess = time(1);
  const auto count = static_cast<int64_t>(std::ceil(kLeastSample / std::max(guess, 1e-4)));
  std::vector<double> times;
  for (const Stopwatch watch;;) {
    times.push_back(1000 * time(count));
    if (times.size() < kLeastSamples || watch.milliseconds() < kLeastShare * most_ms) continue;
    if (Sample sample(times); watch.milliseconds() > most_ms || is_stable(sample)) return sample;
  }
}

}  // namespace kw::ops
