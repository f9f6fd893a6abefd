#include "perfdb/sweep/sweep.h"

#include <deque>

#include "numeric/fail.h"
#include "perfdb/rows/usual_types.h"
#include "perfdb/store/exchange.h"
#include "perfdb/sweep/backlog.h"
#include "perfdb/sweep/replay.h"
#include "runtime/stopwatch.h"

namespace kw::perfdb {
namespace {

/// Far more than any processor's caches hold, so a larger cache or table would be read no more slowly.
constexpr double kMostTableBytes = 512 << 20;
/// A row may be held this many times over: packed, and as scratch.
constexpr double kCopiesOfARow = 3;
/// Under a budget, a kernel type's share is meant to buy at least this many rows.
constexpr double kRowsInAShare = 12;
constexpr double kSecondsToStoreASkip = 2.5e-5;
constexpr double kSecondsOfAnEarlierRow = 0.05;

class Sweep {
 public:
  Sweep(Store& store, const SweepOptions& options, Ranks& ranks)
      : store_(store),
        options_(options),
        ranks_(ranks),
        tables_(store.tables()),
        machine_bytes_(available_memory() / kCopiesOfARow / ranks.on_this_machine),
        most_bytes_(options.limits.gib > 0 ? options.limits.gib * 0x1p30 : INFINITY),
        table_bytes_(std::min({kMostTableBytes, most_bytes_ / 4, machine_bytes_ / 4})),
        peaks_(stored_or_measured_peaks()) {}

  void gather(const RowSource& source) {
    for (const std::string& kernel : source.kernels)
      if (const std::optional<Points> points = source.points(kernel, {})) gather(kernel, *points);
    if (backlogs_.empty()) fail("these filters leave no kernel type with rows");
    store_skips();
  }

  SweepCounts run(const std::function<void(const SweepCounts&, const Job&)>& show) {
    allowance_ = options_.budget_seconds * ranks_.size / static_cast<double>(backlogs_.size()) / kRowsInAShare;
    Crew(ranks_, options_.backend)
        .work(
            [&](int rank) {
              std::optional<Job> job = next(rank);
              counts_.seconds = clock_.milliseconds() / 1000;
              if (job) show(counts_, *job);
              return job;
            },
            [&](int rank, const Outcome& outcome) { finish(rank, outcome); });
    for (Backlog& backlog : backlogs_) {
      backlog.for_each_left([&](const Row& row, double launch_seconds) {
        skip(backlog.kernel, row,
             launch_seconds > options_.longest_launch_seconds
                 ? fmt::format("a launch would take more than {} s", options_.longest_launch_seconds)
                 : "the time budget ran out");
      });
      if (backlog.has_no_measurements()) counts_.unmeasured_types.push_back(backlog.kernel);
    }
    store_skips();
    counts_.waiting = 0;
    counts_.kernel_types = std::ssize(backlogs_);
    counts_.seconds = clock_.milliseconds() / 1000;
    return counts_;
  }

 private:
  Peaks stored_or_measured_peaks() {
    const std::map<std::string, std::string> files = store_.attachments(options_.dataset);
    if (files.contains(kPeaksFile)) {
      Peaks stored = Peaks::from_json(files.at(kPeaksFile), store_.path() + ": " + kPeaksFile);
      if (stored.threads == options_.threads) return stored;
    }
    Peaks peaks = options_.backend == Backend::cuda ? Peaks::of_gpu() : Peaks::measure(options_.threads);
    Change change(store_);
    change.attach(options_.dataset, kPeaksFile, peaks.json());
    change.commit();
    return peaks;
  }

  void gather(const std::string& kernel, const Points& points) {
    Backlog& backlog = backlogs_.emplace_back(kernel, peaks_);
    const std::string threads = std::to_string(options_.threads);
    Identities measured, seen;
    for (const Table& table : tables_) {
      if (table.dataset != options_.dataset || table.kernel != kernel) continue;
      store_.for_each_row(table, [&](const Row& row, std::string_view /*file*/) {
        if (row[column::kThreads] != threads) return;
        if (!Statistics(row).latency)
          return static_cast<void>(earlier_skips_[{kernel, identity_of(kernel, row)}] = row);
        measured.insert(identity_of(kernel, row));
        backlog.learn(row);
        backlog.seconds_spent += kSecondsOfAnEarlierRow;
      });
    }
    // Rows that were measured count towards the cap, so that a second run chooses the same ones.
    choose_rows(points, {options_.limits.rows, options_.limits.seed, 0}, kernel, [&](Row& row) {
      give_usual_types(kernel, row);
      row.set(column::kThreads, threads);
      const std::string identity = identity_of(kernel, row);
      if (!seen.insert(identity).second) return false;
      if (!measured.contains(identity)) return admit(backlog, row);
      ++counts_.measured_before;
      return true;
    });
  }

