// A shape-grid config: patterns of shapes, and the pattern of each kernel type.
#pragma once

#include <filesystem>

#include "perfdb/grid/generators.h"
#include "perfdb/grid/points.h"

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

class GridConfig {
 public:
  /// The built-in config, if `file` is empty. Every pattern is checked now.
  GridConfig(const std::filesystem::path& file, const Models& models);
  static std::string_view built_in_text();

  std::vector<std::string> pattern_names() const;
  std::vector<std::string> kernel_types() const;
  const Points& points(const std::string& pattern) const;
  /// Empty if the kernel type gets no rows.
  std::string pattern_for(const std::string& kernel, const OpMapping& mapping) const;

 private:
  std::string name_;
  std::vector<std::pair<std::string, Points>> patterns_;
  std::vector<std::pair<std::string, std::string>> assignments_;
};

}  // namespace kw::perfdb
