// The rows of one kernel type that are yet to be measured, and which of them to take next.
#pragma once

#include <cmath>

#include "perfdb/predict/kernel_table.h"
#include "perfdb/predict/peaks.h"
#include "perfdb/sweep/worker_pool.h"

namespace kw::perfdb {

class PendingRows {
 public:
  struct Entry {
    Row row;
    Workload work;
    double bytes;
    double launch_seconds = 0;
    double doubt = 0;
    bool was_tried = false;
  };

  PendingRows(std::string kernel, Peaks peaks)
      : kernel(std::move(kernel)), peaks_(std::move(peaks)), known_(this->kernel, peaks_) {}

  /// `bytes` are those that must be filled to run it.
  void add(const Row& row, double bytes) { rows_.push_back({row, Workload(kernel, row), bytes}); }

  /// A row that was measured before, or just now.
  void learn(const Row& row) {
    known_.add(row);
    measured_ += Statistics(row).latency ? 1 : 0;
  }

  /// The process was running for `share_running` of the outcome's seconds.
  void learn(const Outcome& outcome, double bytes, double share_running) {
    learn(outcome.row);
    seconds_spent += outcome.seconds;
    preparing_seconds_ += std::max(outcome.preparing_seconds * share_running - kLeastCost, 0.0);
    prepared_bytes_ += bytes;
  }

  /// Of the rows that should cost at most `seconds`, the one whose prediction is least sure; or else the cheapest.
  std::optional<Entry> take(double seconds, double longest_launch, bool by_doubt) {
    refit_if_stale();
    const auto merit = [&](const Entry& each) {
      const double cost =
          kLeastCost + each.bytes * preparing_seconds_ / prepared_bytes_ + kLaunchesInARow * each.launch_seconds;
      const bool is_allowed = cost <= seconds && each.launch_seconds <= longest_launch;
      return std::tuple(is_allowed, !each.was_tried, by_doubt ? each.doubt : 0, -cost);
    };
    const auto best = std::ranges::max_element(rows_, {}, merit);
    if (best == rows_.end() || !std::get<0>(merit(*best))) return std::nullopt;
    std::swap(*best, rows_.back());
    Entry chosen = std::move(rows_.back());
    rows_.pop_back();
    // Until the next fit, this row is taken to settle those near it.
    for (Entry& each : rows_) each.doubt *= by_doubt ? 1 - 0.8 * std::exp2(-distance(each.work, chosen.work)) : 1;
    return chosen;
  }

  /// For one more try, after the others. False if it has had that.
  bool put_back(Entry entry) {
    if (std::exchange(entry.was_tried, true)) return false;
    rows_.emplace_back(std::move(entry)).doubt = 0;
    return true;
  }

  bool has_no_measurements() const { return measured_ == 0; }
  const std::vector<Entry>& left() const { return rows_; }

  const std::string kernel;
  /// Kernel types take turns by this.
  double seconds_spent = 0;

 private:
  /// The seconds of a row that takes no time: its warm-up, its repeats and its copies.
  static constexpr double kLeastCost = 0.04;
  static constexpr double kLaunchesInARow = 5;
  /// As the logarithm of an interval's ratio, where nothing like the row has been measured.
  static constexpr double kUtterDoubt = 100;

  /// In octaves, along the size that differs most.
  static double distance(const Workload& a, const Workload& b) {
    if (a.kind != b.kind || a.features.size() != b.features.size()) return INFINITY;
    double ratio = 1;
    for (size_t i = 0; i < a.features.size(); ++i) {
      const double x = a.features[i].number + 1, y = b.features[i].number + 1;
      ratio = std::max({ratio, x / y, y / x});
    }
    return std::log2(ratio);
  }

  void refit_if_stale() {
    if (measured_ < next_fit_) return;
    next_fit_ = measured_ + 1 + measured_ / 3;
    for (Entry& each : rows_) {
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

  Peaks peaks_;
  KernelTable known_;
  std::vector<Entry> rows_;
  int64_t measured_ = 0;
  int64_t next_fit_ = 0;
  // What making inputs has cost, starting from a guess.
  double preparing_seconds_ = 0.1, prepared_bytes_ = 1e8;
};

}  // namespace kw::perfdb
