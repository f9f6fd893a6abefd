// Rows for kernel types, with their data types: from a config, from a model's own shapes, or from tables.
#pragma once

#include <unordered_set>

#include "perfdb/grid/config.h"

namespace kw::perfdb {

using Identities = std::unordered_set<std::string>;

struct RowSource {
  /// In order.
  std::vector<std::string> kernels;
  /// Nothing if the kernel type gets no rows.
  std::function<std::optional<Points>(const std::string& kernel, const OpMapping&)> points;
};

/// Only the kernel types of the `patterns`, if there are any. With `borrows`, one that is assigned `skip` takes the
/// pattern of another name for its operator.
RowSource rows_of_config(const GridConfig& config, const std::vector<std::string>& patterns, bool borrows);
RowSource rows_of_list(const std::vector<std::pair<std::string, Row>>& rows);

/// Distinct rows that are not among the `known`. `complete` gives each the cells that it lacks.
std::vector<Row> new_rows(const std::string& kernel, const Points& points, const Limits& limits, Identities known,
                          const std::function<void(Row&)>& complete);

}  // namespace kw::perfdb
