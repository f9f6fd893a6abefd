#include "perfdb/rows/launch_groups.h"

#include <cmath>

#include "perfdb/rows/slots.h"
#include "support/fail.h"
#include "support/statistics.h"
#include "support/text.h"

namespace kw::perfdb {

void LaunchGroups::add(const std::string& kernel, const Row& row, double microseconds, const Row& launch) {
  constexpr size_t kLongestKernelType = 200;
  if (kernel.size() > kLongestKernelType) fail("a kernel type may have at most {} bytes", kLongestKernelType);
  by_shapes_.insert(kernel + "|" + spell_row(row));
  std::string key;
  for (const auto& [name, cell] : row.cells)
    if (role_of(name) != Role::provenance) key += cell + "|";
  Group& group = groups_.try_emplace({kernel, key}, Group{row, {}, {}}).first->second;
  group.durations.push_back(microseconds);
  for (size_t place = 0; place < launch.cells.size(); ++place) {
    const auto& [name, cell] = launch.cells[place];
    const std::optional<double> value = role_of(name) == Role::counter ? number_in(cell) : std::nullopt;
    if (!value || !std::isfinite(*value) || folded(name).ends_with("starttimeus") ||
        folded(name).ends_with("waittimeus"))
      continue;
    counter_names_.try_emplace(place, name);
    group.counters[place].first += *value;
    ++group.counters[place].second;
  }
}

void LaunchGroups::finish(FileSummary& summary, const RowSink& take) {
  summary.groups_by_shapes = std::ssize(by_shapes_);
  for (auto& [key, group] : groups_) {
    const Sample sample(std::move(group.durations));
    summary.launches_with_shapes += std::ssize(sample);
    Row& row = group.row;
    const auto set = [&](std::string_view name, double value) { row.set(name, fmt::format("{:.6f}", value)); };
    set(column::kProfileMean, sample.mean());
    set(column::kProfileMedian, sample.median());
    set(column::kProfileDeviation, sample.deviation());
    for (const auto& [place, total] : group.counters)
      set("Profiling Average " + counter_names_.at(place), total.first / total.second);
    row.set(column::kSamples, std::to_string(sample.size()));
    set(column::kLeast, sample.quantile(0));
    take(key.first, row);
  }
}

}  // namespace kw::perfdb
