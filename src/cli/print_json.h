#pragma once

#include <fmt/format.h>

#include "io/json.h"

namespace kw::cli {

/// Names of files and devices need not be UTF-8.
inline void print_json(const io::Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, io::Json::error_handler_t::replace));
}

}  // namespace kw::cli
