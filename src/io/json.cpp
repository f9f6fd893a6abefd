#include "io/json.h"

#include <set>

#include "numeric/dtype.h"
#include "numeric/fail.h"
#include "runtime/files.h"

namespace kw::io {

Json parse_json(std::string_view text, const std::string& place) {
  constexpr int kMaxDepth = 16;
  std::vector<std::set<std::string>> keys;  // of each open object
  const auto inspect = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > kMaxDepth) fail("{}: it nests more than {} deep", place, kMaxDepth);
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(value.get<std::string>()).second)
      fail("{}: an object has the key {} twice", place, value.dump());
    return true;
  };
  try {
    return Json::parse(text, inspect);
  } catch (const Json::exception& problem) {
    fail("{}: it is not valid JSON in UTF-8: {}", place, problem.what());
  }
}

Json read_json(const std::filesystem::path& path) {
  constexpr int64_t kMaxBytes = 16 << 20;
  if (size_of_file(path) > kMaxBytes) fail("{}: a JSON file may have at most {} MiB", path.string(), kMaxBytes >> 20);
  return parse_json(read_file(path), path);
}

const Json& Fields::at(const char* key, bool (Json::*is_right)() const noexcept, std::string_view kind) const {
  if (!object_.is_object() || !object_.contains(key) || !(object_[key].*is_right)()) error(key, kind);
  return object_[key];
}

double Fields::magnitude(const char* key) const {
  const double value = at(key, &Json::is_number, "a number from 0 up");
  if (value < 0) error(key, "a number from 0 up");
  return value;
}

Shape Fields::shape(const char* key) const {
  Shape sizes;
  for (const Json& size : at(key, &Json::is_array, "a list of sizes"))
    sizes.push_back(size.is_number_unsigned() ? size.get<int64_t>() : -1);
  if (!checked_byte_count(i64, sizes)) error(key, "a list of sizes from 0 up, of a tensor that could exist");
  return sizes;
}

void Fields::error(std::string_view key, std::string_view kind) const {
  fail("{}: `{}` must be {}", place_, key, kind);
}

}  // namespace kw::io
