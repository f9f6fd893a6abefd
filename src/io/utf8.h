#pragma once

#include <string>

namespace kw::io {

/// Whether JSON can hold it.
bool is_utf8(const std::string& text);

}  // namespace kw::io
