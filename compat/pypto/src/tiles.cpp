#include "tiles.h"

#include "emitter.h"

namespace npu::tile_fwk::detail {

using kw::Value;

namespace {

std::vector<int> axes_in_order(int rank) { return tabulate<int>(rank, std::identity()); }

}  // namespace

kw::Dims dims_of(const Shape& shape, const Values& extents) {
  return tabulate<kw::Dim>(shape.size(), [&](int axis) { return upto(shape[axis], extents[axis]); });
}

Value padded(kw::Builder& k, const Value& tile, int axis) {
  const kw::DType dtype = tile.dtype();
  const int64_t capacity = tile.shape()[axis];
  kw::Dims dims = dims_of(tile);
  dims[axis] = upto(capacity, capacity - tile.extent(axis));
  const int64_t extreme = is_unsigned_integer(dtype) ? greatest_integer(dtype) : least_integer(dtype);
  const Value filler = k.full(dtype, dims, is_float(dtype) ? kw::Operand(NAN) : kw::Operand(extreme));
  dims[axis] = capacity;
  return kw::concatenate({tile, filler}, axis).slice(origin(dims.size()), dims, kw::Bounds::exact);
}

Value padded(kw::Builder& k, const Value& tile) {
  Value result = tile;
  for (int axis = rank_of(tile); axis-- > 0;) result = padded(k, result, axis);
  return result;
}

Value narrowed(const Value& tile, const Values& extents) {
  return extents.empty() ? tile : tile.slice(origin(extents.size()), dims_of(tile.shape(), extents), kw::Bounds::exact);
}

// A reshape pairs axes of capacity 1 in order, so the one that comes or goes is put last.
Value with_axis(const Value& tile, int axis) {
  Shape shape = tile.shape();
  shape.push_back(1);
  std::vector<int> order = axes_in_order(rank_of(tile));
  order.insert(order.begin() + axis, rank_of(tile));
  return tile.reshape(shape).permute(order);
}

Value without_axis(const Value& tile, int axis) {
  Shape shape = tile.shape();
  shape.erase(shape.begin() + axis);
  std::vector<int> order = axes_in_order(rank_of(tile));
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return tile.permute(order).reshape(shape);
}

Value with_axes_swapped(const Value& tile, int a, int b) {
  std::vector<int> order = axes_in_order(rank_of(tile));
  std::swap(order[a], order[b]);
  return tile.permute(order);
}

Values checked_valid_shape(Emitter& e, std::string_view operation, const Nodes& valid, const Shape& shape) {
  return tabulate<Value>(valid.size(), [&](int axis) {
    const Value extent = e.scalar(valid[axis]);
    e.k.require(
        extent >= 0 && extent <= shape[axis],
        fmt::format("{}: the valid extent of axis {} is {{}}, but must be from 0 to {}", operation, axis, shape[axis]),
        {extent});
    return extent;
  });
}

void require_same_valid_shape(kw::Builder& k, std::string_view operation, const Value& a, const Value& b) {
  for (int from_end = std::min(rank_of(a), rank_of(b)); from_end > 0; --from_end) {
    if (a.shape().end()[-from_end] == 1 || b.shape().end()[-from_end] == 1) continue;
    k.require(a.extent(-from_end) == b.extent(-from_end),
              fmt::format("{}: the valid extents of the operands differ on axis {}: {{}} and {{}}", operation,
                          std::max(rank_of(a), rank_of(b)) - from_end),
              {a.extent(-from_end), b.extent(-from_end)});
  }
}

void require_something_to_reduce(kw::Builder& k, std::string_view operation, const Value& tile, int axis) {
  Value is_defined = tile.extent(axis) > 0;
  for (int other = 0; other < rank_of(tile); ++other)
    if (other != axis) is_defined = is_defined || tile.extent(other) == 0;
  k.require(is_defined, fmt::format("{}: axis {} has no valid element to reduce", operation, axis));
}

Value rounds_away_from_zero(const Value& a, const Value& b) { return ((a < 0) != (b < 0) && a % b != 0).to(a.dtype()); }

}  // namespace npu::tile_fwk::detail
