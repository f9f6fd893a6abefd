// Accesses as Triton's kernels write them: tiles of offsets and masks. Most can be raised, and the rest nearly so.
#include "fuzz/generator.h"

namespace kw::fuzz {

Value Generator::ramp(const Frame& frame, size_t axis, DType dtype) {
  Shape shape(frame.size(), 1);
  shape[axis] = frame[axis]->capacity;
  return k_.iota(frame[axis]->dim(), dtype).reshape(shape);
}

/// The same for all axes of one capacity, as the masks of one kernel mostly are.
Value Generator::prefix(const Frame& frame, size_t axis) {
  return ramp(frame, axis, i32) + 5 < (scalars_[0] % (frame[axis]->capacity + 3) + 4).to(i32);
}

Value Generator::mask_term(const Frame& frame, size_t axis) {
  const DType dtype = random_.chance(0.5) ? i32 : i64;
  const Value start = small_integer(9).to(dtype) - 4;
  const Value at = ramp(frame, axis, dtype) * random_.pick(std::array{1, 1, 1, 2, 3, -1, -2}) + start;
  const Value limit = small_integer(frame[axis]->capacity + 9).to(dtype) - 4;
  switch (random_.integer(0, 11)) {
    case 0: return at <= limit;
    case 1: return at >= limit;
    case 2: return at > limit;
    case 3: return at == limit;
    case 4: return ~(at < limit);
    case 5: return ~((at < 1) | (at > limit));
    case 6: return at >= 0;
    case 7: return small_integer(3) > 0;
    case 8: return at <= ramp(frame, random_.integer(0, std::ssize(frame) - 1), dtype);
    case 9: return (at & 1) == 0;
    default: return at < limit;
  }
}

Value Generator::some_mask(const Frame& frame) {
  Value mask = k_.full(boolean, Dims(frame.size(), 1), 1);
  for (size_t axis = 0; axis < frame.size(); ++axis) {
    if (random_.chance(0.8)) mask = mask & prefix(frame, axis);
    if (random_.chance(0.15)) mask = mask & mask_term(frame, axis);
  }
  return mask;
}

/// For a tensor of `rank` axes, each at least `room` long.
Indices Generator::affine_offsets(const Frame& frame, size_t rank, int64_t room) {
  const DType dtype = random_.chance(0.6) ? i32 : i64;
  std::deque<Value> offsets;
  while (offsets.size() < rank) offsets.push_back(small_integer(9).to(dtype) - (random_.chance(kMistakeRate) ? 9 : 0));
  for (size_t axis = 0; axis < frame.size(); ++axis) {
    const int64_t capacity = frame[axis]->capacity, most = std::max<int64_t>(1, room / 4 / capacity);
    const Value at = ramp(frame, axis, dtype);
    const auto part = [&]() -> Value {
      switch (random_.integer(0, 15)) {
        case 0: return at * small_integer(std::min<int64_t>(most, 4)).to(dtype);
        case 1: return (capacity - at) * random_.integer(1, std::min<int64_t>(most, 3));
        case 2: return at << 1;
        case 3: return at * 0;
        case 4: return indices(with_axis(Frame(frame.size(), full_axis(1)), axis, frame[axis]), 9, 1).to(dtype);
        case 5: {
          const Value shifted = at + small_integer(2 * capacity).to(dtype);
          const Value period = small_integer(2 * capacity).to(dtype) + 1;
          return random_.chance(0.3) ? shifted / period : rem(shifted, period);
        }
        default: return at;
      }
    }();
    const size_t along = random_.chance(0.7) && axis + rank >= frame.size()
                             ? axis + rank - frame.size()
                             : random_.integer(0, std::ssize(offsets) - 1);
    offsets[along] = offsets[along] + part;
  }
  Indices widened;
  for (const Value& offset : offsets)
    widened.emplace_back(offset.shape().empty() || random_.chance(0.5) ? offset.to(i64) : offset);
  return widened;
}

Value Generator::addressed(const Want& want) {
  const bool wild = !want.tame && random_.chance(0.6);
  const TensorRef& source = sources_[2 * static_cast<size_t>(want.dtype) + (wild ? 1 : 0)];
  if (random_.chance(0.1)) {
    Indices offsets;
    for (size_t axis = 0; axis < 3; ++axis) {
      const int64_t near_an_end = axis + want.frame.size() < 3 ? 0 : random_.chance(0.5) ? -9 : kSourceSize - 12;
      offsets.emplace_back(small_integer(11) + near_an_end);
    }
    return source.load_padded(offsets, dims_of(want.frame), k_.full(want.dtype, {}, 1));
  }
  const Indices offsets = affine_offsets(want.frame, 3, kSourceSize);
  if (random_.chance(0.15)) return source.gather(offsets, {});
  const Value mask = some_mask(want.frame);
  if (random_.chance(0.1)) return source.gather(offsets, {}, mask, load_from(source, want.frame));
  return source.gather(offsets, {}, mask, k_.full(want.dtype, {}, random_.chance(0.7) ? 0 : 1));
}

/// Lanes may meet in one element, so what matters of an atomic is only the end result.
Value Generator::written_by_address(const Want& want) {
  const Value values = tile(want.below(i32));
  const int64_t room = 12 + 4 * std::ssize(want.frame) * std::ranges::max(capacities_of(want.frame));
  const auto rank = static_cast<size_t>(room > 100 ? 1 : random_.integer(1, 2));
  const TensorRef local = k_.local("addressed", i32, Indices(rank, room));
  local.store(Indices(rank, 0), k_.full(i32, Dims(rank, room), 3));
  const Indices offsets = affine_offsets(want.frame, rank, room);
  const Value mask = some_mask(want.frame);
  if (random_.chance(0.3)) {
    local.atomic(static_cast<Atomic>(random_.integer(0, 5)), offsets, values, mask);
  } else if (random_.chance(0.2) && want.frame.size() == rank) {
    Indices steps;
    while (steps.size() < rank) steps.emplace_back(random_.chance(0.5) ? k_.constant(2) : small_integer(3));
    local.store_strided(Indices(rank, 1), steps, values);
  } else {
    local.scatter(offsets, values, mask);
  }
  const Indices others = affine_offsets(want.frame, rank, room);
  return (local.gather(offsets, {}) * 5 + local.gather(others, {})).to(want.dtype);
}

Value Generator::repeated_while(const Want& want) {
  Value value = tile(want.below(i32));
  Value left = small_integer(6);
  k_.while_loop([&] { return left > 0; },
                [&] {
                  scoped([&] {
                    value = value * 3 + tile(want.below(i32));
                    left = left / 2;
                  });
                });
  return value.to(want.dtype);
}

/// A GEMM's loop over K, which carries its offsets.
Value Generator::multiplied_in_steps(const Want& want) {
  const DType dtype = random_.pick(std::array{f32, bf16, i8});
  const TensorRef& source = sources_[2 * static_cast<size_t>(dtype)];
  const AxisRef step = full_axis(random_.pick(std::array{2, 8, 16}));
  const Frame left{want.frame[0], step}, right{step, want.frame[1]};
  const Value depth = small_integer(5 * step->capacity).to(i32);
  const auto line = [&](const Frame& frame, size_t axis) {
    const Value at = ramp(frame, axis, i32) + small_integer(9).to(i32);
    return random_.chance(0.3) ? rem(at, small_integer(2 * frame[axis]->capacity).to(i32) + 1) : at;
  };
  const Value rows = line(left, 0), columns = line(right, 1);
  const int64_t stride = random_.integer(1, 2), gap = random_.chance(0.2) ? 1 : 0;
  Value a = (ramp(left, 1, i32) * stride).to(i64), b = ramp(right, 0, i32).to(i64);
  const Value rows_there = random_.chance(0.4) ? prefix(left, 0) : k_.constant(true);
  Value total = k_.zeros(dtype == i8 ? i32 : f32, dims_of(want.frame));
  const bool is_flat = random_.chance(0.5);
  for (const Value k : k_.range(0, depth.to(i64), step->capacity)) {
    const Value there = k_.iota(step->capacity, i32) < depth - k.to(i32);
    const Value x = source.gather(is_flat ? Indices{1, 2, rows * 3 + a} : Indices{1, rows, a}, {},
                                  rows_there & there.reshape({1, step->capacity}), k_.zeros(dtype, {}));
    const Value y = source.gather({2, b, columns}, {}, there.reshape({step->capacity, 1}), k_.zeros(dtype, {}));
    total = matmul(x, y, total);
    a += step->capacity * stride;
    b += step->capacity + gap * (k / step->capacity % 2);
  }
  return total.to(want.dtype);
}

}  // namespace kw::fuzz
