#include "golden/differences.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "numeric/dtype.h"
#include "numeric/index_range.h"
#include "ops/framework/check.h"
#include "runtime/tensor_access.h"
#include "support/ranges.h"

namespace kw::golden {
namespace {

constexpr std::array<int64_t, 7> kCommonTiles{8, 16, 32, 64, 128, 256, 512};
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

BadRanges ranges_of(const std::vector<bool>& bad) {
  BadRanges along{std::ssize(bad), runs_of(bad)};
  for (const int64_t tile : kCommonTiles) {
    if (tile >= along.size) break;
    const int64_t edge = along.size / tile * tile;
    if (along.runs[0].first >= edge &&
        (along.ragged_tile == 0 || edge == along.size / along.ragged_tile * along.ragged_tile))
      along.ragged_tile = tile;
    const bool repeats = along.size >= 2 * tile && std::equal(bad.begin() + tile, bad.end(), bad.begin());
    if (repeats && along.period == 0 && along.runs.size() > 1) {
      along.period = tile;
      along.runs_in_period = runs_of({bad.begin(), bad.begin() + tile});
    }
  }
  return along;
}

/// Cells are powers of two, as tiles are.
int64_t cell_size(int64_t size, int64_t most_cells) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(size, most_cells)));
}

/// Where the elements that `is_bad` marks lie.
void find_places(const Shape& shape, const std::vector<bool>& is_bad, Differences& differences) {
  const int64_t rows = shape.size() < 2 ? 1 : shape.end()[-2], columns = shape.empty() ? 1 : shape.back();
  const int64_t height = cell_size(rows, kMostMapRows), width = cell_size(columns, kMostMapColumns);
  std::vector shares(ceil_div(rows, height), std::vector<double>(ceil_div(columns, width)));
  auto along_axes = mapped(shape, [](int64_t size) { return std::vector<bool>(size); });
  for (int64_t i = 0; i < std::ssize(is_bad); ++i) {
    if (!is_bad[i]) continue;
    for (size_t axis = 0; const int64_t place : index_at(shape, i)) along_axes[axis++][place] = true;
    ++shares[i / columns % rows / height][i % columns / width];
  }
  const int64_t batches = std::ssize(is_bad) / rows / columns;
  for (int64_t row = 0; row < rows; row += height)
    for (int64_t column = 0; column < columns; column += width)
      shares[row / height][column / width] /=
          static_cast<double>(batches * std::min(height, rows - row) * std::min(width, columns - column));
  differences.axes = mapped(along_axes, ranges_of);
  differences.map = {height, width, std::move(shares)};
}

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
  std::vector<bool> is_bad(differences.elements);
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
    is_bad[i] = true;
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
  if (differences.mismatches > 0) find_places(pair.got.shape(), is_bad, differences);
  return differences;
}

}  // namespace kw::golden
