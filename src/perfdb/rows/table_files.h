// Reads rows from msmodeling's kernel tables and from the Ascend profiler's files.
#pragma once

#include <map>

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
  /// The launches, or another tool's rows, that are in no row of ours, by the reason.
  std::map<std::string, int64_t> left_out{};
  /// Of one of msmodeling's tables, which may have no rows.
  std::vector<std::string> columns{};
};

/// A profile gives a row for each group of launches that have the same type, shapes, data types and formats.
FileSummary read_rows(const CsvFile& file, const RowSink& take);

// The profiler's files have a row for each launch. These are in profile.cpp.
bool is_a_profile(const CsvFile& file);
FileSummary read_profile(const CsvFile& file, const RowSink& take);
/// Of the files that the profiler wrote for a run, keeps only those that list its launches.
void drop_profilers_other_files(std::vector<std::filesystem::path>& files);

}  // namespace kw::perfdb
