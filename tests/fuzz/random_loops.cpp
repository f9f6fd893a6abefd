// Loops and runs of stores in the forms that the passes vectorise, split and join.
#include "fuzz/generator.h"

namespace kw::fuzz {

/// The float terms are small integers, so their order cannot show.
Value Generator::accumulated(const Want& want) {
  const DType dtype = random_.pick(std::array{f32, f32, f64, i32, i8});
  Value total = tile({want.frame, dtype, 1, true}) + 0;
  Value extreme = tile({want.frame, want.dtype, 1});
  const bool is_watched = random_.chance(0.1);  // so that it is no mere total
  const auto add_terms = [&] {
    Frame longer = want.frame;
    if (longer.empty()) longer.push_back(nullptr);
    longer[0] = some_axis({longer.begin() + 1, longer.end()});
    const Value terms = sum(tile({longer, dtype, 2, true}), 0).to(dtype);
    total += want.frame.empty() ? terms.item() : terms;
    const Value next = is_watched ? total.to(want.dtype) : tile(want.below());
    extreme = maximum(extreme, next);
  };
  const Value begin = small_integer(2), end = small_integer(40);
  for (const Value index : k_.range(begin, end, random_.integer(1, 3))) {
    scoped([&] {
      scalars_.push_back(index);
      random_.chance(0.7) ? add_terms() : control_flow(1, add_terms);
    });
  }
  return where(extreme > 0, total.to(want.dtype), extreme);
}

Value Generator::scalar_expression(const Value& index, DType dtype, int depth) {
  const auto below = [&] { return scalar_expression(index, dtype, depth - 1); };
  const int64_t choice = depth <= 0 ? random_.integer(0, 2) : random_.integer(3, 8);
  if (choice == 0) return index.to(dtype);
  if (choice < 3) {
    Indices offsets{small_integer(9), 1, small_integer(9)};
    const Value shifted = index + small_integer(random_.chance(20 * kMistakeRate) ? kSourceSize : 5);
    const Value from_data = sources_[2 * static_cast<size_t>(i32)].at({0, 0, index}).to(i64) + 3;
    offsets[random_.chance(0.7) ? 2 : 0] =
        random_.pick(std::vector<Value>{shifted, shifted, index * 2, 200 - index, from_data, small_integer(9)});
    return sources_[2 * static_cast<size_t>(dtype) + 1].at(offsets).to(dtype);
  }
  Value value = below();
  if (choice == 3) {
    const Value condition = random_.chance(0.7) ? value > 0 : index % 5 > small_integer(4);
    k_.when(condition, [&] { value = below(); });
  } else if (choice == 4) {
    for (const Value step : k_.range(small_integer(3)))
      value = value - scalar_expression(index + step, dtype, depth - 1);
  } else if (choice == 5 && random_.chance(0.2)) {
    k_.require(index != small_integer(300), "{} is unlucky", {index});
  } else {
    const Value other = below();
    value = choice == 6 ? value - other : maximum(value, other);
  }
  return value.to(dtype);
}

/// A row that a loop makes an element at a time, and that is then broadcast.
Value Generator::made_by_scalars(const Want& want) {
  const Axis& row = *want.frame.back();
  if (row.capacity > 130) return leaf(want);
  const DType dtype = random_.pick(std::array{f32, f32, i32, i64, bf16, i8});
  const TensorRef local = k_.local("local", dtype, {2, row.extent});
  local.store({0, 0}, k_.zeros(dtype, {2, row.dim()}));
  const int64_t step = random_.chance(0.8) ? 1 : 3, form = random_.integer(0, 4);
  const auto body = [&](const Value& index) {
    const auto store = [&] { local.store({1, index}, scalar_expression(index, dtype, 2)); };
    if (form == 0) return k_.when(scalar_expression(index, dtype, 1) > 0, store, store);
    if (form == 1) return k_.when(scalar_expression(index, dtype, 1) > 0, store);
    if (form == 2) return local.store({1, index}, local.at({1, index}).to(dtype) - scalar_expression(index, dtype, 2));
    store();
  };
  for (const Value index : k_.range(0, row.extent, step)) body(index);
  return local.load({1, 0}, {row.dim()}).to(want.dtype).broadcast(dims_of(want.frame));
}

/// Stores that share a source, to the two halves of a local tensor or to its even and odd places.
Value Generator::stored_together(const Want& want) {
  const auto last = static_cast<int>(want.frame.size()) - 1;
  const AxisRef& row = want.frame.back();
  const bool alternates = random_.chance(0.5);
  const int64_t gap = random_.chance(0.8) ? row->capacity : row->capacity / 2;  // so that the halves may overlap
  Indices shape, first(want.frame.size(), 0), second = first, steps(want.frame.size(), 1);
  for (const AxisRef& axis : want.frame) shape.emplace_back(axis->capacity);
  shape.back() = 2 * row->capacity;
  second.back() = alternates ? 1 : gap;
  steps.back() = 2;
  const TensorRef local = k_.local("local", want.dtype, shape);
  const Frame whole = with_axis(want.frame, last, full_axis(2 * row->capacity));
  local.store(first, leaf(want.below(whole)));
  const Value old = local.load(random_.chance(0.5) ? first : second, dims_of(want.frame));
  const Value shared = maximum(tile(want.below()), old);
  for (const Indices* offsets : {&first, &second}) {
    const Value part = minimum(shared, tile(want.below()));
    alternates ? local.store_strided(*offsets, steps, part) : local.store(*offsets, part);
  }
  Indices offsets = first;
  offsets.back() = small_integer(row->capacity);
  return local.load(offsets, dims_of(want.frame));
}

/// Part of a tile whose last axis has the elements of two or four others in turn.
Value Generator::interleaved(const Want& want) {
  const int64_t ways = random_.chance(0.6) ? 2 : 4, offset = random_.chance(0.7) ? 0 : random_.integer(1, 5);
  const int64_t length = ceil_div(want.frame.back()->capacity + offset, ways) + 1;
  Frame source = with_axis(want.frame, want.frame.size() - 1, full_axis(length));
  source.push_back(full_axis(1));
  std::vector<Operand> parts;
  for (int64_t count = random_.chance(0.7) ? ways : 1; count > 0; --count) parts.emplace_back(tile(want.below(source)));
  source.back() = full_axis(ways);
  Shape shape = capacities_of(want.frame);
  shape.back() = length * ways;
  Indices offsets(shape.size(), 0);
  offsets.back() = offset;
  return concatenate(parts, -1).broadcast(dims_of(source)).reshape(shape).slice(offsets, dims_of(want.frame));
}

}  // namespace kw::fuzz
