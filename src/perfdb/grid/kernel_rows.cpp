#include "perfdb/grid/kernel_rows.h"

#include <algorithm>

namespace kw::perfdb {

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
  return {config.kernel_types(), points};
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
