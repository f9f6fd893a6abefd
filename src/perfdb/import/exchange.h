// Moves rows between the database and msmodeling's folders, the profiler's files, or another database.
#pragma once

#include <set>

#include "perfdb/rows/table_files.h"
#include "perfdb/store/store.h"

namespace kw::perfdb {

struct Moved {
  int64_t files = 0;
  std::set<std::string> kernels{};
  int64_t rows = 0;
  int64_t added = 0;
  FileSummary profiles{};                  ///< Of them all together.
  std::vector<std::string> passed_over{};  ///< Temporary files, and the profiler's that list no launches.
};

/// Without a version, each file takes its folder's. A file that names its own cannot be given another.
Moved import_files(const std::vector<std::string>& paths, Store& store, const std::string& device,
                   const std::optional<std::string>& version);
/// One version goes into the folder itself, and several into msmodeling's layout under it.
Moved export_folder(const Store& store, const std::filesystem::path& folder, const std::string& device,
                    const std::optional<std::string>& version);
Moved merge(const std::vector<Store>& others, Store& into);

}  // namespace kw::perfdb