  /// Whether it counts as one of the grid's rows.
  bool admit(Backlog& backlog, const Row& row) {
    double bytes = Tensors(row).bytes();
    try {
      if (bytes > table_bytes_) bytes = Replay(backlog.kernel, row, table_bytes_).bytes();
    } catch (const Error& error) {
      skip(backlog.kernel, row, error.what());
      return true;
    }
    if (bytes > most_bytes_) {
      skip(backlog.kernel, row, fmt::format("its tensors take more than the {} GiB allowed", options_.limits.gib));
    } else if (bytes > machine_bytes_) {
      skip(backlog.kernel, row, "its tensors take too much of this machine's memory");
    } else {
      backlog.add(row, bytes);
      ++counts_.waiting;
    }
    return bytes <= most_bytes_;
  }

  std::optional<Job> next(int rank) {
    std::vector<Backlog*> turns;
    turns.reserve(backlogs_.size());
    for (Backlog& backlog : backlogs_) turns.push_back(&backlog);
    std::ranges::stable_sort(turns, {}, [](const Backlog* each) { return each->seconds_spent; });
    const bool has_budget = std::isfinite(options_.budget_seconds);
    for (;; allowance_ *= 2) {
      const double left = options_.budget_seconds - clock_.milliseconds() / 1000 -
                          kSecondsToStoreASkip * static_cast<double>(counts_.waiting);
      for (Backlog* backlog : turns) {
        // Each kernel type starts with its cheapest row, whatever that costs.
        const bool is_first = backlog->has_no_measurements();
        std::optional<Backlog::Choice> choice = backlog->take(is_first ? left : std::min(allowance_, left),
                                                              options_.longest_launch_seconds, has_budget && !is_first);
        if (!choice) continue;
        backlog->seconds_spent += kSecondsOfAnEarlierRow / 10;  // so that the next rank gets another kernel type
        under_way_[rank] = {backlog, choice->bytes};
        return Job{backlog->kernel, std::move(choice->row), options_.threads, table_bytes_};
      }
      if (allowance_ >= left) return std::nullopt;
    }
  }

  void finish(int rank, const Outcome& outcome) {
    const auto [backlog, bytes] = under_way_.at(rank);
    backlog->learn(outcome, bytes);
    --counts_.waiting;
    const std::string& note = outcome.row[column::kNote];
    if (Statistics(outcome.row).latency) {
      ++counts_.measured;
      counts_.altered += note.empty() ? 0 : 1;
    } else {
      ++counts_.skipped[note];
    }
    Change change(store_);
    replace(change, backlog->kernel, outcome.row);
    change.commit();
  }

  /// A row that was skipped has only its latest outcome.
  void replace(Change& change, const std::string& kernel, const Row& row) {
    if (const auto earlier = earlier_skips_.extract({kernel, identity_of(kernel, row)}))
      change.remove(options_.dataset, kernel, earlier.mapped());
    change.add(options_.dataset, kernel, row, "");
  }

  void skip(const std::string& kernel, Row row, const std::string& reason) {
    row.set(column::kNote, reason);
    ++counts_.skipped[reason];
    skips_.emplace_back(kernel, std::move(row));
  }

  void store_skips() {
    Change change(store_);
    for (const auto& [kernel, row] : std::exchange(skips_, {})) replace(change, kernel, row);
    change.commit();
  }

  Stopwatch clock_;
  Store& store_;
  const SweepOptions& options_;
  Ranks& ranks_;
  std::vector<Table> tables_;
  double machine_bytes_, most_bytes_, table_bytes_;
  Peaks peaks_;
  std::deque<Backlog> backlogs_;
  double allowance_ = 0;  // the seconds that one row may cost
  std::map<int, std::pair<Backlog*, double>> under_way_;
  std::map<std::pair<std::string, std::string>, Row> earlier_skips_;
  std::vector<std::pair<std::string, Row>> skips_;
  SweepCounts counts_;
};

}  // namespace

SweepCounts sweep(const RowSource& source, Store& store, const SweepOptions& options, Ranks& ranks,
                  const std::function<void(const SweepCounts&, const Job&)>& show) {
  Sweep sweep(store, options, ranks);
  sweep.gather(source);
  return sweep.run(show);
}

}  // namespace kw::perfdb
