#include "perfdb/grid/config.h"

#include <algorithm>

#include "default_grid.h"
#include "support/fail.h"

namespace kw::perfdb {

OpMapping::OpMapping(const std::filesystem::path& file) {
  const Yaml::Entries top = Yaml::read(file).entries();
  const Yaml* operators = top.find("operator_mappings");
  if (operators == nullptr) return;
  for (const auto& [name, yaml] : operators->entries()) {
    const Yaml::Entries fields = yaml.entries();
    const auto text = [&](const char* key) {
      const Yaml* value = fields.find(key);
      return value != nullptr && value->is_text() ? value->text() : "";
    };
    const auto flag = [&](const char* key) { return !text(key).empty() && fields.find(key)->flag(); };
    const std::string primary = text("kernel_type");
    if (primary.empty()) continue;
    Entry entry{flag("zero_cost") || flag("composite") || text("category") == "communication",
                text("query_mode") == "elementwise"};
    entries_.try_emplace(primary, entry);
    entry.primary = primary;
    if (const Yaml* alternates = fields.find("alternate_kernel_types"))
      for (const Yaml& alternate : alternates->items()) entries_.try_emplace(alternate.text(), entry);
  }
}

GridConfig::GridConfig(const std::filesystem::path& file, const Models& models)
    : name_(file.empty() ? "the built-in config" : file) {
  const Yaml yaml = file.empty() ? Yaml::parse(std::string(built_in_text()), name_) : Yaml::read(file);
  const Yaml::Entries top = yaml.entries();
  for (const auto& [key, value] : top)
    if (key != "patterns" && key != "assignments")
      value.refuse(fmt::format("a config has `patterns` and `assignments`, but no `{}`", key));
  if (top.find("patterns") == nullptr) yaml.refuse("it has no `patterns`");
  for (const auto& [name, pattern] : top.find("patterns")->entries()) {
    patterns_.emplace(name, read_pattern(pattern, models));
    pattern_names.push_back(name);
  }
  if (top.find("assignments") == nullptr) return;
  for (const auto& [kernel, pattern] : top.find("assignments")->entries()) {
    if (pattern.text() != "skip" && !patterns_.contains(pattern.text()))
      pattern.refuse(
          fmt::format("`{}` is assigned `{}`, which is neither a pattern nor `skip`", kernel, pattern.text()));
    assignments_.emplace(kernel, pattern.text() == "skip" ? "" : pattern.text());
    kernel_types.push_back(kernel);
  }
}

std::string_view GridConfig::built_in_text() { return kDefaultGrid; }

const Points& GridConfig::points(const std::string& pattern) const {
  if (!patterns_.contains(pattern))
    fail("{} has no pattern `{}`; it has {}", name_, pattern, fmt::join(pattern_names, ", "));
  return patterns_.at(pattern);
}

std::string GridConfig::pattern_for(const std::string& kernel, const OpMapping& mapping) const {
  const OpMapping::Entry entry = mapping[kernel];
  if (entry.has_no_rows) return "";
  for (const std::string& name : {kernel, entry.primary})
    if (assignments_.contains(name)) return assignments_.at(name);
  return entry.is_elementwise && patterns_.contains("elementwise_binary") ? "elementwise_binary" : "";
}

RowSource rows_of_config(const GridConfig& config, const std::vector<std::string>& patterns, bool borrows) {
  for (const std::string& pattern : patterns) config.points(pattern);
  const auto points = [=](const std::string& kernel, const OpMapping& mapping) -> std::optional<Points> {
    std::string pattern = config.pattern_for(kernel, mapping);
    if (const ops::Operator* op = operator_for(kernel); borrows && op != nullptr && !mapping[kernel].has_no_rows)
      for (const std::string& other : op->kernel_types)
        if (pattern.empty()) pattern = config.pattern_for(other, mapping);
    if (pattern.empty() || (!patterns.empty() && std::ranges::count(patterns, pattern) == 0)) return std::nullopt;
    return config.points(pattern);
  };
  return {config.kernel_types, points};
}

RowSource rows_of_list(const std::vector<std::pair<std::string, Row>>& rows) {
  RowSource source;
  std::map<std::string, std::vector<Row>> by_kernel;
  for (const auto& [kernel, row] : rows) {
    if (!by_kernel.contains(kernel)) source.kernels.push_back(kernel);
    by_kernel[kernel].push_back(row);
  }
  source.points = [by_kernel = std::move(by_kernel)](const std::string& kernel, const OpMapping& /*mapping*/) {
    return by_kernel.contains(kernel) ? std::optional(Points::of(by_kernel.at(kernel))) : std::nullopt;
  };
  return source;
}

std::vector<Row> new_rows(const std::string& kernel, const Points& points, const Limits& limits, Identities known,
                          const std::function<void(Row&)>& complete) {
  return choose_rows(points, limits, kernel, [&](Row& row) {
    complete(row);
    return known.insert(identity_of(kernel, row)).second;
  });
}

}  // namespace kw::perfdb
