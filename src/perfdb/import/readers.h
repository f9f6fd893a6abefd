// The files of other tools, as rows of our kernel types.
#pragma once

#include "perfdb/grid/launch_rows.h"
#include "perfdb/rows/table_files.h"

namespace kw::perfdb {

/// Such as "vllm-0.24.0", where the file names its software.
using VersionedSink = std::function<void(const std::string& kernel, const Row&, const std::string& version)>;

bool is_aiconfigurator_column(const std::string& column);
FileSummary read_aiconfigurator(const CsvFile& file, const VersionedSink& take);
bool is_vidur_column(const std::string& column);
FileSummary read_vidur(const CsvFile& file, const RowSink& take);
/// What PyTorch's profiler exports, in Chrome's format.
FileSummary read_pytorch_trace(const std::filesystem::path& file, const RowSink& take);

// What they share.

/// As these tools write a column's name. One that has become ours is left so.
std::string in_lower_case(std::string column);
void lower_names(Row& row);
/// From 0 up to 2^40, and not 0 unless `least` is.
int64_t size_in(const Row& row, const char* column, int64_t least = 1);
/// A time in milliseconds, as microseconds.
std::string microseconds_in(const Row& row, const std::string& column);

}  // namespace kw::perfdb
