// A shape-grid config: patterns of shapes, and the pattern of each kernel type. Rows come from that, from a
// model's own shapes, or from tables.
#pragma once

#include <filesystem>
#include <unordered_set>

#include "perfdb/grid/generators.h"
#include "perfdb/grid/points.h"
#include "perfdb/grid/yaml.h"

namespace kw::perfdb {

/// What an op_mapping.yaml says of kernel types.
class OpMapping {
 public:
  struct Entry {
    bool has_no_rows = false;
    bool is_elementwise = false;
    std::string primary{};
  };

  OpMapping() = default;
  explicit OpMapping(const std::filesystem::path& file);

  Entry operator[](const std::string& kernel) const {
    return entries_.contains(kernel) ? entries_.at(kernel) : Entry();
  }

 private:
  std::map<std::string, Entry> entries_;
};

/// One entry of a config's `patterns`, for the models that the user has named, if any.
Points read_pattern(const Yaml& yaml, const Models& models);

class GridConfig {
 public:
  /// The built-in config, if `file` is empty. Every pattern is checked now.
  GridConfig(const std::filesystem::path& file, const Models& models);
  static std::string_view built_in_text();

  const Points& points(const std::string& pattern) const;
  /// Empty if the kernel type gets no rows.
  std::string pattern_for(const std::string& kernel, const OpMapping& mapping) const;

  /// In the file's order.
  std::vector<std::string> pattern_names, kernel_types;

 private:
  std::string name_;
  std::map<std::string, Points> patterns_;
  std::map<std::string, std::string> assignments_;  // empty for `skip`
};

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
