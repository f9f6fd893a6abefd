#pragma once

#include "perfdb/store/store.h"

namespace kw::perfdb {

/// One page that loads nothing and runs no script. `compared` is two labels of datasets, or empty for the latest two
/// that share rows.
std::string report_html(const Store& store, const std::vector<std::string>& compared, const std::string& chip);

}  // namespace kw::perfdb
