// What a database holds, what it lacks, and what in it is doubtful.
#pragma once

#include "perfdb/store/store.h"

namespace kw::perfdb {

/// The start of a page, with its style and its heading.
std::string page_head(const char* title);

/// One page that loads nothing and runs no script. `compared` is two labels of datasets, or empty for the latest two
/// that share rows.
std::string report_html(const Store& store, const std::vector<std::string>& compared, const std::string& chip);

struct Finding {
  std::string_view kind;  ///< "gap", "noisy" or "outlier".
  std::string shapes;
  std::string detail;
};

std::vector<Finding> audit(const Store& store, const Table& table);

}  // namespace kw::perfdb
