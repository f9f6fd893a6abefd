// Makes one row of the launches in a profile that have the same kernel type and tensors.
#pragma once

#include <set>

#include "perfdb/rows/table_files.h"

namespace kw::perfdb {

class LaunchGroups {
 public:
  /// The first row of a group gives it its provenance. The counters among the cells of `launch` are averaged.
  void add(const std::string& kernel, const Row& row, double microseconds, const Row& launch = {});
  void finish(FileSummary& summary, const RowSink& take);

 private:
  struct Group {
    Row row;
    std::vector<double> durations;
    std::map<size_t, std::pair<double, int>> counters;  // sums and counts, by their place in the file
  };

  std::map<std::pair<std::string, std::string>, Group> groups_;
  std::set<std::string> by_shapes_;
  std::map<size_t, std::string> counter_names_;
};

}  // namespace kw::perfdb
