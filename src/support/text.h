// Small pieces of text handling.
#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace kw {

inline std::string_view trimmed(std::string_view text, const char* spaces = " \t\r\n") {
  const size_t first = text.find_first_not_of(spaces);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(spaces) + 1 - first);
}

/// In lower case and without ASCII's spaces and punctuation, to compare names as people write them.
inline std::string folded(std::string_view text) {
  std::string letters;
  for (const unsigned char letter : text)
    if (std::isalnum(letter) != 0 || letter > 127) letters += static_cast<char>(std::tolower(letter));
  return letters;
}

inline std::string upper_case(std::string_view text) {
  std::string upper(text);
  std::ranges::transform(upper, upper.begin(), [](unsigned char letter) { return std::toupper(letter); });
  return upper;
}

/// Nothing unless all of the text is the number.
template <typename Number = double>
std::optional<Number> number_in(std::string_view text) {
  Number value{};
  const char* end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

/// FNV-1a, which is the same on every machine.
inline uint64_t stable_hash(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

}  // namespace kw
