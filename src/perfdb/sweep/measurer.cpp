#include "perfdb/sweep/measurer.h"

#include <fstream>

#include "backend/backends.h"
#include "kernwright/ops.h"
#include "ops/framework/timing.h"
#include "perfdb/rows/text.h"
#include "perfdb/sweep/replay.h"
#include "support/fail.h"
#include "support/stopwatch.h"

namespace kw::perfdb {
namespace {

/// What follows `key` on its line of one of the kernel's files.
std::string value_in(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);)
    if (line.starts_with(key)) return std::string(trimmed(line.substr(key.size()), " \t:"));
  return "";
}

}  // namespace

Measurer::Measurer(std::string name, Backend backend)
    : name_(std::move(name)),
      backend_(backend),
      pool_(device_for(backend).allocate(i8, {device_for(backend).bytes_beyond_caches()})) {}

Outcome Measurer::measure(const Job& job) {
  const Stopwatch watch;
  Outcome outcome{job.row};
  try {
    Replay replay(job.kernel, job.row, job.most_table_bytes);
    NamedTensors inputs = replay.random_inputs();
    const Options options{.backend = backend_, .threads = job.threads};
    if (replay.op.name == "linear" && device_for(backend_).is_host())
      inputs.at("weight") = ops::prepack(inputs.at("weight"), true, options);
    // The row was let in for the outputs that it lists. The real ones take no memory until they are written.
    double written = 0;
    for (const auto& [name, tensor] : replay.op.prepare(inputs, replay.settings).outputs)
      written += static_cast<double>(tensor.count() * size_of(tensor.dtype()));
    if (written > 2 * replay.bytes() + job.most_table_bytes) fail("its outputs are far larger than the row says");
    ops::Launches launches(replay.op, inputs, replay.settings, options, pool_);
    replay.note_differences(inputs, launches.outputs);
    outcome.preparing_seconds = watch.milliseconds() / 1000;
    // In milliseconds.
    constexpr double kUsualTime = 100, kPatience = 200;
    const double left = std::max(1000 * job.seconds_left - watch.milliseconds(), 0.0);
    const auto [times, is_disturbed] =
        launches.repeat_until_stable(std::min(kUsualTime, left), std::clamp(left - kUsualTime, 0.0, kPatience));
    if (is_disturbed && job.threads > 1) throw Error(kTooBusy);
    if (is_disturbed) replay.notes.emplace_back("the machine was busy, so the time that it waited was taken off");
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

double available_memory() {
  const double of_machine = 1024 * number_in(trimmed(value_in("/proc/meminfo", "MemAvailable"), " kB")).value_or(0);
  return std::min(of_machine, number_in(value_in("/sys/fs/cgroup/memory.max", "")).value_or(of_machine));
}

}  // namespace kw::perfdb
