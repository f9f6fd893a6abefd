// Finds the files of measurements under some paths, and reads each by its format.
#pragma once

#include "io/process.h"
#include "perfdb/import/readers.h"

namespace kw::perfdb {

class MeasurementFiles {
 public:
  explicit MeasurementFiles(const std::vector<std::string>& paths);

  const std::vector<std::filesystem::path>& files() const { return files_; }
  /// Temporary files, and the Ascend profiler's that list no launches.
  const std::vector<std::string>& passed_over() const { return passed_over_; }
  FileSummary read(const std::filesystem::path& file, const VersionedSink& take) const;

 private:
  void convert_parquet();

  std::vector<std::filesystem::path> files_;
  std::vector<std::string> passed_over_;
  std::optional<io::TemporaryFolder> folder_;
  std::map<std::filesystem::path, std::filesystem::path> as_csv_;
};

}  // namespace kw::perfdb
