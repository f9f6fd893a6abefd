// The Ascend profiler's files, which have a row for each launch.
#pragma once

#include "perfdb/rows/table_files.h"

namespace kw::perfdb {

bool is_a_profile(const CsvFile& file);
FileSummary read_profile(const CsvFile& file, const RowSink& take);
/// Of the files that the profiler wrote for a run, keeps only those that list its launches.
void drop_profilers_other_files(std::vector<std::filesystem::path>& files);

}  // namespace kw::perfdb
