#pragma once

#include <cstdlib>

#include "support/fail.h"

namespace kw {

inline bool is_switched_on(const char* variable) {
  const char* value = std::getenv(variable);
  const std::string_view text = value != nullptr ? value : "";
  if (!text.empty() && text != "0" && text != "1") fail("{} is `{}`, but must be 0 or 1", variable, text);
  return text == "1";
}

}  // namespace kw
