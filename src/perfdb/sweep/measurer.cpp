#include "perfdb/sweep/measurer.h"

#include <unistd.h>

#include <cstring>
#include <fstream>

#include "kernwright/ops.h"
#include "numeric/dtype.h"
#include "numeric/fail.h"
#include "ops/plan_cache.h"
#include "perfdb/rows/statistics.h"
#include "perfdb/rows/text.h"
#include "perfdb/sweep/replay.h"
#include "runtime/copy.h"
#include "runtime/stopwatch.h"
#include "runtime/tensor_access.h"
#include "target/cpu_target.h"

namespace kw::perfdb {
namespace {

/// A smaller input is taken to be in the caches, as the last operator left it.
constexpr int64_t kLeastColdBytes = 64 << 10;
constexpr int64_t kMemoryPage = 4096;
// In milliseconds.
constexpr double kWarmUp = 2, kLeastSample = 0.2, kLeastTime = 10, kMostTime = 100;
constexpr size_t kLeastSamples = 3, kUsualSamples = 7;
/// The standard error of the median, as a share of it, at which the times count as stable.
constexpr double kStable = 0.01;

int64_t stored_bytes(const Tensor& tensor) { return tensor.storage().count() * size_of(tensor.dtype()); }

/// What follows `key` on its line of one of the kernel's files.
std::string value_in(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);)
    if (line.starts_with(key)) return std::string(trimmed(line.substr(key.size()), " \t:"));
  return "";
}

/// A model's weights and cache do not stay in the processor's caches from one step to the next. So launches take
/// turns with copies of the large inputs, which together outgrow those caches.
std::vector<ops::Arguments> cold_copies(const ops::Arguments& arguments, const NamedTensors& inputs,
                                        const Tensor& pool) {
  const auto room_for = [&](const auto& named) {
    const int64_t bytes = inputs.contains(named.first) ? stored_bytes(named.second) : 0;
    return bytes < kLeastColdBytes ? 0 : round_up(bytes, kMemoryPage);
  };
  int64_t each = 0;
  for (const auto& named : arguments.tensors) each += room_for(named);
  std::vector<ops::Arguments> turns(1 + (each == 0 ? 0 : pool.count() / each), arguments);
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

/// Launches of one row, with its outputs already made.
class Launches {
 public:
  Launches(Replay& replay, int threads, const Tensor& pool) : op_(replay.op), options_{.threads = threads} {
    NamedTensors inputs = replay.random_inputs();
    if (op_.name == "linear") inputs.at("weight") = ops::prepack(inputs.at("weight"), true, options_);
    const NamedTensors outputs = op_.plan(inputs, replay.settings).outputs;
    replay.note_differences(inputs, outputs);
    ops::Arguments arguments{{inputs.begin(), inputs.end()}, {}};
    for (const auto& [name, tensor] : outputs) {
      if (!inputs.contains(name))
        arguments.tensors.emplace_back(name, tensor);
      else if (stored_bytes(tensor) < kLeastColdBytes)
        originals_.emplace_back(dense_copy(tensor), tensor);
    }
    for (const ops::Setting& attribute : op_.attributes)
      if (replay.settings.given(attribute.name))
        arguments.attributes.emplace_back(attribute.name, replay.settings.text(attribute.name));
    turns_ = cold_copies(arguments, inputs, pool);
  }

  /// Gives the milliseconds of each.
  double time(int64_t count) {
    // These are updated in place so often that their values would drift.
    for (const auto& [original, updated] : originals_) copy_elements(original, updated);
    const Stopwatch watch;
    for (int64_t i = 0; i < count; ++i) ops::run(op_, turns_[launches_++ % turns_.size()], options_);
    return watch.milliseconds() / static_cast<double>(count);
  }

 private:
  const ops::Operator& op_;
  Options options_;
  std::vector<ops::Arguments> turns_;
  std::vector<std::pair<Tensor, Tensor>> originals_;
  size_t launches_ = 0;
};

bool is_stable(const Sample& times) {
  // For normal noise the median's error is 0.93 interquartile ranges over the root of the count.
  const double error =
      0.93 * (times.quantile(0.75) - times.quantile(0.25)) / std::sqrt(static_cast<double>(times.size()));
  return times.size() >= kUsualSamples && error < kStable * times.median();
}

/// In microseconds. The first launch, which compiles, has been made.
Sample repeat_until_stable(Launches& launches, double first_ms) {
  double guess = first_ms;
  for (const Stopwatch warming; first_ms < 10 * kMostTime && warming.milliseconds() < kWarmUp;)
    guess = launches.time(1);
  const auto count = static_cast<int64_t>(std::ceil(kLeastSample / std::max(guess, 1e-4)));
  std::vector<double> times;
  for (const Stopwatch watch;;) {
    times.push_back(1000 * launches.time(count));
    if (times.size() < kLeastSamples || watch.milliseconds() < kLeastTime) continue;
    if (Sample sample(times); watch.milliseconds() > kMostTime || is_stable(sample)) return sample;
  }
}

int64_t pool_bytes() {
  return std::clamp<int64_t>(3 * sysconf(_SC_LEVEL3_CACHE_SIZE), int64_t{64} << 20, int64_t{384} << 20);
}

}  // namespace

Measurer::Measurer(std::string name) : name_(std::move(name)), pool_(Tensor::zeros(i8, {pool_bytes()})) {}

Outcome Measurer::measure(const Job& job) {
  const Stopwatch watch;
  Outcome outcome{job.row};
  try {
    Replay replay(job.kernel, job.row, job.most_table_bytes);
    Launches launches(replay, job.threads, pool_);
    outcome.preparing_seconds = watch.milliseconds() / 1000;
    const Sample times = repeat_until_stable(launches, launches.time(1));
    for (const auto& [name, value] : {std::pair(column::kAverage, times.median()),
                                      {column::kLeast, times.quantile(0)},
                                      {column::kMean, times.mean()},
                                      {column::kDeviation, times.deviation()}})
      outcome.row.set(name, fmt::format("{:.6f}", value));
    outcome.row.set(column::kSamples, std::to_string(times.size()));
    outcome.row.set(column::kMeasuredBy, name_);
    outcome.row.set(column::kNote, fmt::to_string(fmt::join(replay.notes, "; ")));
  } catch (const Error& error) {
    outcome.row.set(column::kNote, error.what());
  }
  outcome.seconds = watch.milliseconds() / 1000;
  return outcome;
}

std::string this_cpu() {
  // Arm's kernels give no name.
  const std::string name = value_in("/proc/cpuinfo", "model name");
  return name.empty() ? fmt::format("{} CPU {}", host_target().isa.name, value_in("/proc/cpuinfo", "CPU part")) : name;
}

double available_memory() {
  const double of_machine = 1024 * number_in(trimmed(value_in("/proc/meminfo", "MemAvailable"), " kB")).value_or(0);
  return std::min(of_machine, number_in(value_in("/sys/fs/cgroup/memory.max", "")).value_or(of_machine));
}

}  // namespace kw::perfdb
