#include "golden/manifest.h"

#include <nlohmann/json.hpp>
#include <set>

#include "numeric/fail.h"
#include "numeric/fractal_nz.h"
#include "runtime/files.h"

namespace kw::golden {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kFormat = "kernwright golden";
constexpr int kVersion = 1;
constexpr int64_t kMaxBytes = 16 << 20;
constexpr int kMaxDepth = 16;

Json to_json(const std::vector<Entry>& entries, bool are_outputs) {
  Json list = Json::array();
  for (const Entry& entry : entries) {
    list.push_back({{"name", entry.name},
                    {"file", entry.file},
                    {"dtype", name_of(entry.dtype)},
                    {"shape", entry.shape},
                    {"layout", entry.c0 > 0 ? "NZ" : "ND"},
                    {"stored_shape", entry.stored_shape()}});
    if (are_outputs) list.back().update({{"atol", entry.tolerance.absolute}, {"rtol", entry.tolerance.relative}});
  }
  return list;
}

/// An object of the manifest, with its place for messages.
class Fields {
 public:
  Fields(const Json& object, std::string place) : object_(object), place_(std::move(place)) {}

  const Json& at(const char* key, bool (Json::*is_right)() const noexcept, std::string_view kind) const {
    if (!object_.is_object() || !object_.contains(key) || !(object_[key].*is_right)()) error(key, kind);
    return object_[key];
  }
  std::string text(const char* key) const { return at(key, &Json::is_string, "a string"); }
  uint64_t count(const char* key) const { return at(key, &Json::is_number_unsigned, "an integer from 0 up"); }

  double tolerance(const char* key) const {
    const double value = at(key, &Json::is_number, "a number from 0 up");
    if (value < 0) error(key, "a number from 0 up");
    return value;
  }

  Shape shape(const char* key) const {
    Shape sizes;
    for (const Json& size : at(key, &Json::is_array, "a list of sizes"))
      sizes.push_back(size.is_number_unsigned() ? size.get<int64_t>() : -1);
    if (!checked_byte_count(i64, sizes)) error(key, "a list of sizes from 0 up, of a tensor that could exist");
    return sizes;
  }

  [[noreturn]] void error(std::string_view key, std::string_view kind) const {
    fail("{}: `{}` must be {}", place_, key, kind);
  }

 private:
  const Json& object_;
  std::string place_;
};

Entry entry_of(const Fields& fields, bool is_output) {
  const std::optional<DType> dtype = dtype_named(fields.text("dtype"));
  if (!dtype) fields.error("dtype", "a type such as float16");
  Entry entry{fields.text("name"), fields.text("file"), *dtype, fields.shape("shape")};
  if (entry.file.find_first_of(std::string_view("/\0", 2)) != std::string::npos || entry.file.starts_with('.') ||
      entry.file.empty())
    fields.error("file", "the name of a file beside the manifest");
  const std::string layout = fields.text("layout");
  const Shape stored = fields.shape("stored_shape");
  if (layout != "ND" && layout != "NZ") fields.error("layout", "ND or NZ");
  if (layout == "NZ") {
    if (stored.size() < 4 || entry.shape.size() < 2 || !nz::is_valid_c0(stored.back()))
      fields.error("stored_shape", "[..., N1, M1, 16, C0] of a matrix, where C0 is a power of two");
    entry.c0 = stored.back();
  }
  if (stored != entry.stored_shape())
    fields.error("stored_shape", to_string(entry.stored_shape()) + ", to agree with `shape`");
  if (is_output) entry.tolerance = {fields.tolerance("atol"), fields.tolerance("rtol")};
  return entry;
}

std::vector<Entry> entries_of(const Fields& top, const std::string& path, const char* key, bool are_outputs) {
  std::vector<Entry> entries;
  std::set<std::string> names;
  for (const Json& item : top.at(key, &Json::is_array, "a list")) {
    const Fields fields(item, fmt::format("{}: {}[{}]", path, key, entries.size()));
    if (!names.insert(entries.emplace_back(entry_of(fields, are_outputs)).name).second)
      fields.error("name", "unlike the others");
  }
  return entries;
}

Json parse(const std::string& path) {
  if (size_of_file(path) > kMaxBytes) fail("{}: a manifest has at most {} MiB", path, kMaxBytes >> 20);
  std::vector<std::set<std::string>> keys;  // of each open object
  const auto inspect = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > kMaxDepth) fail("{}: it nests more than {} deep", path, kMaxDepth);
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(value.get<std::string>()).second)
      fail("{}: an object has the key {} twice", path, value.dump());
    return true;
  };
  try {
    return Json::parse(read_file(path), inspect);
  } catch (const Json::exception& problem) {
    fail("{}: it is not valid JSON in UTF-8: {}", path, problem.what());
  }
}

}  // namespace

Shape Entry::stored_shape() const { return c0 > 0 ? nz::storage_shape(shape, c0) : shape; }

std::string to_text(const Manifest& manifest) {
  const Json json{{"format", kFormat},
                  {"version", kVersion},
                  {"op", manifest.op},
                  {"case", manifest.case_name},
                  {"seed", manifest.seed},
                  {"settings", manifest.settings},
                  {"inputs", to_json(manifest.inputs, false)},
                  {"outputs", to_json(manifest.outputs, true)}};
  return json.dump(2) + "\n";
}

Manifest read_manifest(const std::filesystem::path& path) {
  const Json json = parse(path);
  const Fields top(json, path);
  if (top.text("format") != kFormat) top.error("format", fmt::format("\"{}\"", kFormat));
  if (top.count("version") != kVersion)
    top.error("version", fmt::format("{}; a later one needs a newer Kernwright", kVersion));
  Manifest manifest{top.text("op"),
                    top.text("case"),
                    top.count("seed"),
                    {},
                    entries_of(top, path, "inputs", false),
                    entries_of(top, path, "outputs", true)};
  if (manifest.outputs.empty()) top.error("outputs", "a list of at least one tensor");
  const Json& settings = top.at("settings", &Json::is_object, "an object");
  for (const auto& [name, value] : settings.items())
    manifest.settings[name] = Fields(settings, path.string() + ": settings").text(name.c_str());
  return manifest;
}

}  // namespace kw::golden
