// Sorting a tile, and indexing one by another. These are written in the language itself, over its simpler operations.
#include <utility>

#include "frontend/tracer/arguments.h"

namespace kw {

using lang::as_value;
using lang::axis_of;
using lang::dims_of;
using lang::OnBehalfOf;
using lang::Trace;

namespace {

/// Each position on one axis of `like`, in a tile that broadcasts with it.
Value positions(Trace& trace, const Value& like, int axis, DType dtype) {
  Shape shape(like.shape().size(), 1);
  shape[axis] = like.shape()[axis];
  return trace.record({ir::Opcode::iota}, Here(), dtype, {shape[axis]}).reshape(shape).narrow(axis, like.extent(axis));
}

/// A tile in memory, and the places in it that `indices` name.
struct Indexed {
  TensorRef memory;
  Indices offsets;
};

Indexed index_along(const OnBehalfOf& caller, const Value& tile, const Value& indices, int axis) {
  const Shape shape = tile.shape();
  if (indices.shape().size() != shape.size() || !is_integer(indices.dtype()))
    ir::fail_at(caller.place(), "the indices must be integers with the {} axes of the tile, but are {}", shape.size(),
                ir::to_string({indices.dtype(), indices.shape()}));
  Indices offsets;
  for (int other = 0; other < std::ssize(shape); ++other)
    offsets.emplace_back(other == axis ? indices : positions(caller.trace(), indices, other, i32));
  return {lang::spill("tile", tile, Here()), offsets};
}

/// Packs each value and its position into one integer, so that a sort of integers is a stable sort of values.
/// The value takes the high half. The last bit marks -0, which sorts as +0.
class Keys {
 public:
  Keys(DType dtype, int64_t length, Order order)
      : dtype_(dtype),
        bits_(size_of(dtype) <= 2 && length <= 1 << 15 ? 16 : 32),
        half_(integer_type(bits_)),
        whole_(integer_type(2 * bits_)),
        real_(bits_ == 32    ? f32
              : dtype == f16 ? f16
                             : bf16),
        flip_(order == Order::descending ? -1 : 0) {
    // An unsigned integer that fills its half is in signed order once its top bit is flipped.
    if (is_unsigned_integer(dtype) && bits_of(dtype) == bits_) flip_ ^= least_integer(half_);
  }

  /// Each as an int32.
  struct Halves {
    Value high, low;
  };

  Halves halves(Trace& trace, const Value& tile, int axis) const {
    Value low = positions(trace, tile, axis, i32) << 1;
    Value high = is_float(dtype_) ? tile.to(real_).bitcast(half_).to(i32) : tile.to(i32);
    if (is_float(dtype_)) {
      const Value is_minus_zero = high == least_integer(half_);
      low = low | is_minus_zero.to(i32);
      high = where(tile != tile, greatest_integer(half_) - 1, where(is_minus_zero, 0, mirror_negatives(high)));
    }
    return {high ^ flip_, low};
  }

  Value encode(const Halves& key) const { return (key.high.to(whole_) << bits_) | key.low.to(whole_); }
  Sorted decode(const Value& keys) const {
    return decode({(keys >> bits_).to(i32), keys.to(i32) & (bits_ == 16 ? 0xFFFF : -1)});
  }

  Sorted decode(const Halves& key) const {
    const Value high = key.high ^ flip_, low = key.low;
    if (!is_float(dtype_)) return {high.to(dtype_), low >> 1};
    const Value bits = where((low & 1) == 1, least_integer(half_), mirror_negatives(high));
    return {bits.to(half_).bitcast(real_).to(dtype_), low >> 1};
  }

 private:
  /// The bits of negative floats run backwards.
  Value mirror_negatives(const Value& bits) const { return bits ^ ((bits >> 31) & greatest_integer(half_)); }

