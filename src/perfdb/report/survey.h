// A stored table in memory, as the audit and the report look at it.
#pragma once

#include <fmt/format.h>

#include "perfdb/predict/workload.h"
#include "perfdb/store/store.h"

namespace kw::perfdb {

struct Timed {
  /// For its mark in a chart.
  std::string tip(const std::string& kernel) const {
    return fmt::format("{} {:.80}: {:.4g} us", kernel, shapes, latency);
  }

  Workload work;
  Row keys;
  std::string shapes;
  std::string identity;  ///< Whatever the threads.
  double latency;
  double deviation;  ///< 0 if it is not known.
  double threads;    ///< The same.
};

/// Rows that differ in one size only, in its order.
struct Curve {
  std::string axis;
  std::string label;
  std::vector<std::pair<double, const Timed*>> points;
};

struct Survey {
  Survey(const Store& store, Table table);

  /// Along the size that gives the longest.
  std::vector<Curve> curves() const;

  Table table;
  std::vector<Timed> timed;
  /// Rows that have no time under any of their entries: their shapes, and why.
  std::vector<std::pair<std::string, std::string>> unmeasured;
};

using Surveys = std::vector<Survey>;

/// `names` are the labels of two datasets, or empty for the latest two that share rows.
std::string comparison_html(const Surveys& surveys, const std::vector<Dataset>& datasets,
                            const std::vector<std::string>& names);

}  // namespace kw::perfdb
