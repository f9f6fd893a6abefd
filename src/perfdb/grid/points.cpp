#include "perfdb/grid/points.h"

#include <map>
#include <memory>
#include <unordered_map>

#include "perfdb/rows/slots.h"
#include "support/fail.h"
#include "support/random.h"
#include "support/text.h"

namespace kw::perfdb {

Points Points::of(std::vector<Row> rows) {
  const auto shared = std::make_shared<const std::vector<Row>>(std::move(rows));
  return {"", std::ssize(*shared), [shared](int64_t point) { return (*shared)[point]; }};
}

std::vector<Row> choose_rows(const Points& points, const Limits& limits, std::string_view name,
                             const std::function<bool(Row&)>& admit, const std::function<bool()>& is_enough) {
  constexpr int64_t kMostRows = 2'000'000;
  // In a grid too large to list, a sample gives up after this many points in a row that are no use.
  constexpr int64_t kMostMisses = 200'000;
  const int64_t wanted = limits.rows == 0 ? points.count : std::min(limits.rows, points.count);
  if (wanted > kMostRows)
    fail("{}: `{}` has {} points, but at most {} can be listed; take a sample with --rows", points.place, name,
         points.count, kMostRows);
  Random random(limits.seed ^ stable_hash(name));
  // The start of a shuffle, which keeps only the places that have changed.
  std::unordered_map<int64_t, int64_t> moved;
  const auto draw = [&](int64_t turn) {
    const int64_t place = random.integer(turn, points.count - 1);
    const int64_t first = moved.try_emplace(turn, turn).first->second;
    return std::exchange(moved.try_emplace(place, place).first->second, first);
  };
  std::map<int64_t, Row> chosen;
  for (int64_t turn = 0, misses = 0; turn < points.count && std::ssize(chosen) < wanted; ++turn) {
    if (is_enough && is_enough()) break;
    const int64_t point = wanted == points.count && !is_enough ? turn : draw(turn);
    std::optional<Row> row = points.at(point);
    if (row && admit(*row) && (limits.gib == 0 || Tensors(*row).bytes() <= limits.gib * 0x1p30)) {
      chosen.emplace_hint(chosen.end(), point, std::move(*row));
      misses = 0;
    } else if ((++misses > kMostMisses || turn - std::ssize(chosen) > kMostRows) && points.count > kMostRows) {
      fail(
          "{}: too few of the {} points of `{}` meet its constraints and --max-hbm-gb to find by sampling; narrow its "
          "iterators",
          points.place, points.count, name);
    }
  }
  std::vector<Row> rows;
  rows.reserve(chosen.size());
  for (auto& [point, row] : chosen) rows.push_back(std::move(row));
  return rows;
}

}  // namespace kw::perfdb
