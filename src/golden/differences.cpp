#include "golden/differences.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "numeric/dtype.h"
#include "numeric/index_range.h"
#include "ops/check.h"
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

/// A double would round away a small difference between large integers.
double distance_between_int64(const Tensor& a, const Tensor& b, int64_t position) {
  const Shape index = index_at(a.shape(), position);
  const auto element = [&](const Tensor& tensor) {
    const int64_t offset = TensorAccess::offset(tensor, index) * size_of(i64);
    int64_t value = 0;
    std::memcpy(&value, static_cast<const std::byte*>(tensor.data()) + offset, sizeof value);
    return value;
  };
  const auto [low, high] = std::minmax({element(a), element(b)});
  return static_cast<double>(static_cast<uint64_t>(high) - static_cast<uint64_t>(low));
}

/// With no tolerance every share is infinite, so the error itself decides.
bool is_worse(const BadElement& a, const BadElement& b) {
  const auto badness = [](const BadElement& element) {
    return std::pair(element.share, ops::error_between(element.got, element.wanted));
  };
  return badness(a) > badness(b);
}

}  // namespace

Differences find_differences(const Tensor& got, const Tensor& wanted, Tolerance tolerance, size_t shown) {
  Differences differences;
  differences.elements = got.count();
  if (got.count() == 0) return differences;
  const bool are_int64 = got.dtype() == i64 && wanted.dtype() == i64;
  Places places(got.shape());
  std::vector<BadElement>& worst = differences.worst;
  for (int64_t i = 0; i < got.count(); ++i) {
    const double value = got.get(i);
    const double right = wanted.get(i);
    const double error = are_int64 ? distance_between_int64(got, wanted, i) : ops::error_between(value, right);
    const double allowed = std::isfinite(right) ? tolerance.absolute + tolerance.relative * std::abs(right) : 0;
    differences.max_error = std::max(differences.max_error, error);
    if (std::isfinite(error) && error <= allowed) continue;
    ++differences.mismatches;
    differences.unexpected_nans += std::isnan(value) ? 1 : 0;
    const Shape index = index_at(got.shape(), i);
    places.add(index, i);
    const BadElement element{
        index, TensorAccess::offset(got, index), value, right, allowed, std::isfinite(error) ? error / allowed : error};
    worst.insert(std::ranges::upper_bound(worst, element, is_worse), element);
    if (worst.size() > shown) worst.pop_back();
  }
  if (differences.mismatches > 0) places.report(differences);
  return differences;
}

}  // namespace kw::golden
