#pragma once

#include <fmt/format.h>

#include <stdexcept>

#include "kernwright/error.h"

namespace kw {

/// Reports the user's mistake.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

/// Reports our own.
[[noreturn]] inline void internal_error(std::string_view what) {
  throw std::logic_error(fmt::format("internal error in Kernwright: {}", what));
}

}  // namespace kw
