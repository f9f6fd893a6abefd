// Measures the rows of a grid that a database lacks.
#pragma once

#include "perfdb/grid/config.h"
#include "perfdb/store/store.h"
#include "perfdb/sweep/worker_pool.h"

namespace kw::perfdb {

struct SweepCounts {
  int64_t measured = 0;
  int64_t altered = 0;  ///< Of those, the ones with a note.
  int64_t measured_before = 0;
  int64_t waiting = 0;
  std::map<std::string, int64_t> skipped{};  ///< By the reason.
  /// Kernel types with more rows than there was time even to list.
  int64_t partly_listed = 0;
  int64_t kernel_types = 0;
  std::vector<std::string> unmeasured_types{};
  double seconds = 0;
};

struct SweepOptions {
  Dataset dataset;
  Limits limits;
  int threads;
  Backend backend = Backend::cpu;
  double budget_seconds = INFINITY;
  double longest_launch_seconds = 2;
  std::function<void(const SweepCounts&, const Job&)> on_job{};
  /// At the end a sweep waits for the database for as long as it takes, and calls this first.
  std::function<void()> on_waiting{};
};

/// Each outcome is stored before the next row is chosen, unless another process holds the database.
SweepCounts sweep(const RowSource& source, Store& store, const SweepOptions& options, Ranks& ranks);

}  // namespace kw::perfdb
