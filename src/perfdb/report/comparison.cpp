#include "perfdb/report/comparison.h"

#include <cmath>

#include "perfdb/rows/meaning.h"

namespace kw::perfdb {
namespace {

using Key = std::pair<std::string_view, std::string>;

/// Columns that the other table lacks and that never change here, and so only label the file.
std::vector<std::string> labels_of(const Survey& survey, const Table& other) {
  std::vector<std::string> labels = survey.table.columns;
  std::erase_if(labels, [&](const std::string& name) {
    return role_of(name) != Role::key || std::ranges::count(other.columns, name) > 0 ||
           std::ranges::any_of(survey.timed,
                               [&](const Timed& row) { return row.keys[name] != survey.timed[0].keys[name]; });
  });
  return labels;
}

/// With the most threads that each was measured with.
std::map<Key, const Timed*> typical_rows(const std::vector<Survey>& surveys, const Dataset& dataset,
                                         const Dataset& other) {
  std::map<Key, std::vector<const Timed*>> repeats;
  for (const Survey& survey : surveys) {
    const auto partner = std::ranges::find_if(surveys, [&](const Survey& each) {
      return each.table.dataset == other && each.table.kernel == survey.table.kernel;
    });
    if (survey.table.dataset != dataset || partner == surveys.end()) continue;
    const std::vector<std::string> labels = labels_of(survey, partner->table);
    for (const Timed& row : survey.timed) {
      Row keys = row.keys;
      for (const std::string& name : labels) keys.set(name, "");
      repeats[{survey.table.kernel, identity_of(survey.table.kernel, keys)}].push_back(&row);
    }
  }
  std::map<Key, const Timed*> typical;
  for (auto& [key, rows] : repeats) {
    const double threads = std::ranges::max(rows, {}, &Timed::threads)->threads;
    std::erase_if(rows, [&](const Timed* row) { return row->threads < threads; });
    std::ranges::sort(rows, {}, &Timed::latency);
    typical.emplace(key, rows[(rows.size() - 1) / 2]);
  }
  return typical;
}

}  // namespace

bool Compared::is_regression() const {
  return ratio() > kRegression &&
         after->latency - before->latency > 2 * std::hypot(before->deviation, after->deviation);
}

std::vector<Compared> compare(const std::vector<Survey>& surveys, const Dataset& before, const Dataset& after) {
  const std::map<Key, const Timed*> earlier = typical_rows(surveys, before, after);
  std::vector<Compared> shared;
  for (const auto& [key, row] : typical_rows(surveys, after, before))
    if (earlier.contains(key)) shared.push_back({std::string(key.first), earlier.at(key), row});
  return shared;
}

}  // namespace kw::perfdb
