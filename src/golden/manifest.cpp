#include "golden/manifest.h"

#include <set>

#include "io/json.h"
#include "numeric/fail.h"
#include "numeric/fractal_nz.h"

namespace kw::golden {
namespace {

using io::Fields;
using io::Json;

constexpr const char* kFormat = "kernwright golden";
constexpr int kVersion = 1;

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
                  {"seed", manifest.seed},
                  {"settings", manifest.settings},
                  {"inputs", to_json(manifest.inputs, false)},
                  {"outputs", to_json(manifest.outputs, true)}};
  return json.dump(2) + "\n";
}

Manifest read_manifest(const std::filesystem::path& path) {
  const Json json = io::read_json(path);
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
  for (const auto& [name, value] : settings.items()) {
    if (!value.is_string()) Fields(settings, path.string() + ": settings").error(name, "a string");
    manifest.settings[name] = value.get<std::string>();
  }
  return manifest;
}

}  // namespace kw::golden
