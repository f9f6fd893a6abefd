// What is missing from a database, and what in it is doubtful.
#pragma once

#include "perfdb/store/store.h"

namespace kw::perfdb {

struct Finding {
  std::string_view kind;  ///< "gap", "noisy" or "outlier".
  std::string shapes;
  std::string detail;
};

std::vector<Finding> audit(const Store& store, const Table& table);

}  // namespace kw::perfdb
