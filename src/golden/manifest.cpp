#include "golden/manifest.h"

#include <set>

#include "io/json.h"
#include "numeric/fractal_nz.h"
#include "support/fail.h"

namespace kw::golden {
namespace {

using io::Fields;
using io::Json;

constexpr const char* kFormat = "kernwright golden";
constexpr int kVersion = 2;

Json to_json(const std::vector<Entry>& entries, bool are_outputs) {
  Json list = Json::array();
  for (const Entry& entry : entries) {
    list.push_back({{"name", entry.name},
                    {"file", entry.file},
                    {"dtype", name_of(entry.dtype)},
                    {"shape", entry.shape},
                    {"layout", entry.c0 > 0 ? "NZ" : "ND"},
                    {"stored_shape", entry.stored_shape()}});
    if (!are_outputs) continue;
    list.back().update({{"atol", entry.tolerance.absolute}, {"rtol", entry.tolerance.relative}});
    if (entry.bounds && !entry.bounds->empty()) list.back()["bounds"] = *entry.bounds;
  }
  return list;
}

std::string file_beside(const Fields& fields, const char* key) {
  std::string file = fields.text(key);
  if (file.find_first_of(std::string_view("/\0", 2)) != std::string::npos || file.starts_with('.') || file.empty())
    fields.error(key, "the name of a file beside the manifest");
  return file;
}

Entry entry_of(const Fields& fields, bool is_output) {
  const std::optional<DType> dtype = dtype_named(fields.text("dtype"));
  if (!dtype) fields.error("dtype", "a type such as float16");
  Entry entry{fields.text("name"), file_beside(fields, "file"), *dtype, fields.shape("shape")};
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
  if (is_output) entry.tolerance = {fields.magnitude("atol"), fields.magnitude("rtol")};
  return entry;
}

std::vector<Entry> entries_of(const Fields& top, const std::string& path, const char* key, bool are_outputs) {
  std::vector<Entry> entries;
  std::set<std::string> names;
  for (const Json& item : top.at(key, &Json::is_array, "a list")) {
    const Fields fields(item, fmt::format("{}: {}[{}]", path, key, entries.size()));
    if (!names.insert(entries.emplace_back(entry_of(fields, are_outputs)).name).second)
      fields.error("name", "unlike the others");
    if (are_outputs && top.count("version") > 1)
      entries.back().bounds = item.contains("bounds") ? file_beside(fields, "bounds") : "";
  }
  return entries;
}

}  // namespace

Shape Entry::stored_shape() const { return c0 > 0 ? nz::storage_shape(shape, c0) : shape; }

std::string to_text(const Manifest& manifest) {
  const Json json{{"format", kFormat},
                  {"version", kVersion},
                  {"op", manifest.op},
                  {"case", manifest.case_name},
                  {"seed", manifest.seed ? Json(*manifest.seed) : Json()},
                  {"settings", manifest.settings},
                  {"inputs", to_json(manifest.inputs, false)},
                  {"outputs", to_json(manifest.outputs, true)}};
  return io::dump(json, 2) + "\n";
}

Manifest read_manifest(const std::filesystem::path& path) {
  const Json json = io::read_json(path);
  const Fields top(json, path);
  if (top.text("format") != kFormat) top.error("format", fmt::format("\"{}\"", kFormat));
  if (top.count("version") < 1 || top.count("version") > kVersion)
    top.error("version", fmt::format("from 1 to {}; a later one needs a newer Kernwright", kVersion));
  Manifest manifest{top.text("op"),
                    top.text("case"),
                    json.contains("seed") && json["seed"].is_null() ? std::nullopt : std::optional(top.count("seed")),
                    {},
                    entries_of(top, path, "inputs", false),
                    entries_of(top, path, "outputs", true)};
  if (manifest.outputs.empty()) top.error("outputs", "a list of at least one tensor");
  const Json& settings = top.at("settings", &Json::is_object, "an object");
  for (const auto& [name, value] : settings.items()) {
    if (!value.is_string()) Fields(settings, path.string() + ": settings").error(name, "a string");
    manifest.settings[name] = value.get<std::string>();
  }
  return manifest;
}

}  // namespace kw::golden
