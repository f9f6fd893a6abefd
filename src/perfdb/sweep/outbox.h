// A sweep's outcomes on their way to a database that another process may be holding.
#pragma once

#include "perfdb/store/store.h"
#include "support/stopwatch.h"

namespace kw::perfdb {

class Outbox {
 public:
  Outbox(Store& store, Dataset dataset) : store_(store), dataset_(std::move(dataset)) {}

  /// A row that was skipped keeps only its latest outcome, so a later one will replace this.
  void note_skipped_before(const std::string& kernel, const Row& row);
  void add(const std::string& kernel, Row row) { rows_.emplace_back(kernel, std::move(row)); }
  void attach(const std::string& name, const std::string& contents) { files_[name] = contents; }

  /// Keeps everything for later if the database is not free at once.
  void try_to_store();
  /// Waits for as long as it takes.
  void store(const std::function<void()>& say_waiting);

 private:
  bool store_within(int milliseconds);

  Store& store_;
  Dataset dataset_;
  std::vector<std::pair<std::string, Row>> rows_;
  std::map<std::string, std::string> files_;
  std::map<std::pair<std::string, std::string>, Row> skipped_before_;  // by kernel type and identity
  std::optional<Stopwatch> since_refusal_;
};

}  // namespace kw::perfdb
