// Text that goes into HTML or SVG.
#pragma once

#include <string>
#include <string_view>

namespace kw {

/// Any text, to stand as text or in quotes. XML has no way to write most control characters, so they become spaces.
inline std::string escaped(std::string_view text) {
  std::string markup;
  for (const char letter : text) {
    if (std::string_view("<>&\"'").find(letter) != std::string_view::npos)
      markup += "&#" + std::to_string(int{letter}) + ";";
    else
      markup += static_cast<unsigned char>(letter) < ' ' && letter != '\n' ? ' ' : letter;
  }
  return markup;
}

}  // namespace kw
