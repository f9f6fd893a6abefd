#include "perfdb/sweep/pending_rows.h"

#include <cmath>

namespace kw::perfdb {
namespace {

/// The seconds of a row that takes no time: its warm-up, its repeats and its copies.
constexpr double kLeastCost = 0.04;
constexpr double kLaunchesInARow = 5;
/// As the logarithm of an interval's ratio, where nothing like the row has been measured.
constexpr double kUtterDoubt = 100;

/// In octaves, along the size that differs most.
double distance(const Workload& a, const Workload& b) {
  if (a.kind != b.kind || a.features.size() != b.features.size()) return INFINITY;
  double ratio = 1;
  for (size_t i = 0; i < a.features.size(); ++i) {
    const double x = a.features[i].number + 1, y = b.features[i].number + 1;
    ratio = std::max({ratio, x / y, y / x});
  }
  return std::log2(ratio);
}

}  // namespace

void PendingRows::add(Row row, double bytes) {
  Workload work(kernel, row);
  rows_.push_back({std::move(row), std::move(work), bytes});
}

void PendingRows::learn(const Row& row) {
  known_.add(row);
  measured_ += Statistics(row).latency ? 1 : 0;
}

void PendingRows::learn(const Outcome& outcome, double bytes, double share_running) {
  learn(outcome.row);
  seconds_spent += outcome.seconds;
  preparing_seconds_ += std::max(outcome.preparing_seconds * share_running - kLeastCost, 0.0);
  prepared_bytes_ += bytes;
}

void PendingRows::refit_if_stale() {
  if (measured_ < next_fit_) return;
  next_fit_ = measured_ + 1 + measured_ / 3;
  for (Waiting& each : rows_) {
    const std::optional<Prediction> answer = known_.predict(each.work, each.row);
    const double bound = peaks_.bound(each.work);
    each.doubt = answer ? std::log(answer->high_us / answer->latency_us) : kUtterDoubt;
    each.launch_seconds = 1e-6 * std::max(answer ? answer->latency_us : 0, bound);
    // Where the work is not known, a few small rows say little of a large one.
    constexpr double kSlowest = 100;
    if (answer && answer->source == Source::extrapolated)
      each.launch_seconds = std::min(each.launch_seconds, 1e-6 * kSlowest * bound);
  }
}

double PendingRows::cost_of(const Waiting& row) const {
  return kLeastCost + row.bytes * preparing_seconds_ / prepared_bytes_ + kLaunchesInARow * row.launch_seconds;
}

std::optional<PendingRows::Choice> PendingRows::take(double seconds, double longest_launch, bool by_doubt) {
  refit_if_stale();
  const auto merit = [&](const Waiting& each) {
    const double cost = cost_of(each);
    const bool is_allowed = cost <= seconds && each.launch_seconds <= longest_launch;
    return std::tuple(is_allowed, !each.was_tried, by_doubt ? each.doubt : 0, -cost);
  };
  const auto best = std::ranges::max_element(rows_, {}, merit);
  if (best == rows_.end() || !std::get<0>(merit(*best))) return std::nullopt;
  std::swap(*best, rows_.back());
  Waiting chosen = std::move(rows_.back());
  rows_.pop_back();
  // Until the next fit, this row is taken to settle those near it.
  for (Waiting& each : rows_) each.doubt *= by_doubt ? 1 - 0.8 * std::exp2(-distance(each.work, chosen.work)) : 1;
  return Choice{std::move(chosen.row), chosen.bytes, chosen.launch_seconds, chosen.was_tried};
}

bool PendingRows::put_back(const Choice& choice) {
  if (choice.was_tried) return false;
  rows_.push_back({choice.row, Workload(kernel, choice.row), choice.bytes, choice.launch_seconds, 0, true});
  return true;
}

void PendingRows::for_each_left(const std::function<void(const Row&, double, bool)>& take) {
  for (const Waiting& each : rows_)
    take(each.row, std::max(each.launch_seconds, 1e-6 * peaks_.bound(each.work)), each.was_tried);
}

}  // namespace kw::perfdb
