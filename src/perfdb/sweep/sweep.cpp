#include "perfdb/sweep/sweep.h"

#include <deque>
#include <fstream>

#include "backend/backends.h"
#include "ops/framework/delays.h"
#include "perfdb/import/exchange.h"
#include "perfdb/rows/meaning.h"
#include "perfdb/sweep/outbox.h"
#include "perfdb/sweep/pending_rows.h"
#include "perfdb/sweep/replay.h"
#include "support/fail.h"
#include "support/stopwatch.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

/// Far more than any processor's caches hold, so a larger cache or table would be read no more slowly.
constexpr double kMostTableBytes = 512 << 20;
/// A row may be held this many times over: packed, and as scratch.
constexpr double kCopiesOfARow = 3;
/// Under a budget, a kernel type's share is meant to buy at least this many rows.
constexpr double kRowsInAShare = 12;
/// Of a budget, this much may go to listing rows, though each kernel type gets a few whatever it takes.
constexpr double kShareForListing = 0.1;
constexpr int64_t kLeastListed = 32;
constexpr double kSecondsToStoreASkip = 4e-5;
constexpr double kSecondsOfAnEarlierRow = 0.05;

/// What follows `key` on its line of one of the kernel's files.
std::string value_in(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);)
    if (line.starts_with(key)) return std::string(trimmed(line.substr(key.size()), " \t:"));
  return "";
}

