#include "io/json.h"

#include <cmath>
#include <deque>
#include <set>

#include "io/utf8.h"
#include "numeric/dtype.h"
#include "support/fail.h"
#include "support/files.h"

namespace kw::io {
namespace {

constexpr size_t kMaxDepth = 16;

/// Puts null, which the library reads, for each of Python's other numbers. `nulls` gets what every null stands for.
std::string with_nulls(std::string_view text, std::deque<Json>& nulls) {
  static const std::array<std::pair<std::string_view, Json>, 4> words{
      {{"null", nullptr}, {"NaN", NAN}, {"Infinity", HUGE_VAL}, {"-Infinity", -HUGE_VAL}}};
  std::string plain;
  for (bool is_quoted = false; !text.empty();) {
    const auto word = std::ranges::find_if(words, [&](const auto& each) { return text.starts_with(each.first); });
    const bool is_word = !is_quoted && word != words.end();
    const size_t length = std::min(is_word ? word->first.size() : text[0] == '\\' ? 2 : 1, text.size());
    if (is_word) nulls.push_back(word->second);
    is_quoted = is_quoted != (text[0] == '"');
    plain += is_word ? fmt::format("{:<{}}", "null", length) : std::string(text.substr(0, length));
    text.remove_prefix(length);
  }
  return plain;
}

/// The library's own takes quadratic time, both to call back and to keep keys in their order.
class Builder final : public Json::json_sax_t {
 public:
  Builder(Json& root, const std::string& place) : root_(root), place_(place) {}

  /// What the nulls that are still to come stand for, if any may be a number.
  std::deque<Json> nulls;

  bool null() override {
    if (nulls.empty()) return add(nullptr);
    Json meant = std::move(nulls.front());
    nulls.pop_front();
    return add(std::move(meant));
  }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(value); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return add(Json::object()); }
  bool start_array(size_t /*size*/) override { return add(Json::array()); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    open_.pop_back();
    return true;
  }
  bool key(std::string& name) override {
    if (!open_.back().keys.insert(name).second) fail("{}: an object has the key `{}` twice", place_, name);
    key_ = name;
    return true;
  }
  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& problem) override {
    fail("{}: it is not valid JSON in UTF-8: {}", place_, problem.what());
  }

 private:
  struct Open {
    Json* value;
    std::set<std::string> keys{};
  };

  /// An object or a list stays open for what follows.
  bool add(Json value) {
    Json* parent = open_.empty() ? nullptr : open_.back().value;
    Json& added = parent == nullptr    ? root_
                  : parent->is_array() ? parent->get_ref<Json::array_t&>().emplace_back()
                                       : parent->get_ref<Json::object_t&>().emplace_back(key_, Json()).second;
    added = std::move(value);
    if (added.is_structured()) open_.push_back({&added});
    if (open_.size() > kMaxDepth) fail("{}: it nests too deeply; the most is {} levels", place_, kMaxDepth);
    return true;
  }

  Json& root_;
  const std::string& place_;
  std::vector<Open> open_;
  std::string key_;
};

}  // namespace

Json parse_json(std::string_view text, const std::string& place, Numbers numbers) {
  Json root;
  Builder builder(root, place);
  const std::string plain = numbers == Numbers::of_python ? with_nulls(text, builder.nulls) : std::string(text);
  Json::sax_parse(plain, &builder);
  return root;
}

Json read_json(const std::filesystem::path& path, Numbers numbers) {
  return parse_json(read_file(path, 16, "a JSON file"), path, numbers);
}

std::string dump(const Json& json, int indent) { return json.dump(indent, ' ', false, Json::error_handler_t::replace); }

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

bool is_utf8(const std::string& text) try {
  return std::ranges::all_of(text, [](unsigned char byte) { return byte < 128; }) || !Json(text).dump().empty();
} catch (const Json::type_error&) {
  return false;
}

}  // namespace kw::io
