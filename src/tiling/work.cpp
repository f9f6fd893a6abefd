// Checks and sums up what the cores do, whatever the operator.
#include <fmt/format.h>

#include <map>
#include <set>

#include "tiling/job.h"

namespace kw::plan {
namespace {

constexpr size_t kMostPlaces = 8;

std::string place(const Work& work, int64_t row, int64_t row_end, int64_t column, int64_t column_end) {
  return fmt::format("{0} rows {1} to {2}, {0} columns {3} to {4}", work.unit, row, row_end - 1, column,
                     column_end - 1);
}

/// Between two neighbouring edges of shares, every row is covered alike.
void check_band(const Work& work, int64_t row, int64_t row_end, Problems& found) {
  std::vector<Share> crossing;
  for (const Share& share : work.shares)
    if (share.box.row <= row && row < share.box.row + share.box.rows) crossing.push_back(share);
  std::ranges::stable_sort(crossing, {}, [](const Share& share) { return share.box.column; });
  crossing.push_back({-1, {row, 0, work.columns, 0}});
  int64_t covered = 0;
  int64_t last_core = -1;
  for (const auto& [core, box] : crossing) {
    const int64_t start = std::min(box.column, work.columns);
    const int64_t end = std::min(box.column + box.columns, work.columns);
    if (start > covered) found.push_back("gap: no core takes " + place(work, row, row_end, covered, start));
    if (start < std::min(covered, end))
      found.push_back(fmt::format("overlap: cores {} and {} both take {}", last_core, core,
                                  place(work, row, row_end, start, std::min(covered, end))));
    if (end > covered) last_core = core;
    covered = std::max(covered, end);
  }
}

Problems check_coverage(const Work& work) {
  Problems found;
  std::set<int64_t> edges{0, work.rows};
  for (const auto& [core, box] : work.shares) {
    if (box.row + box.rows > work.rows || box.column + box.columns > work.columns)
      found.push_back(fmt::format("overrun: core {} takes {}, but there are only {} x {}", core,
                                  place(work, box.row, box.row + box.rows, box.column, box.column + box.columns),
                                  work.rows, work.columns));
    edges.insert({std::min(box.row, work.rows), std::min(box.row + box.rows, work.rows)});
  }
  for (auto edge = edges.begin(); *edge != work.rows && found.size() <= kMostPlaces; ++edge)
    check_band(work, *edge, *std::next(edge), found);
  if (found.size() <= kMostPlaces) return found;
  found.resize(kMostPlaces);
  found.emplace_back("and more like these");
  return found;
}

int64_t add_saturating(int64_t a, int64_t b) { return a > INT64_MAX - b ? INT64_MAX : a + b; }

}  // namespace

Problems find_problems(const Work& work) {
  Problems found = work.faults;
  for (const BufferUse& use : work.buffers)
    if (use.needed > use.bytes)
      found.push_back(fmt::format("overflow: the {} needs {} bytes, but has {}", use.name, use.needed, use.bytes));
  if (work.shares.empty() && !found.empty()) return found;
  for (std::string& problem : check_coverage(work)) found.push_back(std::move(problem));
  return found;
}

PlanSummary summarise(const Work& work) {
  std::map<int64_t, std::pair<int64_t, int64_t>> by_core;  // work and loads
  for (const auto& [core, box] : work.shares) {
    // Held within the job, so that the products fit.
    const int64_t rows = std::min(box.rows, work.rows), columns = std::min(box.columns, work.columns);
    auto& [units, loads] = by_core[core];
    units = add_saturating(units, rows * columns);
    loads = add_saturating(loads, part_count(rows, work.load_rows) * part_count(columns, work.load_columns));
  }
  PlanSummary summary{std::ssize(by_core), 0, 0, 0, 0};
  for (const auto& [core, totals] : by_core) {
    summary.busiest = std::max(summary.busiest, totals.first);
    summary.most_loads = std::max(summary.most_loads, totals.second);
  }
  const auto ratio = [](int64_t a, int64_t b) { return b > 0 ? static_cast<double>(a) / static_cast<double>(b) : 0; };
  summary.balance = ratio(work.rows * work.columns, summary.busiest) / static_cast<double>(work.cores);
  for (const BufferUse& use : work.buffers)
    summary.buffer_fill = std::max(summary.buffer_fill, ratio(use.needed, use.bytes));
  return summary;
}

void for_each_load(const Work& work, const std::function<void(const Box&)>& visit) {
  for (const auto& [core, box] : work.shares)
    for (int64_t row = 0; row < box.rows; row += work.load_rows)
      for (int64_t column = 0; column < box.columns; column += work.load_columns)
        visit({box.row + row, std::min(work.load_rows, box.rows - row), box.column + column,
               std::min(work.load_columns, box.columns - column)});
}

}  // namespace kw::plan
