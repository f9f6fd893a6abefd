#include "ops/framework/map.h"

#include <algorithm>
#include <cstdlib>

#include "ops/framework/batches.h"
#include "runtime/tensor_access.h"

namespace kw::ops {
namespace {

constexpr std::array kInputNames{"a", "b", "c", "d", "e", "f"};
constexpr size_t kMostInputs = kInputNames.size();
constexpr int64_t kTileElements = 8192;
/// Whole cache lines on both sides of a transposition.
constexpr int64_t kSquareSide = 64;
constexpr int64_t kNzSide = 128;
constexpr Map kIdentity = [](const Values& x) { return x[0]; };

struct Axis {
  int64_t size = 1;
  std::array<int64_t, kMostInputs + 1> strides{};  ///< The output's is the last.
};

/// As few as the strides allow, but at least two, in the order in which the output lies in memory.
std::vector<Axis> merged_axes(const std::vector<Tensor>& inputs, const Tensor& out) {
  std::vector<Axis> axes;
  axes.reserve(rank_of(out) + 2);
  for (int axis = -rank_of(out); axis < 0; ++axis) {
    if (out.shape().end()[axis] == 1) continue;
    Axis& next = axes.emplace_back(Axis{out.shape().end()[axis]});
    next.strides.back() = out.strides().end()[axis];
    for (size_t i = 0; i < inputs.size(); ++i)
      if (-axis <= rank_of(inputs[i]) && inputs[i].shape().end()[axis] != 1)
        next.strides[i] = inputs[i].strides().end()[axis];
  }
  if (out.count() == 0) return {Axis{0}, Axis{0}};
  std::ranges::sort(axes, std::greater(), [](const Axis& axis) { return std::abs(axis.strides.back()); });
  for (auto outer = std::ssize(axes) - 2; outer >= 0; --outer) {
    Axis& inner = axes[outer + 1];
    const auto follows = [&](int64_t far, int64_t near) { return far == near * inner.size; };
    if (!std::ranges::equal(axes[outer].strides, inner.strides, follows)) continue;
    inner.size *= axes[outer].size;
    axes.erase(axes.begin() + outer);
  }
  while (axes.size() < 2) axes.emplace(axes.begin());
  return axes;
}

/// If an input is contiguous along another axis than the output, that axis becomes the rows.
bool arrange_transposition(std::vector<Axis>& axes) {
  for (size_t i = 0; i < kMostInputs; ++i) {
    const auto along = std::ranges::find(axes, 1, [&](const Axis& axis) { return axis.strides[i]; });
    if (along >= axes.end() - 1 || std::abs(axes.back().strides[i]) <= 1) continue;
    std::rotate(along, along + 1, axes.end() - 1);
    return true;
  }
  return false;
}

/// Bit i of `same_along_rows` says that input i has one value for each row. Without inputs, `function` gets a zero.
void map_kernel(Builder& k, const Parameters& p, Map function, int rank, TileSide height_of_tile,
                TileSide width_of_tile, unsigned same_along_rows) {
  const int64_t rows = height_of_tile, columns = width_of_tile;
  const TensorRef& out = p["out"];
  Indices batches;
  for (int axis = 0; axis < rank - 2; ++axis) batches.emplace_back(out.size(axis));
  for_each_batch(k, batches, [&](const Indices& batch) {
    for (auto i : k.parallel(0, out.size(rank - 2), rows)) {
      for (auto j : k.parallel(0, out.size(rank - 1), columns)) {
        const Dim height = rows == 1 ? Dim(1) : upto(rows, out.size(rank - 2) - i);
        const Dim width = upto(columns, out.size(rank - 1) - j);
        Values tiles;
        for (size_t n = 0; n < kMostInputs && p.has(kInputNames[n]); ++n) {
          const bool is_column = (same_along_rows >> n & 1) != 0;
          tiles.push_back(p[kInputNames[n]].load(with(batch, i, is_column ? Operand(0) : j),
                                                 {height, is_column ? Dim(1) : width}, Bounds::exact));
        }
        if (tiles.empty()) tiles.push_back(k.constant(0));
        out.store(with(batch, i, j), function(tiles).to(out.dtype()).broadcast({height, width}));
      }
    }
  });
}

}  // namespace

void map(Invocation& call, Map function, const std::vector<Tensor>& inputs, const Tensor& out) {
  std::vector<Axis> axes = merged_axes(inputs, out);
  const bool transposes = arrange_transposition(axes);
  const int64_t length = axes.back().size;
  const int64_t columns = transposes ? kSquareSide : length <= 128 ? 128 : length <= 1024 ? 1024 : kTileElements;
  const int64_t rows = transposes ? kSquareSide : kTileElements / columns;

  unsigned same_along_rows = 0;
  const auto view = [&](const Tensor& tensor, size_t which) {
    Shape shape(axes.size()), strides(axes.size());
    std::ranges::transform(axes, shape.begin(), &Axis::size);
    std::ranges::transform(axes, strides.begin(), [&](const Axis& axis) { return axis.strides[which]; });
    if (which < kMostInputs && strides.back() == 0 && length > 1) {
      same_along_rows |= 1U << which;
      shape.back() = 1;
    }
    return TensorAccess::restrided(tensor, std::move(shape), std::move(strides));
  };
  std::vector<Passed> arguments;
  arguments.reserve(inputs.size());
  for (size_t n = 0; n < inputs.size(); ++n) arguments.push_back(reads(kInputNames[n], view(inputs[n], n)));
  arguments.push_back(writes("out", view(out, kMostInputs)));
  call.launch(map_kernel, std::move(arguments), function, static_cast<int>(axes.size()), rows, columns,
              same_along_rows);
}

void copy(Invocation& call, const Tensor& from, const Tensor& to) {
  if (from.c0() == 0 && to.c0() == 0) return map(call, kIdentity, {as_bits(from)}, as_bits(to));
  // The axes of an NZ tensor cannot be merged or reordered.
  call.launch(map_kernel, {reads("a", as_bits(from)), writes("out", as_bits(to))}, kIdentity, rank_of(to), kNzSide,
              kNzSide, 0);
}

void clear(Invocation& call, const Tensor& tensor) { map(call, kIdentity, {}, as_bits(tensor)); }

}  // namespace kw::ops
