#include "perfdb/model/config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "ops/framework/settings.h"
#include "support/fail.h"
#include "support/ranges.h"

namespace kw::perfdb {

ModelConfig::ModelConfig(io::Json json, std::string place) : json_(std::move(json)), place_(std::move(place)) {
  if (!json_.is_object()) fail("{}: it must hold one JSON object", place_);
}

ModelConfig ModelConfig::read(const std::string& path) { return {io::read_json(path, io::Numbers::of_python), path}; }

const char* ModelConfig::name_of_given(const KeyNames& keys) const {
  const auto found =
      std::ranges::find_if(keys, [&](const char* key) { return contains(key) && !json_[key].is_null(); });
  return found == keys.end() ? keys.front() : *found;
}

const io::Json& ModelConfig::value(const KeyNames& keys) {
  static const io::Json none;
  read_.insert(keys.begin(), keys.end());
  const char* given = name_of_given(keys);
  if (!contains(given)) return none;
  for (const char* key : keys)
    if (contains(key) && !json_[key].is_null() && json_[key] != json_[given] && key != given)
      fail("{}: `{}` and `{}` mean the same, but differ", place_, given, key);
  return json_[given];
}

int64_t ModelConfig::integer(const char* key, const io::Json& given, int least) const {
  constexpr int64_t kLargestSize = 1 << 24;
  const double number = given.is_number() ? given.get<double>() : -1;
  if (!(number >= least && number <= kLargestSize && number == std::floor(number)))
    fail("{}: `{}` must be an integer from {} to {}, not {:.40}", place_, key, least, kLargestSize,
         given.is_number() ? fmt::to_string(number) : io::dump(given));
  return static_cast<int64_t>(number);
}

int64_t ModelConfig::size(const KeyNames& keys, int64_t otherwise) {
  const io::Json& given = value(keys);
  if (given.is_null() && otherwise == 0) fail("{}: it has no `{}`", place_, keys.front());
  return given.is_null() ? otherwise : integer(name_of_given(keys), given, 1);
}

int64_t ModelConfig::count(const KeyNames& keys, int64_t otherwise) {
  const io::Json& given = value(keys);
  if (!given.is_null()) return integer(name_of_given(keys), given, 0);
  return std::ranges::any_of(keys, [&](const char* key) { return contains(key); }) ? 0 : otherwise;
}

bool ModelConfig::flag(const char* key, bool otherwise) {
  const io::Json& given = value(key);
  if (!given.is_null() && !given.is_boolean()) fail("{}: `{}` must be true or false", place_, key);
  return contains(key) ? given == true : otherwise;
}

std::string ModelConfig::text(const KeyNames& keys) {
  const io::Json& given = value(keys);
  if (!given.is_null() && !given.is_string()) fail("{}: `{}` must be a string", place_, name_of_given(keys));
  return given.is_null() ? "" : given.get<std::string>();
}

std::vector<std::string> ModelConfig::texts(const KeyNames& keys) {
  const io::Json& given = value(keys);
  if (given.is_null()) return {};
  if (!given.is_array() || !std::ranges::all_of(given, [](const io::Json& each) { return each.is_string(); }))
    fail("{}: `{}` must be a list of strings", place_, name_of_given(keys));
  return given.get<std::vector<std::string>>();
}

Shape ModelConfig::counts(const char* key) {
  const io::Json& given = value(key);
  if (!given.is_null() && !given.is_array()) fail("{}: `{}` must be a list of integers", place_, key);
  return mapped(given, [&](const io::Json& each) { return integer(key, each, 0); });
}

std::optional<ModelConfig> ModelConfig::part(const char* key) {
  const io::Json& given = value(key);
  if (given.is_null()) return std::nullopt;
  return ModelConfig(given, fmt::format("{}: `{}`", place_, key));
}

void ModelConfig::expect(const char* key, const std::vector<io::Json>& values) {
  const io::Json& given = value(key);
  if (given.is_null() || std::ranges::count(values, given) > 0) return;
  const auto spelt = mapped(values, [](const io::Json& each) { return io::dump(each); });
  refuse(key, values.empty() ? "it may only be null" : fmt::format("here it may be {}", fmt::join(spelt, " or ")));
}

void ModelConfig::ignore(std::string_view keys) {
  for (const std::string_view key : ops::split(keys, " ")) read_.emplace(key);
}

void ModelConfig::ignore_copies_of(const ModelConfig& other) {
  for (const std::string& key : other.read_)
    if (json_.contains(key) && other.json_.contains(key) && other.json_[key] == json_[key]) read_.insert(key);
}

void ModelConfig::ignore_if_off(std::string_view keys) {
  for (const std::string_view key : ops::split(keys, " "))
    if (const auto found = json_.find(key); found != json_.end() && (found->empty() || *found == false || *found == 0))
      read_.emplace(key);
}

void ModelConfig::refuse_the_rest(std::string_view subject) const {
  constexpr size_t kMostNamed = 20;
  std::vector<std::string> unread;
  for (const auto& [key, given] : json_.items())
    if (!read_.contains(key) && unread.size() < kMostNamed) unread.push_back(fmt::format("`{:.80}`", key));
  if (!unread.empty())
    fail(
        "{}: {} {} not modelled for {}, and may change the answer. If you know that a key does not, delete it from a "
        "copy of the file",
        place_, fmt::join(unread, ", "), unread.size() == 1 ? "is" : "are", subject);
}

void ModelConfig::refuse(const char* key, std::string_view why) const {
  fail("{}: `{}` is {:.80}, which is not modelled; {}", place_, key, contains(key) ? io::dump(json_[key]) : "left out",
       why);
}

}  // namespace kw::perfdb
