// No expression here passes two random choices as arguments of one call: their order would depend on the C++ compiler.
#include <algorithm>
#include <functional>
#include <numeric>

#include "fuzz/generator.h"
#include "ir/typing.h"

namespace kw::fuzz {
namespace {

Value tamed(const Value& value, DType dtype) { return (value.to(i8) % 7 - 3).to(dtype); }

bool takes(const ir::OpcodeInfo& info, DType dtype) {
  switch (info.takes) {
    case ir::Takes::any: return true;
    case ir::Takes::numbers: return dtype != boolean;
    case ir::Takes::floats: return is_float(dtype);
    case ir::Takes::integers: return is_integer(dtype);
    case ir::Takes::bits: return !is_float(dtype);
  }
  return false;
}

/// What costs more than an addition is a transcendental function, whose last bits differ between back ends.
bool is_exact(const ir::OpcodeInfo& info) { return info.cost <= 1; }

/// Any arithmetic of the opcode table that takes `dtype`, and suits.
template <typename Suits>
const ir::OpcodeInfo& some_opcode(Random& random, DType dtype, const Suits& suits) {
  std::vector<const ir::OpcodeInfo*> found;
  for (const ir::OpcodeInfo& info : ir::kOpcodes)
    if (ir::is_arithmetic(info.code) && takes(info, dtype) && suits(info)) found.push_back(&info);
  return *random.pick(found);
}

}  // namespace

Value Generator::tile(const Want& want) {
  std::vector<const Known*> matches;
  for (const Known& known : known_)
    if (known.want.frame == want.frame && (known.want.tame || !want.tame)) matches.push_back(&known);
  if (!matches.empty() && random_.chance(want.depth <= 0 ? 0.6 : 0.2)) {
    const Value reused = *random_.pick(matches)->variable;
    if (!want.tame || reused.dtype() == boolean) return reused.to(want.dtype);
    return minimum(is_unsigned_integer(reused.dtype()) ? reused : maximum(reused, -3), 3).to(want.dtype);
  }
  const Value value = want.depth <= 0 || --budget_ < 0 ? leaf(want) : fresh_tile(want);
  known_.push_back({want, std::make_shared<Value>(value)});
  return value;
}

Value Generator::fresh_tile(const Want& want) {
  const size_t rank = want.frame.size();
  if (rank > 0 && !want.tame && random_.chance(is_like_triton_ ? 0.15 : 0.03)) {
    if (rank == 2 && random_.chance(0.5)) return multiplied_in_steps(want);
    return random_.chance(0.7) ? written_by_address(want) : repeated_while(want);
  }
  if (!want.tame && random_.chance(0.1)) {
    if (rank == 0 || random_.chance(0.4)) return accumulated(want);
    if (rank < 3 && random_.chance(0.25)) return interleaved(want);
    return random_.chance(0.5) ? made_by_scalars(want) : stored_together(want);
  }
  if (is_like_triton_ && rank > 0 && random_.chance(0.15)) {
    const Value inside = prefix(want.frame, random_.integer(0, std::ssize(want.frame) - 1));
    return where(inside, tile(want.below()), k_.zeros(want.dtype, {}));
  }
  if (rank > 0 && random_.chance(is_like_triton_ ? 0.03 : 0.2)) {
    const auto make = random_.pick(std::array{&Generator::gathered, &Generator::scattered, &Generator::scanned,
                                              &Generator::sorted, &Generator::assembled});
    const Value value = (this->*make)(want);
    return want.tame ? tamed(value, want.dtype) : value;
  }
  const int64_t choice = random_.integer(0, 19);
  if (choice < 5) return want.dtype == boolean ? predicate(want) : arithmetic(want);
  if (choice < 7) return converted(want);
  if (choice == 7) return reshaped(want);
  if (choice == 8) return broadcast_operand(want.below()).broadcast(dims_of(want.frame));
  if (choice == 9) return through_local(want);
  if (choice == 10 && rank > 0) return sliced(want);
  if (choice == 11 && rank > 0) return joined(want);
  if (choice == 12 && rank > 1) return transposed(want);
  if (want.tame) return tamed(tile({want.frame, some_dtype(), want.depth - 1}), want.dtype);
  if (choice < 15) return carried(want);
  return choice < 17 || rank < 2 ? reduced(want) : multiplied(want);
}

Value Generator::converted(const Want& want) {
  const DType from = some_dtype();
  const Value source =
      tile(want.below(want.tame && is_unsigned_integer(from) ? i8 : from));  // unsigned, -3 is not small
  const Round mode = random_.pick(kAllRounds);
  // The bits of a NaN are not defined, so only integers are reinterpreted.
  if (!want.tame && is_integer(source.dtype()) && want.dtype != boolean &&
      size_of(source.dtype()) == size_of(want.dtype))
    return source.bitcast(want.dtype);
  if (objection_to(mode, source.dtype(), want.dtype) || (want.tame && mode == Round::hybrid) || random_.chance(0.3))
    return source.to(want.dtype);
  return source.to(want.dtype, mode, random_.chance(0.5) ? Saturation::on : Saturation::off);
}

Value Generator::leaf(const Want& want) {
  if (!want.frame.empty() && random_.chance(is_like_triton_ ? 0.9 : 0.05)) return addressed(want);
  const int64_t choice = random_.integer(0, 11);
  if (choice == 0) return k_.full(want.dtype, dims_of(want.frame), random_.integer(0, 1));
  if (choice == 1 && !want.frame.empty()) {
    const auto axis = random_.integer(0, std::ssize(want.frame) - 1);
    Shape shape(want.frame.size(), 1);
    shape[axis] = want.frame[axis]->capacity;
    const Value counted = k_.iota(want.frame[axis]->capacity, some_dtype(is_integer)).reshape(shape);
    const Value spread =
        counted.narrow(static_cast<int>(axis), want.frame[axis]->extent).broadcast(dims_of(want.frame));
    return (want.tame ? spread % 4 : spread).to(want.dtype);
  }
  if (choice == 2 && !want.tame && random_.chance(0.1)) {
    const Value seed = small_integer(100);
    return (random_.chance(0.5) ? randint : rand)(seed, load({want.frame, some_dtype(is_integer), 0})).to(want.dtype);
  }
  if (choice < 6 && !want.tame)
    if (const std::optional<Value> earlier = read_back(want)) return *earlier;
  return load(want);
}

Value Generator::load(const Want& want) {
  if (list_ && random_.chance(0.03)) {
    const Value which = small_integer(random_.chance(10 * kMistakeRate) ? kListLength : kListLength - 1);
    return load_from(list_.value().at(which), want.frame).to(want.dtype);
  }
  const bool wild = !want.tame && random_.chance(0.6);
  return load_from(sources_[2 * static_cast<size_t>(want.dtype) + (wild ? 1 : 0)], want.frame);
}

Value Generator::load_from(const TensorRef& source, const Frame& frame) {
  const bool clipped = random_.chance(0.3);
  // The guard pages are beside the first and the last element.
  const bool in_last_corner = random_.chance(0.25), in_first_corner = random_.chance(0.1);
  Indices offsets;
  Dims dims;
  const auto add_offset = [&](bool at_end, const Operand& extent) {
    if (at_end)
      offsets.emplace_back(source.size(static_cast<int>(offsets.size())) - extent);
    else
      offsets.push_back(in_first_corner ? Operand(0) : Operand(small_integer(9)));
  };
  while (offsets.size() + frame.size() < 3) add_offset(in_last_corner, 1);
  for (const AxisRef& axis : frame) {
    const bool at_end = in_last_corner || (clipped && random_.chance(0.7));
    add_offset(at_end, axis->extent);
    // Near the end, the tensor itself gives the tile its extent.
    dims.push_back(at_end && clipped ? Dim(axis->capacity) : axis->dim());
  }
  if (random_.chance(kMistakeRate)) {
    const int64_t axis = random_.integer(0, 2);
    offsets[axis] = small_integer(4) + random_.pick(std::array<int64_t, 2>{-4, kSourceSize - 2});
  }
  return source.load(offsets, dims, clipped ? Bounds::clipped : Bounds::exact);
}

Value Generator::broadcast_operand(const Want& want) {
  Want smaller = want;
  if (random_.chance(0.5)) return tile(smaller);
  for (AxisRef& axis : smaller.frame)
    if (random_.chance(0.4)) axis = full_axis(1);
  while (!smaller.frame.empty() && random_.chance(0.25)) smaller.frame.erase(smaller.frame.begin());
  return tile(smaller);
}

Value Generator::applied(const ir::OpcodeInfo& info, const Want& operand) {
  Value a = tile(operand);
  if (info.arity == 1) return lang::arithmetic(info.name, {a});
  Value b = broadcast_operand(operand);
  if (random_.chance(0.5)) std::swap(a, b);
  if (info.arity == 3) return lang::arithmetic(info.name, {a, b, broadcast_operand(operand)});
  const bool divides = (info.code == ir::Opcode::div || info.code == ir::Opcode::mod) && is_integer(operand.dtype);
  return lang::arithmetic(info.name, {a, divides && !random_.chance(10 * kMistakeRate) ? where(b == 0, ~b, b) : b});
}

Value Generator::arithmetic(const Want& want) {
  if (random_.chance(0.1)) {
    const Value a = tile(want.below());
    const Value b = broadcast_operand(want.below());
    const Value condition = broadcast_operand(want.below(boolean));
    return random_.chance(0.5) ? where(condition, a, b) : where(condition, b, a);
  }
  using enum ir::Opcode;
  if (want.tame || random_.chance(0.25))  // these keep small integers small
    return applied(ir::info_of(random_.pick(std::array{add, add, sub, min, max, neg, abs})), want.below());
  const auto suits = [](const ir::OpcodeInfo& info) { return !ir::is_comparison(info.code) && is_exact(info); };
  return applied(some_opcode(random_, want.dtype, suits), want.below());
}

Value Generator::predicate(const Want& want) {
  if (random_.chance(0.15)) {
    // These are not exact, but at integers they are far from this threshold.
    const DType dtype = some_dtype([](DType any) { return is_float(any) && !is_float8(any); });
    return applied(some_opcode(random_, dtype, std::not_fn(is_exact)), {want.frame, dtype, want.depth - 1, true}) >
           0.85;
  }
  const DType dtype = some_dtype();
  const auto suits = [&](const ir::OpcodeInfo& info) { return dtype == boolean || ir::is_comparison(info.code); };
  return applied(some_opcode(random_, dtype, suits), {want.frame, dtype, want.depth - 1});
}

Value Generator::transposed(const Want& want) {
  std::vector<int> order(want.frame.size());
  std::iota(order.begin(), order.end(), 0);
  random_.shuffle(order);
  Frame source(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) source[order[axis]] = want.frame[axis];
  return tile(want.below(source)).permute(order);
}

Value Generator::sliced(const Want& want) {
  const auto position = random_.integer(0, std::ssize(want.frame) - 1);
  const AxisRef axis = want.frame[position];
  if (random_.chance(0.3))
    return tile(want.below(with_axis(want.frame, position, full_axis(axis->capacity))))
        .narrow(static_cast<int>(position), axis->extent);
  const int64_t margin = random_.integer(1, 9);
  const Value source = tile(want.below(with_axis(want.frame, position, full_axis(axis->capacity + margin))));
  Indices offsets(want.frame.size(), 0);
  offsets[position] = small_integer(margin) + (random_.chance(10 * kMistakeRate) ? margin : 0);
  return source.slice(offsets, dims_of(want.frame), random_.chance(0.5) ? Bounds::exact : Bounds::clipped);
}

Value Generator::joined(const Want& want) {
  const auto position = random_.integer(0, std::ssize(want.frame) - 1);
  const AxisRef whole = want.frame[position];
  std::vector<Operand> pieces;
  Value left = whole->extent;
  int64_t room = whole->capacity;
  while (room > 0) {
    const int64_t capacity = pieces.size() == 5 ? room : random_.integer(1, room);
    room -= capacity;
    // What the later pieces cannot hold must go here.
    const Value extent = minimum(left, maximum(left - room, small_integer(capacity)));
    left -= extent;
    const AxisRef axis = whole->full ? full_axis(capacity) : std::make_shared<Axis>(Axis{capacity, extent, false});
    pieces.emplace_back(tile(want.below(with_axis(want.frame, position, axis))));
  }
  return concatenate(pieces, static_cast<int>(position));
}

/// Part of a tile whose last axis was long runs.
Value Generator::merged(const Want& want) {
  constexpr int64_t kRun = 64;
  const int64_t offset = random_.chance(0.5) ? 0 : random_.integer(1, kRun);
  const int64_t runs = std::max<int64_t>(ceil_div(want.frame.back()->capacity + offset, kRun), 2);
  Frame source = want.frame;
  source.back() = full_axis(runs);
  source.push_back(full_axis(kRun));
  Shape shape = capacities_of(want.frame);
  shape.back() = runs * kRun;
  Indices offsets(shape.size(), 0);
  offsets.back() = offset;
  return tile(want.below(source)).reshape(shape).slice(offsets, dims_of(want.frame));
}

Value Generator::reshaped(const Want& want) {
  Frame source = want.frame;
  const auto position = random_.integer(0, std::ssize(source));
  const auto at = source.begin() + position;
  if (source.size() < 3 && !source.empty() && source.back()->capacity < 400 && random_.chance(0.3)) return merged(want);
  if (position + 1 < std::ssize(source) && at[1]->full && at[0]->capacity > 1 &&
      at[0]->capacity * at[1]->capacity < 1000) {
    const int64_t inner = at[1]->capacity;
    at[1] = std::make_shared<Axis>(Axis{at[0]->capacity * inner, at[0]->extent * inner, at[0]->full});
    source.erase(at);
  } else if (source.size() < 3 && at != source.end() && at[0]->full && at[0]->capacity % 2 == 0) {
    const AxisRef half = full_axis(at[0]->capacity / 2);
    at[0] = full_axis(2);
    source.insert(at + random_.integer(0, 1), half);
  } else if (source.size() < 3 &&
             std::ranges::none_of(source, [](const AxisRef& axis) { return axis->capacity == 1; })) {
    source.insert(at, full_axis(1));
  }
  return tile(want.below(source)).reshape(capacities_of(want.frame));
}

Reducer Generator::some_reducer(DType dtype) {
  const int64_t choice = random_.integer(0, random_.chance(0.5) ? 2 : std::ssize(ir::kAxisCombiners) - 1);
  const bool suits = choice == 0 || takes(ir::info_of(ir::kAxisCombiners.at(choice)), dtype);
  return suits ? static_cast<Reducer>(choice) : some_reducer(dtype);
}

Value Generator::reduced(const Want& want) {
  Frame source = want.frame;
  if (source.empty() || (source.size() < 3 && random_.chance(0.3))) source.insert(source.begin(), nullptr);
  const auto position = static_cast<int>(source[0] ? random_.integer(0, std::ssize(source) - 1) : 0);
  const bool is_extra = !source[0];
  if (is_extra || random_.chance(0.4)) {
    Frame others = source;
    others.erase(others.begin() + position);
    source[position] = some_axis(others);
  }
  const DType dtype = some_dtype();
  const Reducer reducer = some_reducer(dtype);
  Value operand = tile({source, dtype, want.depth - 1, reducer == Reducer::add && is_float(dtype)});
  if (random_.chance(0.15))
    control_flow(1, [&] { operand = operand.narrow(position, operand.extent(position) - small_integer(2)); });
  Value result = reduce(operand, position, reducer).to(want.dtype);
  if (random_.chance(0.15)) {
    const std::vector<Value> own = reduce({operand, operand.to(i32)}, position, [](const auto& a, const auto& b) {
      return std::vector{maximum(a[0], b[0]), a[1] * b[1]};
    });
    // An empty axis stays empty, so a sum gives it its one element.
    result = (sum(own[0].to(i32) ^ own[1], position)).to(want.dtype);
  }
  if (is_extra) result = result.slice(Indices(source.size(), 0), dims_of(with_axis(source, 0, full_axis(1))));
  const Shape shape = result.shape();
  if (is_extra && std::ranges::count(shape, 1) == 1) return result.reshape({shape.begin() + 1, shape.end()});
  if (is_extra) return leaf(want);
  if (random_.chance(0.3)) return result.broadcast(dims_of(want.frame));
  return want.dtype == boolean ? tile(want.below()) ^ result : tile(want.below()) - result;
}

Value Generator::multiplied(const Want& want) {
  const size_t last = want.frame.size() - 1;
  const int64_t area = element_count(capacities_of(want.frame));
  const Frame widest = with_axis(
      want.frame, want.frame[last]->capacity < want.frame[last - 1]->capacity ? last : last - 1, full_axis(1));
  const bool long_k = area < 1500 && random_.chance(0.12);  // more than one pass over K
  const auto often_in_whole_lines = [](int64_t length) { return length % 2 == 0 ? round_up(length, 64) : length; };
  const AxisRef inner = long_k ? new_axis(often_in_whole_lines(random_.integer(641, 1400))) : some_axis(widest);
  const DType dtype = random_.chance(0.5) ? random_.pick(std::array{f32, bf16, i8})
                                          : some_dtype([](DType any) { return any != boolean; });
  const auto operand = [&](size_t position) {
    Want side{with_axis(want.frame, position, inner), dtype, long_k ? std::min(want.depth - 1, 1) : want.depth - 1,
              is_float(dtype)};
    if (last == 2 && position == 1 && random_.chance(0.3))
      side.frame.erase(side.frame.begin());
    else if (last == 2 && position == 1 && random_.chance(0.3))
      side.frame[0] = full_axis(1);
    return random_.chance(0.4) ? transposed(side) : tile(side);
  };
  const Value a = operand(last);
  if (random_.chance(0.4)) return matmul(a, operand(last - 1)).to(want.dtype);
  if (random_.chance(0.6)) {
    // Adding 0 turns -0 into +0: the sign of a sum of zeros is not defined.
    const DType natural = ir::accumulator_type(dtype);
    const DType total = is_integer(dtype) && random_.chance(0.3) ? integer_type(64, kind_of(natural)) : natural;
    Value accumulator = tile({want.frame, total, want.depth - 1, is_float(dtype)}) + 0;
    const auto accumulate = [&] {
      const Value b = operand(last - 1);
      accumulator = matmul(a, b, random_.chance(0.5) ? accumulator : accumulator + 1);
    };
    random_.chance(0.5) ? accumulate() : control_flow(1, accumulate);
    return accumulator.to(want.dtype);
  }
  // One operand stays the same from trip to trip.
  Value total = tile(want.below());
  control_flow(1, [&] {
    const Value next = matmul(a, operand(last - 1)).to(want.dtype);
    total = want.dtype == boolean ? total ^ next : total - next;  // a sum could be reordered
  });
  return total;
}

Value Generator::through_local(const Want& want) {
  Indices shape;
  Indices offsets;
  for (const AxisRef& axis : want.frame) {
    const int64_t margin = random_.integer(0, 2);
    shape.emplace_back(axis->extent + margin);
    offsets.emplace_back(margin);
  }
  const TensorRef local = k_.local("local", want.dtype, shape);
  const Value stored = tile(want.below());
  local.store(offsets, stored);
  Dims dims;  // its own, which a planted mistake may have shortened
  for (int axis = 0; axis < std::ssize(want.frame); ++axis) dims.push_back(stored.dim(axis));
  const Value loaded = local.load(offsets, dims);
  if (random_.chance(0.4)) local.store(offsets, leaf(want));  // must not reach the tile that was loaded before
  return loaded;
}

}  // namespace kw::fuzz
