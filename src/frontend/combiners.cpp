#include "frontend/combiners.h"

namespace kw::ir {
namespace {

/// Operations along one axis, on each of several tiles alike.
class Lines {
 public:
  Lines(Builder& out, const Values& tiles, int axis, const Combiner& combiner)
      : out_(out), kernel_(out.kernel()), location_(out.location()), axis_(axis), combiner_(combiner) {
    for (const Value tile : tiles)
      if (kernel_.type(tile).shape != kernel_.type(tiles[0]).shape)
        fail_at(location_, "tiles that are combined together must have one shape, but one is {} and another {}",
                to_string(kernel_.type(tiles[0])), to_string(kernel_.type(tile)));
    // Clipped slices would hide that their extents differ.
    for (const Value tile : std::span(tiles).subspan(1)) {
      const Values both{extent(tiles[0], axis), extent(tile, axis)};
      out.check(out.map(Opcode::eq, both), "tiles that are combined together have the extents {} and {}", both);
    }
  }

  int64_t capacity(const Values& tiles) const { return kernel_.type(tiles[0]).shape[axis_]; }
  Value extent(const Values& tiles) { return extent(tiles[0], axis_); }

  /// Up to `count` elements from `offset` on.
  Values part(Values tiles, Value offset, int64_t capacity, Value count) {
    for (Value& tile : tiles) {
      Type type = kernel_.type(tile);
      type.shape[axis_] = capacity;
      Op op{.code = Opcode::slice, .operands = {tile}, .bounds = Bounds::clipped};
      for (int axis = 0; axis < type.rank(); ++axis)
        op.operands.push_back(axis == axis_ ? offset : kernel_.constant(0));
      for (int axis = 0; axis < type.rank(); ++axis)
        op.operands.push_back(axis == axis_ ? count : kernel_.constant(type.shape[axis]));
      tile = out_.value(std::move(op), type);
    }
    return tiles;
  }
  Values part(const Values& tiles, Value offset, int64_t capacity) {
    return part(tiles, offset, capacity, kernel_.constant(capacity));
  }

  Values joined(Values front, const Values& back) {
    for (size_t i = 0; i < front.size(); ++i)
      front[i] = out_.value({.code = Opcode::concat, .operands = {front[i], back[i]}, .axis = axis_});
    return front;
  }

  /// Each element that has another `distance` after it, combined with that one.
  Values pairs(const Values& tiles, int64_t distance, bool reverse) {
    const Values far = part(tiles, kernel_.constant(distance), capacity(tiles) - distance);
    const Values near = part(tiles, kernel_.constant(0), capacity(far), extent(far));
    Values results = reverse ? combiner_(far, near) : combiner_(near, far);
    out_.at(location_);
    if (results.size() != tiles.size())
      fail_at(location_, "the combiner must give a value for each of the {} tiles, but gives {}", tiles.size(),
              results.size());
    for (size_t i = 0; i < results.size(); ++i) results[i] = shaped_like(results[i], far[i]);
    return results;
  }

 private:
  Value extent(Value tile, int axis) { return out_.value({.code = Opcode::extent, .operands = {tile}, .axis = axis}); }

  Value shaped_like(Value result, Value like) {
    const Type type = kernel_.type(like);
    if (kernel_.type(result).dtype != type.dtype)
      fail_at(location_, "the combiner takes {}, but gives {}; convert its result", name_of(type.dtype),
              name_of(kernel_.type(result).dtype));
    Op op{Opcode::broadcast, {result}};
    for (int axis = 0; axis < type.rank(); ++axis) op.operands.push_back(extent(like, axis));
    return out_.value(std::move(op), type);
  }

  Builder& out_;
  Kernel& kernel_;
  Location location_;
  int axis_;
  const Combiner& combiner_;
};

}  // namespace

// The second half is folded onto the first, until one element is left.
Values reduce_with(Builder& out, Values tiles, int axis, const Combiner& combiner) {
  Lines lines(out, tiles, axis, combiner);
  while (lines.capacity(tiles) > 1) {
    const int64_t half = (lines.capacity(tiles) + 1) / 2;
    const Values paired = lines.pairs(tiles, half, false);
    const Values unpaired = lines.part(tiles, lines.extent(paired), half);
    tiles = lines.part(lines.joined(paired, unpaired), out.kernel().constant(0), half);
  }
  return tiles;
}

// After each step, an element has the total of twice as many.
Values scan_with(Builder& out, Values tiles, int axis, const Combiner& combiner, bool reverse) {
  Lines lines(out, tiles, axis, combiner);
  for (int64_t distance = 1; distance < lines.capacity(tiles); distance *= 2) {
    const Values paired = lines.pairs(tiles, distance, reverse);
    const Values finished = lines.part(tiles, reverse ? lines.extent(paired) : out.kernel().constant(0), distance);
    tiles = reverse ? lines.joined(paired, finished) : lines.joined(finished, paired);
  }
  return tiles;
}

}  // namespace kw::ir
