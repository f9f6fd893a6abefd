#include "golden/differences.h"

#include <algorithm>
#include <cmath>

#include "numeric/dtype.h"
#include "numeric/index_range.h"
#include "ops/framework/check.h"
#include "runtime/tensor_access.h"

namespace kw::golden {
namespace {

constexpr std::array<int64_t, 7> kUsualTiles{8, 16, 32, 64, 128, 256, 512};
constexpr int64_t kMostMapRows = 16;
constexpr int64_t kMostMapColumns = 64;

std::vector<Run> runs_of(const std::vector<bool>& bad) {
  std::vector<Run> runs;
  for (int64_t i = 0; i < std::ssize(bad); ++i) {
    if (!bad[i]) continue;
    if (runs.empty() || runs.back().last != i - 1) runs.push_back({i, i});
    runs.back().last = i;
  }
  return runs;
}

Spread spread_of(const std::vector<bool>& bad) {
  Spread spread{std::ssize(bad), runs_of(bad)};
  for (const int64_t tile : kUsualTiles) {
    if (tile >= spread.size) break;
    const int64_t edge = spread.size / tile * tile;
    if (spread.runs[0].first >= edge &&
        (spread.ragged_tile == 0 || edge == spread.size / spread.ragged_tile * spread.ragged_tile))
      spread.ragged_tile = tile;
    const bool repeats = spread.size >= 2 * tile && std::equal(bad.begin() + tile, bad.end(), bad.begin());
    if (repeats && spread.period == 0 && spread.runs.size() > 1) {
      spread.period = tile;
      spread.runs_in_period = runs_of({bad.begin(), bad.begin() + tile});
    }
  }
  return spread;
}

/// Gathers the places of bad elements.
class Places {
 public:
  explicit Places(const Shape& shape)
      : rows_(shape.size() < 2 ? 1 : shape.end()[-2]),
        columns_(shape.empty() ? 1 : shape.back()),
        count_(element_count(shape)) {
    for (const int64_t size : shape) bad_.emplace_back(size);
    // Cells are powers of two, as tiles are.
    while (map_.cell_rows * kMostMapRows < rows_) map_.cell_rows *= 2;
    while (map_.cell_columns * kMostMapColumns < columns_) map_.cell_columns *= 2;
    map_.bad_shares.assign(ceil_div(rows_, map_.cell_rows), std::vector<double>(ceil_div(columns_, map_.cell_columns)));
  }

  void add(const Shape& index, int64_t position) {
    for (size_t axis = 0; axis < index.size(); ++axis) bad_[axis][index[axis]] = true;
    ++map_.bad_shares[position / columns_ % rows_ / map_.cell_rows][position % columns_ / map_.cell_columns];
  }

  void report(Differences& differences) {
    for (const std::vector<bool>& bad : bad_) differences.axes.push_back(spread_of(bad));
    const int64_t batches = count_ / rows_ / columns_;
    for (int64_t row = 0; row < std::ssize(map_.bad_shares); ++row)
      for (int64_t column = 0; column < std::ssize(map_.bad_shares[row]); ++column)
        map_.bad_shares[row][column] /=
            static_cast<double>(batches * std::min(map_.cell_rows, rows_ - row * map_.cell_rows) *
                                std::min(map_.cell_columns, columns_ - column * map_.cell_columns));
    differences.map = map_;
  }

 private:
  int64_t rows_;
  int64_t columns_;
  int64_t count_;
  std::vector<std::vector<bool>> bad_;
  Map map_;
};

/// With no tolerance every share is infinite, so the error itself decides.
bool is_worse(const BadElement& a, const BadElement& b) {
  const auto badness = [](const BadElement& element) {
    return std::pair(element.share, ops::error_between(element.got, element.wanted));
  };
  return badness(a) > badness(b);
}

}  // namespace

Differences find_differences(const Pair& pair, size_t shown) {
  Differences differences;
  differences.elements = pair.got.bits.count();
  if (differences.elements == 0) return differences;
  const io::Elements got(pair.got), wanted(pair.wanted);
  const ops::Expected* expected = pair.expected ? &*pair.expected : nullptr;
  // Bounds are for results that have been rounded to their type, which one that is saved in another may not have been.
  const bool rounds = expected != nullptr && is_float(expected->dtype) && pair.got.type->dtype != expected->dtype;
  const auto result = [&](int64_t i) {
    return rounds ? ops::rounded(static_cast<double>(got[i]), expected->dtype) : got[i];
  };
  Places places(pair.got.shape());
  std::vector<BadElement>& worst = differences.worst;
  for (int64_t i = 0; i < differences.elements; ++i) {
    const long double value = result(i), right = wanted[i];
    const double error = ops::error_between(value, right);
    if (error == 0) continue;
    const long double allowed =
        std::isfinite(right) ? pair.tolerance.absolute + pair.tolerance.relative * std::abs(right) : 0;
    const bool passes = expected != nullptr ? expected->admits(i, static_cast<double>(value))
                                            : std::isfinite(error) && error <= allowed;
    if (!passes || std::isfinite(error)) differences.max_error = std::max(differences.max_error, error);
    if (passes) continue;
    ++differences.mismatches;
    differences.unexpected_nans += std::isnan(value) ? 1 : 0;
    const Shape index = index_at(pair.got.shape(), i);
    places.add(index, i);
    const long double low = expected != nullptr ? expected->low[i] : right - allowed;
    const long double high = expected != nullptr ? expected->high[i] : right + allowed;
    const double tolerance = ops::error_between(value < right ? low : high, right);
    const BadElement element{index,     TensorAccess::offset(pair.got.bits, index),      got[i], right, low, high,
                             tolerance, std::isfinite(error) ? error / tolerance : error};
    if (worst.size() == shown && (shown == 0 || !is_worse(element, worst.back()))) continue;
    worst.insert(std::ranges::upper_bound(worst, element, is_worse), element);
    if (worst.size() > shown) worst.pop_back();
  }
  if (expected != nullptr)
    differences.statistics =
        ops::statistics_of([&](int64_t i) { return static_cast<double>(result(i)); }, pair.got.shape(), *expected);
  if (differences.mismatches > 0) places.report(differences);
  return differences;
}

}  // namespace kw::golden
