#include "perfdb/grid/config.h"

#include "default_grid.h"
#include "perfdb/grid/pattern.h"
#include "support/fail.h"

namespace kw::perfdb {
namespace {

template <typename Pairs>
auto* find_in(const Pairs& pairs, const std::string& name) {
  const auto found = std::ranges::find(pairs, name, &Pairs::value_type::first);
  return found == pairs.end() ? nullptr : &found->second;
}

template <typename Pairs>
std::vector<std::string> names_in(const Pairs& pairs) {
  std::vector<std::string> names;
  names.reserve(pairs.size());
  for (const auto& pair : pairs) names.push_back(pair.first);
  return names;
}

}  // namespace

OpMapping::OpMapping(const std::filesystem::path& file) {
  const auto top = Yaml::read(file).entries();
  const Yaml* operators = find_in(top, "operator_mappings");
  if (operators == nullptr) return;
  for (const auto& [name, yaml] : operators->entries()) {
    const auto fields = yaml.entries();
    const auto text = [&](const char* key) {
      const Yaml* value = find_in(fields, key);
      return value != nullptr && value->is_text() ? value->text() : "";
    };
    const auto flag = [&](const char* key) { return !text(key).empty() && find_in(fields, key)->flag(); };
    const std::string primary = text("kernel_type");
    if (primary.empty()) continue;
    Entry entry{flag("zero_cost") || flag("composite") || text("category") == "communication",
                text("query_mode") == "elementwise"};
    entries_.try_emplace(primary, entry);
    entry.primary = primary;
    if (const Yaml* alternates = find_in(fields, "alternate_kernel_types"))
      for (const Yaml& alternate : alternates->items()) entries_.try_emplace(alternate.text(), entry);
  }
}

GridConfig::GridConfig(const std::filesystem::path& file, const Models& models)
    : name_(file.empty() ? "the built-in config" : file) {
  const Yaml yaml = file.empty() ? Yaml::parse(std::string(built_in_text()), name_) : Yaml::read(file);
  const auto top = yaml.entries();
  for (const auto& [key, value] : top)
    if (key != "patterns" && key != "assignments")
      value.refuse(fmt::format("a config has `patterns` and `assignments`, but no `{}`", key));
  if (find_in(top, "patterns") == nullptr) yaml.refuse("it has no `patterns`");
  for (const auto& [name, pattern] : find_in(top, "patterns")->entries())
    patterns_.emplace_back(name, read_pattern(pattern, models));
  if (find_in(top, "assignments") == nullptr) return;
  for (const auto& [kernel, pattern] : find_in(top, "assignments")->entries()) {
    if (pattern.text() != "skip" && find_in(patterns_, pattern.text()) == nullptr)
      pattern.refuse(
          fmt::format("`{}` is assigned `{}`, which is neither a pattern nor `skip`", kernel, pattern.text()));
    assignments_.emplace_back(kernel, pattern.text());
  }
}

std::string_view GridConfig::built_in_text() { return kDefaultGrid; }
std::vector<std::string> GridConfig::pattern_names() const { return names_in(patterns_); }
std::vector<std::string> GridConfig::kernel_types() const { return names_in(assignments_); }

const Points& GridConfig::points(const std::string& pattern) const {
  const Points* found = find_in(patterns_, pattern);
  if (found == nullptr) fail("{} has no pattern `{}`; it has {}", name_, pattern, fmt::join(pattern_names(), ", "));
  return *found;
}

std::string GridConfig::pattern_for(const std::string& kernel, const OpMapping& mapping) const {
  const OpMapping::Entry entry = mapping[kernel];
  if (entry.has_no_rows) return "";
  for (const std::string& name : {kernel, entry.primary})
    if (const std::string* pattern = find_in(assignments_, name)) return *pattern == "skip" ? "" : *pattern;
  return entry.is_elementwise && find_in(patterns_, "elementwise_binary") != nullptr ? "elementwise_binary" : "";
}

}  // namespace kw::perfdb
