#include "fuzz/generator.h"

namespace kw::fuzz {

Value Generator::indices(const Frame& frame, int64_t limit, int depth, bool exact) {
  const Want want{frame, limit < 100 ? some_dtype(is_integer) : i32, depth - 1};
  const Value any = exact ? tile(want) : broadcast_operand(want);
  return any % (limit + 1) - (random_.chance(2 * kMistakeRate) ? 1 : 0);
}

Value Generator::gathered(const Want& want) {
  if (random_.chance(0.3)) {
    const auto axis = random_.integer(0, std::ssize(want.frame) - 1);
    const int64_t length = random_.integer(1, 9);
    const Value source = tile(want.below(with_axis(want.frame, axis, full_axis(length))));
    return gather(source, indices(want.frame, length - 1, want.depth), static_cast<int>(axis));
  }
  const auto split = want.frame.begin() + random_.integer(1, std::ssize(want.frame));
  const Frame leading(want.frame.begin(), split);
  const Frame window(split, want.frame.end());
  const int64_t whole = random_.integer(0, 2);  // the offset that has every leading axis
  const int64_t limit = random_.chance(5 * kMistakeRate) ? kSourceSize : 9;
  Indices offsets;
  for (int64_t axis = 0; axis < 3; ++axis)
    offsets.emplace_back(axis == whole || random_.chance(0.3) ? indices(leading, limit, want.depth, axis == whole)
                                                              : small_integer(9));
  return sources_[2 * static_cast<size_t>(want.dtype) + (want.tame ? 0 : 1)].gather(offsets, dims_of(window));
}

Value Generator::scattered(const Want& want) {
  const auto combine = static_cast<Combine>(want.dtype == boolean ? 4 * random_.integer(0, 1) : random_.integer(0, 4));
  const auto axis = random_.chance(0.5) ? 0 : random_.integer(0, std::ssize(want.frame) - 1);
  const int64_t length = want.frame[axis]->capacity;
  const Value target = tile(want.below(with_axis(want.frame, axis, full_axis(length))));
  const AxisRef count = new_axis(random_.integer(1, length + 2));
  const Frame updated = with_axis(want.frame, axis, count);
  const Value updates = tile(want.below(updated));
  if (axis > 0) {
    const Value result =
        scatter(target, indices(updated, length - 1, want.depth), updates, static_cast<int>(axis), combine);
    return result.narrow(static_cast<int>(axis), want.frame[axis]->extent);
  }
  // Whole rows, through a view that gives them another leading axis.
  const Shape capacities = capacities_of(want.frame);
  Indices shape(capacities.begin(), capacities.end());
  const TensorRef local = k_.local("rows", want.dtype, shape);
  Indices offsets(shape.size(), 0);
  local.store(offsets, k_.zeros(want.dtype, {capacities.begin(), capacities.end()}));
  local.store(offsets, target);
  shape.insert(shape.begin(), random_.chance(5 * kMistakeRate) ? 2 : 1);
  Indices places{0, indices({count}, length - 1, want.depth)};
  places.resize(shape.size(), 0);
  local.reshape(shape).scatter(places, updates, combine);
  return local.load(offsets, dims_of(want.frame));
}

Value Generator::scanned(const Want& want) {
  const DType dtype = some_dtype();
  const Reducer reducer = some_reducer(dtype);
  const Value operand = tile({want.frame, dtype, want.depth - 1, reducer == Reducer::add && is_float(dtype)});
  const auto axis = static_cast<int>(random_.integer(0, std::ssize(want.frame) - 1));
  const Direction direction = random_.chance(0.4) ? Direction::reverse : Direction::forward;
  if (random_.chance(0.8)) return scan(operand, axis, reducer, direction).to(want.dtype);
  // A linear recurrence, which does not commute. Odd factors never wrap to 0.
  const Combiner compose = [](const auto& a, const auto& b) { return std::vector{a[0] * b[0], a[1] * b[0] + b[1]}; };
  return scan({operand.to(i32) | 1, tile(want.below(i32))}, axis, compose, direction)[1].to(want.dtype);
}

Value Generator::sorted(const Want& want) {
  const auto axis = random_.integer(0, std::ssize(want.frame) - 1);
  const int64_t kept = want.frame[axis]->capacity;
  const int64_t most = element_count(capacities_of(want.frame)) / kept > 30 ? 2 : 40;
  const AxisRef longer = full_axis(std::min<int64_t>(kept * random_.integer(1, most), std::max<int64_t>(kept, 300)));
  const bool keeps_all = random_.chance(0.4);
  const DType dtype = some_dtype();
  const Value operand =
      tile({keeps_all ? want.frame : with_axis(want.frame, axis, longer), dtype, std::min(want.depth - 1, 2)});
  const Sorted result =
      top_k(operand, kept, static_cast<int>(axis), random_.chance(0.5) ? Order::ascending : Order::descending);
  return (random_.chance(0.5) ? result.values : result.indices)
      .narrow(static_cast<int>(axis), want.frame[axis]->extent)
      .to(want.dtype);
}

Value Generator::assembled(const Want& want) {
  const Shape capacities = capacities_of(want.frame);
  const int64_t margin = random_.integer(0, 2);
  Indices shape;
  for (const int64_t capacity : capacities) shape.emplace_back(capacity + margin);
  const TensorRef local = k_.local("assembled", want.dtype, shape);

  // Strips along the last axis, each a stack of pieces along the first.
  const size_t last = capacities.size() - 1;
  const int64_t rows = capacities[0] + margin;
  const int64_t columns = last == 0 ? 1 : capacities[last] + margin;
  for (int64_t column = 0, width = 0; column < columns; column += width) {
    width = column > 0 ? columns - column : random_.integer(1, columns);
    const bool of_loads = random_.chance(0.6);
    const int64_t height = ceil_div(rows, random_.integer(1, 7));
    for (int64_t row = 0; row < rows; row += height) {
      Frame frame;
      for (const int64_t capacity : capacities) frame.push_back(full_axis(capacity + margin));
      Indices offsets(frame.size(), 0);
      frame[last] = full_axis(width);
      offsets[last] = column;
      frame[0] = full_axis(std::min(height, rows - row));
      offsets[0] = row;
      Indices from;
      while (from.size() + last < 3) from.emplace_back(small_integer(9));
      from.resize(3, 1);
      const TensorRef& source = sources_[2 * static_cast<size_t>(want.dtype) + (want.tame ? 0 : 1)];
      local.store(offsets, of_loads ? source.load(from, dims_of(frame), Bounds::clipped)
                                    : tile({frame, want.dtype, 1, want.tame}));
    }
  }
  Indices offsets;
  for (size_t axis = 0; axis <= last; ++axis) offsets.emplace_back(random_.integer(0, margin));
  return local.load(offsets, dims_of(want.frame));
}

void Generator::strided_loop(const TensorRef& shared) {
  const auto some_size = [&](int64_t most) {
    return random_.chance(0.5) ? k_.constant(random_.integer(1, most)) : small_integer(most - 1) + 1;
  };
  const Value outer = some_size(5);
  const Value inner = some_size(12);
  const int64_t step = random_.integer(1, 4);
  const Value pitch = random_.chance(0.5) ? inner + random_.integer(-1, 1) : some_size(14);
  for (const Value i : k_.range(0, outer, random_.integer(1, 2))) {
    for (const Value j : k_.range(0, inner, step)) {
      const int64_t height = std::max<int64_t>(1, step + random_.integer(-1, 1));
      const Dim rows = random_.chance(0.6) ? upto(height, inner - j) : Dim(height);
      const auto place = [&]() -> Indices {
        switch (random_.integer(0, 7)) {
          case 0: return {200 - i * pitch + j, 0};
          case 1: return {j, i * random_.integer(1, 3)};
          case 2: return {(i * inner + j) / 3, (i * inner + j) % 3};
          case 3: return {minimum(i * pitch, 20) + j, 0};
          case 4: return {i / 2 * 2 * pitch + j, i % 2};
          default: return {i * pitch + j, 0};
        }
      };
      const Indices written = place();
      const Dims dims{rows, random_.integer(1, 2)};
      const Value before = shared.load(random_.chance(0.8) ? written : place(), dims, Bounds::exact);
      shared.store(written, before * 3 + (i * 100 + j).to(i32));
    }
  }
}

}  // namespace kw::fuzz