/// What this process could still take.
double available_memory() {
  const double of_machine = 1024 * number_in(trimmed(value_in("/proc/meminfo", "MemAvailable"), " kB")).value_or(0);
  return std::min(of_machine, number_in(value_in("/sys/fs/cgroup/memory.max", "")).value_or(of_machine));
}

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
        outbox_(store, options.dataset),
        peaks_(stored_or_measured_peaks()) {}

  SweepCounts run(const RowSource& source) {
    const double share = kShareForListing * options_.budget_seconds / static_cast<double>(source.kernels.size());
    for (const std::string& kernel : source.kernels)
      if (const std::optional<Points> points = source.points(kernel, {})) gather(kernel, *points, share);
    if (pending_.empty()) fail("these filters leave no kernel type with rows");
    outbox_.try_to_store();

    allowance_ = options_.budget_seconds * ranks_.size / static_cast<double>(pending_.size()) / kRowsInAShare;
    lead_workers(ranks_, options_.backend, std::bind_front(&Sweep::next, this), std::bind_front(&Sweep::finish, this));
    for (PendingRows& pending : pending_) {
      for (const PendingRows::Entry& left : pending.left())
        skip(pending.kernel, left.row,
             left.was_tried ? kTooBusy
             : std::max(left.launch_seconds, 1e-6 * peaks_.bound(left.work)) > options_.longest_launch_seconds
                 ? fmt::format("a launch would take more than {} s", options_.longest_launch_seconds)
                 : "the time budget ran out");
      if (pending.has_no_measurements()) counts_.unmeasured_types.push_back(pending.kernel);
    }
    outbox_.store(options_.on_waiting);
    counts_.waiting = 0;
    counts_.kernel_types = std::ssize(pending_);
    counts_.seconds = clock_.milliseconds() / 1000;
    return counts_;
  }

 private:
  /// Only those of a quiet machine are used again.
  Peaks stored_or_measured_peaks() {
    const std::optional<Peaks> stored = Peaks::stored(store_, options_.dataset);
    if (stored && stored->threads == options_.threads && stored->was_quiet) return *stored;
    Peaks peaks = Peaks::measure(device_for(options_.backend), options_.threads);
    outbox_.attach(kPeaksFile, peaks.json());
    return peaks;
  }

  void gather(const std::string& kernel, const Points& points, double seconds) {
    PendingRows& pending = pending_.emplace_back(kernel, peaks_);
    const std::string threads = std::to_string(options_.threads);
    Identities measured, seen;
    for (const Table& table : tables_) {
      if (table.dataset != options_.dataset || table.kernel != kernel) continue;
      store_.for_each_row(table, [&](const Row& row, std::string_view /*file*/) {
        if (row[column::kThreads] != threads) return;
        if (!Statistics(row).latency) return outbox_.note_skipped_before(kernel, row);
        measured.insert(identity_of(kernel, row));
        pending.learn(row);
        pending.seconds_spent += kSecondsOfAnEarlierRow;
      });
    }
    const Stopwatch listing;
    const int64_t waiting_before = counts_.waiting;
    const std::function<bool()> is_enough = [&] {
      const bool is_so = counts_.waiting - waiting_before >= kLeastListed && listing.milliseconds() > 1000 * seconds;
      counts_.partly_listed += is_so ? 1 : 0;
      return is_so;
    };
    // Rows that were measured count towards the cap, so that a second run chooses the same ones.
    choose_rows(
        points, {options_.limits.rows, options_.limits.seed, 0}, kernel,
        [&](Row& row) {
          give_default_types(kernel, row);
          row.set(column::kThreads, threads);
          const std::string identity = identity_of(kernel, row);
          if (!seen.insert(identity).second) return false;
          if (!measured.contains(identity)) return admit(pending, row);
          ++counts_.measured_before;
          return true;
        },
        std::isfinite(seconds) ? is_enough : nullptr);
  }

  /// Whether it counts as one of the grid's rows.
  bool admit(PendingRows& pending, const Row& row) {
    double bytes = Tensors(row).bytes();
    try {
      if (bytes > table_bytes_) bytes = Replay(pending.kernel, row, table_bytes_).bytes();
    } catch (const Error& error) {
      skip(pending.kernel, row, error.what());
      return true;
    }
    if (bytes > most_bytes_) {
      skip(pending.kernel, row, fmt::format("its tensors take more than the {} GiB allowed", options_.limits.gib));
    } else if (bytes > machine_bytes_) {
      skip(pending.kernel, row, "its tensors take too much of this machine's memory");
    } else {
      pending.add(row, bytes);
      ++counts_.waiting;
    }
    return bytes <= most_bytes_;
  }

  std::optional<Job> next(int rank) {
    std::vector<PendingRows*> turns;
    turns.reserve(pending_.size());
    for (PendingRows& pending : pending_) turns.push_back(&pending);
    std::ranges::stable_sort(turns, {}, [](const PendingRows* each) { return each->seconds_spent; });
    const bool has_budget = std::isfinite(options_.budget_seconds);
    // Costs are those of a quiet machine.
    const double share_running =
        has_budget ? std::max(1 - ops::Delays().queued_since(delays_) / clock_.milliseconds(), 0.01) : 1;
    for (;; allowance_ *= 2) {
      const double seconds_left = std::min(options_.budget_seconds, 1e9) - clock_.milliseconds() / 1000 -
                                  kSecondsToStoreASkip / share_running * static_cast<double>(counts_.waiting);
      if (seconds_left <= 0) return std::nullopt;
      const double left = seconds_left * share_running;
      for (PendingRows* pending : turns) {
        // Each kernel type starts with its cheapest row, whatever that costs.
        const bool is_first = pending->has_no_measurements();
        std::optional<PendingRows::Entry> choice = pending->take(
            is_first ? left : std::min(allowance_, left), options_.longest_launch_seconds, has_budget && !is_first);
        if (!choice) continue;
        pending->seconds_spent += kSecondsOfAnEarlierRow / 10;  // so that the next rank gets another kernel type
        under_way_.insert_or_assign(rank, std::tuple(pending, *choice, share_running));
        Job job{pending->kernel, std::move(choice->row), options_.threads, table_bytes_, seconds_left};
        counts_.seconds = clock_.milliseconds() / 1000;
        options_.on_job(counts_, job);
        return job;
      }
      if (allowance_ >= left) return std::nullopt;
    }
  }

  void finish(int rank, const Outcome& outcome) {
    const auto& [pending, choice, share_running] = under_way_.at(rank);
    const std::string& note = outcome.row[column::kNote];
    pending->learn(outcome, choice.bytes, share_running);
    if (note == kTooBusy && pending->put_back(choice)) return;
    --counts_.waiting;
    if (Statistics(outcome.row).latency) {
      ++counts_.measured;
      counts_.altered += note.empty() ? 0 : 1;
    } else {
      ++counts_.skipped[note];
    }
    outbox_.add(pending->kernel, outcome.row);
    outbox_.try_to_store();
  }

  void skip(const std::string& kernel, Row row, const std::string& reason) {
    row.set(column::kNote, reason);
    ++counts_.skipped[reason];
    outbox_.add(kernel, std::move(row));
  }

  Stopwatch clock_;
  ops::Delays delays_;
  Store& store_;
  const SweepOptions& options_;
  Ranks& ranks_;
  std::vector<Table> tables_;
  double machine_bytes_, most_bytes_, table_bytes_;
  Outbox outbox_;
  Peaks peaks_;
  std::deque<PendingRows> pending_;
  double allowance_ = 0;  // the seconds that one row may cost
  /// By rank, with the share of time that we ran.
  std::map<int, std::tuple<PendingRows*, PendingRows::Entry, double>> under_way_;
  SweepCounts counts_;
};

}  // namespace

SweepCounts sweep(const RowSource& source, Store& store, const SweepOptions& options, Ranks& ranks) {
  return Sweep(store, options, ranks).run(source);
}

}  // namespace kw::perfdb
