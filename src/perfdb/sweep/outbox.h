// A sweep's outcomes on their way to a database that another process may be holding.
#pragma once

#include <thread>

#include "perfdb/rows/meaning.h"
#include "perfdb/store/store.h"
#include "support/stopwatch.h"

namespace kw::perfdb {

class Outbox {
 public:
  Outbox(Store& store, Dataset dataset) : store_(store), dataset_(std::move(dataset)) {}

  /// A row that was skipped keeps only its latest outcome, so a later one will replace this.
  void note_skipped_before(const std::string& kernel, const Row& row) {
    skipped_before_[{kernel, identity_of(kernel, row)}] = row;
  }

  void add(const std::string& kernel, Row row) { rows_.emplace_back(kernel, std::move(row)); }
  void attach(const std::string& name, const std::string& contents) { files_[name] = contents; }

  /// Keeps everything for later if the database is not free at once.
  void try_to_store() {
    constexpr int kPatienceMs = 100, kMsBetweenTries = 2000;
    if (since_refusal_ && since_refusal_->milliseconds() < kMsBetweenTries) return;
    since_refusal_ = store_within(kPatienceMs) ? std::nullopt : std::optional(Stopwatch());
  }

  /// Waits for as long as it takes.
  void store(const std::function<void()>& say_waiting) {
    constexpr int kPatienceMs = 1000;
    if (store_within(kPatienceMs)) return;
    say_waiting();
    // In turns, since a writer that waits keeps new readers out.
    while (!store_within(kPatienceMs)) std::this_thread::sleep_for(std::chrono::milliseconds(kPatienceMs / 4));
  }

 private:
  bool store_within(int milliseconds) {
    store_.set_patience(milliseconds);
    try {
      Change change(store_);
      for (const auto& [name, contents] : files_) change.attach(dataset_, name, contents);
      for (const auto& [kernel, row] : rows_) {
        if (!skipped_before_.empty())
          if (const auto earlier = skipped_before_.find({kernel, identity_of(kernel, row)});
              earlier != skipped_before_.end())
            change.remove(dataset_, kernel, earlier->second);
        change.add(dataset_, kernel, row, "");
      }
      change.commit();
    } catch (const DatabaseBusy&) {
      return false;
    }
    files_.clear();
    rows_.clear();
    return true;
  }

  Store& store_;
  Dataset dataset_;
  std::vector<std::pair<std::string, Row>> rows_;
  std::map<std::string, std::string> files_;
  std::map<std::pair<std::string, std::string>, Row> skipped_before_;  // by kernel type and identity
  std::optional<Stopwatch> since_refusal_;
};

}  // namespace kw::perfdb
