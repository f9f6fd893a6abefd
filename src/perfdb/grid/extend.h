// Adds rows that are yet to be measured to a folder of msmodeling's CSV files.
#pragma once

#include <filesystem>

#include "perfdb/grid/config.h"

namespace kw::perfdb {

struct Extension {
  std::filesystem::path file;
  int64_t added = 0;
  bool is_new = false;
  bool has_pattern = true;
};

/// Only the files of `kernels`, if there are any. If any file is bad, none is changed.
std::vector<Extension> extend_folder(const std::filesystem::path& folder, const RowSource& source,
                                     const std::vector<std::string>& kernels, const Limits& limits);

}  // namespace kw::perfdb
