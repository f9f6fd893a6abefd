// The rows of one kernel type that are yet to be measured, and which of them to take next.
#pragma once

#include "perfdb/predict/kernel_table.h"
#include "perfdb/predict/peaks.h"
#include "perfdb/sweep/measurer.h"

namespace kw::perfdb {

class PendingRows {
 public:
  PendingRows(std::string kernel, Peaks peaks)
      : kernel(std::move(kernel)), peaks_(std::move(peaks)), known_(this->kernel, peaks_) {}

  /// `bytes` are those that must be filled to run it.
  void add(Row row, double bytes);
  /// A row that was measured before, or just now.
  void learn(const Row& row);
  /// The process was running for `share_running` of the outcome's seconds.
  void learn(const Outcome& outcome, double bytes, double share_running);

  struct Choice {
    Row row;
    double bytes;
    double launch_seconds;
    bool was_tried;
  };
  /// Of the rows that should cost at most `seconds`, the one whose prediction is least sure; or else the cheapest.
  std::optional<Choice> take(double seconds, double longest_launch, bool by_doubt);
  /// For one more try, after the others. False if it has had that.
  bool put_back(const Choice& choice);
  bool has_no_measurements() const { return measured_ == 0; }
  /// With the seconds that a launch of each should take, and whether it was put back.
  void for_each_left(const std::function<void(const Row&, double, bool)>& take);

  const std::string kernel;
  /// Kernel types take turns by this.
  double seconds_spent = 0;

 private:
  struct Waiting {
    Row row;
    Workload work;
    double bytes;
    double launch_seconds = 0;
    double doubt = 0;
    bool was_tried = false;
  };

  void refit_if_stale();
  double cost_of(const Waiting& row) const;

  Peaks peaks_;
  KernelTable known_;
  std::vector<Waiting> rows_;
  int64_t measured_ = 0;
  int64_t next_fit_ = 0;
  // What making inputs has cost, starting from a guess.
  double preparing_seconds_ = 0.1, prepared_bytes_ = 1e8;
};

}  // namespace kw::perfdb
