#include "perfdb/report/comparison.h"

#include <cmath>

namespace kw::perfdb {
namespace {

using Key = std::pair<std::string_view, std::string_view>;

/// With the most threads that each was measured with.
std::map<Key, const Timed*> typical_rows(const std::vector<Survey>& surveys, const Dataset& dataset) {
  std::map<Key, std::vector<const Timed*>> repeats;
  for (const Survey& survey : surveys)
    for (size_t i = 0; survey.table.dataset == dataset && i < survey.timed.size(); ++i)
      repeats[{survey.table.kernel, survey.timed[i].identity}].push_back(&survey.timed[i]);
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
  const std::map<Key, const Timed*> earlier = typical_rows(surveys, before);
  std::vector<Compared> shared;
  for (const auto& [key, row] : typical_rows(surveys, after))
    if (earlier.contains(key)) shared.push_back({std::string(key.first), earlier.at(key), row});
  return shared;
}

}  // namespace kw::perfdb
