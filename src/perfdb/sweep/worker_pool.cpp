#include "perfdb/sweep/worker_pool.h"

#include <thread>

#include "backend/backends.h"
#include "io/json.h"
#include "kernwright/ops.h"
#include "ops/framework/timing.h"
#include "perfdb/sweep/replay.h"
#include "support/fail.h"
#include "support/stopwatch.h"

namespace kw::perfdb {
namespace {

using io::Json;

/// With more ranks, the first would keep the others waiting while it measured.
constexpr int kMostRanksWhereAllMeasure = 4;

std::string name_of(const Ranks& ranks, const Device& device) {
  if (!device.is_host()) return device.name();
  return fmt::format("{}, {}{}", device.name(), device.target("").name,
                     ranks.size > 1 ? fmt::format(", rank {}", ranks.rank) : "");
}

class Measurer {
 public:
  Measurer(const Ranks& ranks, Backend backend)
      : name_(name_of(ranks, device_for(backend))),
        backend_(backend),
        pool_(device_for(backend).allocate(i8, {device_for(backend).bytes_beyond_caches()})) {}

  Outcome measure(const Job& job) {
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
      constexpr double kDefaultTime = 100, kPatience = 200;
      const double left = std::max(1000 * job.seconds_left - watch.milliseconds(), 0.0);
      const auto [times, is_disturbed] =
          launches.repeat_until_stable(std::min(kDefaultTime, left), std::clamp(left - kDefaultTime, 0.0, kPatience));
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

 private:
  std::string name_;
  Backend backend_;
  Tensor pool_;
};

/// Only a sweep of the host has several ranks.
std::string this_cpu() { return device_for(Backend::cpu).name(); }

/// MPI's own waiting spins, which would slow the ranks that are measuring.
std::pair<int, std::string> await(Ranks& ranks) {
  for (;; std::this_thread::sleep_for(std::chrono::microseconds(500)))
    if (std::optional<std::pair<int, std::string>> message = ranks.receive()) return std::move(*message);
}

Outcome outcome_in(const std::string& message, int rank) {
  const Json json = io::parse_json(message, "a message");
  if (json.at(0) != this_cpu())
    fail("rank {} runs on {}, but rank 0 on {}; sweep each kind of machine apart", rank, io::dump(json[0]), this_cpu());
  return {{json.at(1).get<std::vector<Row::Cell>>()}, json.at(2), json.at(3)};
}

}  // namespace

void serve_as_worker(Ranks& ranks) {
  Measurer measurer(ranks, Backend::cpu);
  for (std::string message; !(message = await(ranks).second).empty();) {
    const Json job = io::parse_json(message, "a message");
    const Outcome outcome =
        measurer.measure({job.at(0), {job.at(1).get<std::vector<Row::Cell>>()}, job.at(2), job.at(3), job.at(4)});
    ranks.send(0, io::dump(Json::array({this_cpu(), outcome.row.cells, outcome.seconds, outcome.preparing_seconds})));
  }
}

void dismiss_workers(Ranks& ranks) {
  for (int rank = 1; rank < ranks.size; ++rank) ranks.send(rank, "");
}

void lead_workers(Ranks& ranks, Backend backend, const std::function<std::optional<Job>(int)>& next,
                  const std::function<void(int, const Outcome&)>& done) {
  Measurer measurer(ranks, backend);
  std::vector<int> idle;
  for (int rank = 1; rank < ranks.size; ++rank) idle.push_back(rank);
  while (true) {
    while (!idle.empty()) {
      const std::optional<Job> job = next(idle.back());
      if (!job) break;
      ranks.send(
          idle.back(),
          io::dump(Json::array({job->kernel, job->row.cells, job->threads, job->most_table_bytes, job->seconds_left})));
      idle.pop_back();
    }
    const std::optional<Job> own = ranks.size <= kMostRanksWhereAllMeasure ? next(0) : std::nullopt;
    if (own) done(0, measurer.measure(*own));
    if (!own && std::ssize(idle) == ranks.size - 1) return;
    for (auto message = own ? ranks.receive() : await(ranks); message; message = ranks.receive()) {
      done(message->first, outcome_in(message->second, message->first));
      idle.push_back(message->first);
    }
  }
}

}  // namespace kw::perfdb
