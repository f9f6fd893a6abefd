#include "perfdb/import/measurement_files.h"

#include <set>

#include "compiler/environment.h"
#include "parquet_to_csv.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

namespace fs = std::filesystem;

bool ends_in(const fs::path& file, std::string_view end) { return upper_case(file.filename().string()).ends_with(end); }

}  // namespace

MeasurementFiles::MeasurementFiles(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    if (!is_folder(path)) {
      files_.emplace_back(path);
      continue;
    }
    const std::vector<fs::path> all = files_under(path, {".CSV", ".PARQUET", ".PT.TRACE.JSON"});
    std::vector<fs::path> kept = all;
    std::erase_if(kept, is_temporary);
    if (kept.empty()) fail("there is no CSV file, Parquet file or trace under {}", path);
    drop_profilers_other_files(kept);
    const std::set<fs::path> chosen(kept.begin(), kept.end());
    for (const fs::path& file : all) chosen.contains(file) ? files_.push_back(file) : passed_over_.push_back(file);
  }
  convert_parquet();
}

void MeasurementFiles::convert_parquet() {
  constexpr int kNoPyarrow = 4;
  std::string pairs;
  for (const fs::path& file : files_) {
    if (!ends_in(file, ".PARQUET")) continue;
    const io::TemporaryFolder& folder = folder_ ? *folder_ : folder_.emplace();
    const fs::path& copy = as_csv_.emplace(file, folder.path_of(fmt::format("{}.csv", as_csv_.size()))).first->second;
    pairs += file.string() + '\0' + copy.string() + '\0';
  }
  if (!folder_) return;
  const std::string python = pyarrow_python().empty() ? "python3" : pyarrow_python();
  const int status =
      io::run_process({python, folder_->write("convert.py", kParquetToCsv), folder_->write("pairs", pairs)});
  if (status == kNoPyarrow || status == io::kCannotStart)
    fail(
        "Parquet needs pyarrow, but {} {}; run `pip install pyarrow`, or set KERNWRIGHT_PYARROW_PYTHON to a Python "
        "that has it",
        python, status == kNoPyarrow ? "lacks it" : "cannot be run");
  if (status != 0) fail("pyarrow could not read a Parquet file");
}

FileSummary MeasurementFiles::read(const fs::path& file, const VersionedSink& take) const {
  const auto plainly = [&](const std::string& kernel, const Row& row) { take(kernel, row, ""); };
  if (ends_in(file, ".JSON") || ends_in(file, ".JSON.GZ")) return read_pytorch_trace(file, plainly);
  const CsvFile csv(file, read_file(as_csv_.contains(file) ? as_csv_.at(file) : file), [](const std::string& name) {
    return is_table_column(name) || is_aiconfigurator_column(name) || is_vidur_column(name);
  });
  if (std::ranges::any_of(csv.columns(), is_table_column)) return read_rows(csv, plainly);
  return std::ranges::any_of(csv.columns(), is_vidur_column) ? read_vidur(csv, plainly)
                                                             : read_aiconfigurator(csv, take);
}

}  // namespace kw::perfdb
