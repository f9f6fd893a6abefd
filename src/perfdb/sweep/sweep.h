// Measures the rows of a grid that a database lacks.
#pragma once

#include "perfdb/grid/kernel_rows.h"
#include "perfdb/store/store.h"
#include "perfdb/sweep/crew.h"

namespace kw::perfdb {

struct SweepOptions {
  Dataset dataset;
  Limits limits;
  int threads;
  Backend backend = Backend::cpu;
  double budget_seconds = INFINITY;
  double longest_launch_seconds = 2;
};

struct SweepCounts {
  int64_t measured = 0;
  int64_t altered = 0;  ///< Of those, the ones with a note.
  int64_t measured_before = 0;
  int64_t waiting = 0;
  std::map<std::string, int64_t> skipped{};  ///< By the reason.
  int64_t kernel_types = 0;
  std::vector<std::string> unmeasured_types{};
  double seconds = 0;
};

/// Each outcome is stored before the next row is chosen, and `show` is called then.
SweepCounts sweep(const RowSource& source, Store& store, const SweepOptions& options, Ranks& ranks,
                  const std::function<void(const SweepCounts&, const Job&)>& show);

}  // namespace kw::perfdb
