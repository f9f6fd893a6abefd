// Reads rows from msmodeling's kernel tables and from the Ascend profiler's files.
#pragma once

#include "perfdb/rows/csv.h"

namespace kw::perfdb {

using RowSink = std::function<void(const std::string& kernel, const Row&)>;

std::string kernel_type_of(const std::filesystem::path& table);
/// Checks the cells of a kernel's table, and spells its shapes plainly.
void check_row(Row& row);

struct FileSummary {
  bool is_profile = false;
  int64_t launches = 0;
  int64_t launches_with_shapes = 0;
  int64_t groups_by_shapes = 0;
  /// Of a table, which may have no rows.
  std::vector<std::string> columns{};
};

/// A profile gives a row for each group of launches that have the same type, shapes, data types and formats.
FileSummary read_rows(const std::filesystem::path& file, const RowSink& take);
/// A file itself. For a folder, its tables and its profiles, without the profiler's other files.
std::vector<std::filesystem::path> files_to_read(const std::filesystem::path& path);

}  // namespace kw::perfdb
