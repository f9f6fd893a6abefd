#pragma once

#include <fmt/format.h>
#include <unistd.h>

namespace kw::cli {

/// Says on a terminal what is under way, in a line that the next one replaces.
inline void progress(std::string_view text) {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\033[K{}\r", text);
}

}  // namespace kw::cli