  DType dtype_;
  int bits_;
  DType half_;
  DType whole_;
  DType real_;
  int64_t flip_;
};

/// An int64 for each element of 64 bits, in the same order. Both zeros have one, and NaN has the greatest.
Value ordered_bits(const Value& tile) {
  if (is_integer(tile.dtype())) return is_signed_integer(tile.dtype()) ? tile : tile.to(i64) ^ INT64_MIN;
  const Value magnitude = abs(tile).bitcast(i64);
  return where(tile != tile, INT64_MAX, where(tile < 0, -magnitude, magnitude));
}

/// The first of the best, by two plain reductions.
Sorted first_only(Trace& trace, const Value& tile, int axis, Order order) {
  const Value places = positions(trace, tile, axis, i32);
  const Value numbers = is_float(tile.dtype()) ? tile.to(compute_type(tile.dtype())) : tile;
  const bool has_nan = is_float(tile.dtype()), descends = order == Order::descending;
  const Value best = descends ? amax(numbers, axis) : reduce(numbers, axis, has_nan ? Reducer::fmin : Reducer::minimum);
  // NaN is the greatest. So descending it is the best if there is one, and ascending only if there is nothing else.
  Value is_best = numbers == best;
  if (has_nan) is_best = is_best | (descends ? numbers != numbers : best != best);
  const Value index = amin(where(is_best, places, INT32_MAX), axis);
  Value value = best;
  if (has_nan) {  // for the sign of a zero
    const DType bits = integer_type(bits_of(numbers.dtype()));
    value = amax(where(places == index, numbers.bitcast(bits), least_integer(bits)), axis).bitcast(numbers.dtype());
  }
  return {value.to(tile.dtype()).narrow(axis, tile.extent(axis)), index.narrow(axis, tile.extent(axis))};
}

/// Takes the least key, strikes it out, and so on. No high half may be the greatest int32.
Sorted first_few(Trace& trace, const Value& tile, int64_t count, int axis, const Keys& keys) {
  auto [high, low] = keys.halves(trace, tile, axis);
  std::vector<Operand> highs, lows;
  for (int64_t round = 0; round < count; ++round) {
    const Value least = amin(high, axis), place = amin(where(high == least, low, INT32_MAX), axis);
    highs.emplace_back(least);
    lows.emplace_back(place);
    high = where(low == place, INT32_MAX, high);
  }
  const auto joined = [&](const std::vector<Operand>& parts) {
    return concatenate(parts, axis).narrow(axis, tile.extent(axis));
  };
  return keys.decode({joined(highs), joined(lows)});
}

Sorted first_sorted(Trace& trace, const Value& tile, int64_t count, int axis, Order order) {
  constexpr int64_t kFew = 4, kShortLine = 512;
  Shape shape = tile.shape();
  if (count == 1 && shape[axis] > 1) return first_only(trace, tile, axis, order);
  if (bits_of(tile.dtype()) == 64) {
    // Too long for a key, so by the low half, and then stably by the high one.
    const Value by_low = first_sorted(trace, ordered_bits(tile).to(i32) ^ INT32_MIN, shape[axis], axis, order).indices;
    const Value partly = gather(tile, by_low, axis);
    const Value by_high = first_sorted(trace, (ordered_bits(partly) >> 32).to(i32), count, axis, order).indices;
    return {gather(partly, by_high, axis), gather(by_low, by_high, axis)};
  }
  const Keys keys(tile.dtype(), shape[axis], order);
  if (count <= kFew && count < shape[axis] && shape[axis] <= kShortLine &&
      (is_float(tile.dtype()) || bits_of(tile.dtype()) < 32))
    return first_few(trace, tile, count, axis, keys);
  shape[axis] = count;
  const ir::Op sort{
      .code = ir::Opcode::sort, .operands = {trace.read(keys.encode(keys.halves(trace, tile, axis)))}, .axis = axis};
  return keys.decode(trace.record(sort, Here(), {i64, shape}));
}

}  // namespace

Sorted sort(const Operand& tile, int axis, Order order) {
  return top_k(tile, as_value(tile).shape()[axis_of(tile, axis)], axis, order);
}

Sorted top_k(const Operand& tile, int64_t k, int axis, Order order) {
  const OnBehalfOf caller(tile);
  axis = axis_of(tile, axis);
  const int64_t capacity = as_value(tile).shape()[axis];
  if (k < 1 || k > capacity) ir::fail_at(caller.place(), "top_k: k is {}, but must be from 1 to {}", k, capacity);
  return first_sorted(caller.trace(), as_value(tile), k, axis, order);
}

Value gather(const Operand& tile, const Operand& indices, int axis) {
  const OnBehalfOf caller(tile);
  const auto [memory, offsets] = index_along(caller, as_value(tile), as_value(indices), axis_of(tile, axis));
  return memory.gather(offsets, {}, Trace::here(tile));
}

Value scatter(const Operand& tile, const Operand& indices, const Operand& values, int axis, Combine combine) {
  const OnBehalfOf caller(tile);
  const auto [memory, offsets] = index_along(caller, as_value(tile), as_value(indices), axis_of(tile, axis));
  const Value typed = caller.trace().wrap(caller.trace().read(values, memory.dtype()), Trace::here(values));
  memory.scatter(offsets, typed.broadcast(dims_of(as_value(indices))), combine);
  return memory.load(Indices(offsets.size(), 0), dims_of(as_value(tile)), Bounds::exact, Trace::here(tile));
}

}  // namespace kw
