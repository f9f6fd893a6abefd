// JSON that users write or edit, with errors that name the file and the key.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

#include "kernwright/dtype.h"

namespace kw::io {

using Json = nlohmann::ordered_json;

/// Python writes NaN, Infinity and -Infinity too.
enum class Numbers : uint8_t { finite, of_python };

/// Both refuse a repeated key, and nesting more than 16 deep. `place` names the text in errors.
Json parse_json(std::string_view text, const std::string& place, Numbers numbers = Numbers::finite);
/// A file has at most 16 MiB.
Json read_json(const std::filesystem::path& path, Numbers numbers = Numbers::finite);

/// On one line unless `indent` is given. Bytes that are not UTF-8, as in a file's name, become U+FFFD.
/// Unlike Json::dump, it is compiled only once.
std::string dump(const Json& json, int indent = -1);

/// An object, with its place for messages.
class Fields {
 public:
  Fields(const Json& object, std::string place) : object_(object), place_(std::move(place)) {}

  const Json& at(const char* key, bool (Json::*is_right)() const noexcept, std::string_view kind) const;
  std::string text(const char* key) const { return at(key, &Json::is_string, "a string"); }
  uint64_t count(const char* key) const { return at(key, &Json::is_number_unsigned, "an integer from 0 up"); }
  double magnitude(const char* key) const;
  Shape shape(const char* key) const;

  [[noreturn]] void error(std::string_view key, std::string_view kind) const;

 private:
  const Json& object_;
  std::string place_;
};

}  // namespace kw::io
