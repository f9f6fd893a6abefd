#include "perfdb/sweep/worker_pool.h"

#include <nlohmann/json.hpp>
#include <thread>

#include "backend/backends.h"
#include "support/fail.h"

namespace kw::perfdb {
namespace {

using Json = nlohmann::json;

/// With more ranks, the first would keep the others waiting while it measured.
constexpr int kMostRanksWhereAllMeasure = 4;

std::string name_of(const Ranks& ranks, const Device& device) {
  if (!device.is_host()) return device.name();
  return fmt::format("{}, {}{}", device.name(), device.target("").name,
                     ranks.size > 1 ? fmt::format(", rank {}", ranks.rank) : "");
}

/// Only a sweep of the host has several ranks.
std::string this_cpu() { return device_for(Backend::cpu).name(); }

/// MPI's own waiting spins, which would slow the ranks that are measuring.
std::pair<int, std::string> await(Ranks& ranks) {
  for (;; std::this_thread::sleep_for(std::chrono::microseconds(500)))
    if (std::optional<std::pair<int, std::string>> message = ranks.receive()) return std::move(*message);
}

Outcome outcome_in(const std::string& message, int rank) {
  const Json json = Json::parse(message);
  if (json.at(0) != this_cpu())
    fail("rank {} runs on {}, but rank 0 on {}; sweep each kind of machine apart", rank, json[0].dump(), this_cpu());
  return {{json.at(1).get<std::vector<Row::Cell>>()}, json.at(2), json.at(3)};
}

}  // namespace

WorkerPool::WorkerPool(Ranks& ranks, Backend backend)
    : ranks_(ranks), measurer_(name_of(ranks, device_for(backend)), backend) {}

void WorkerPool::serve(Ranks& ranks) {
  Measurer measurer(name_of(ranks, device_for(Backend::cpu)), Backend::cpu);
  for (std::string message; !(message = await(ranks).second).empty();) {
    const Json job = Json::parse(message);
    const Outcome outcome =
        measurer.measure({job.at(0), {job.at(1).get<std::vector<Row::Cell>>()}, job.at(2), job.at(3), job.at(4)});
    ranks.send(0, Json::array({this_cpu(), outcome.row.cells, outcome.seconds, outcome.preparing_seconds}).dump());
  }
}

void WorkerPool::dismiss(Ranks& ranks) {
  for (int rank = 1; rank < ranks.size; ++rank) ranks.send(rank, "");
}

void WorkerPool::work(const std::function<std::optional<Job>(int)>& next,
                      const std::function<void(int, const Outcome&)>& done) {
  std::vector<int> idle;
  for (int rank = 1; rank < ranks_.size; ++rank) idle.push_back(rank);
  while (true) {
    while (!idle.empty()) {
      const std::optional<Job> job = next(idle.back());
      if (!job) break;
      ranks_.send(
          idle.back(),
          Json::array({job->kernel, job->row.cells, job->threads, job->most_table_bytes, job->seconds_left}).dump());
      idle.pop_back();
    }
    const std::optional<Job> own = ranks_.size <= kMostRanksWhereAllMeasure ? next(0) : std::nullopt;
    if (own) done(0, measurer_.measure(*own));
    if (!own && std::ssize(idle) == ranks_.size - 1) return;
    for (auto message = own ? ranks_.receive() : await(ranks_); message; message = ranks_.receive()) {
      done(message->first, outcome_in(message->second, message->first));
      idle.push_back(message->first);
    }
  }
}

}  // namespace kw::perfdb
