#include <fmt/format.h>

#include <algorithm>

#include "fuzz/generator.h"

namespace kw::fuzz {
namespace {

using Kind = TensorSpec::Kind;

constexpr int kResults = 4;
constexpr int64_t kMaxVolume = 6000;
constexpr int64_t kMaxStoreOffset = 2;

}  // namespace

Dims dims_of(const Frame& frame) {
  Dims dims;
  for (const AxisRef& axis : frame) dims.push_back(axis->dim());
  return dims;
}

Shape capacities_of(const Frame& frame) {
  Shape capacities;
  for (const AxisRef& axis : frame) capacities.push_back(axis->capacity);
  return capacities;
}

Frame with_axis(Frame frame, size_t position, AxisRef axis) {
  frame[position] = std::move(axis);
  return frame;
}

Generator::Generator(uint64_t seed) : seed_(seed), random_(seed) {
  declare();
  const TensorRef strided = k_.inout("strided", i32, {400, 24});
  specs_.push_back({"strided", Kind::result, i32, {400, 24}});
  for (int i = 0; i < 3; ++i) {
    const std::string name = fmt::format("s{}", i);
    scalars_.push_back(k_.scalar(name, i64));
    integers_[name] = random_.integer(0, 10000);
  }
  const auto stages = random_.integer(1, 2);
  for (; stage_ < stages; ++stage_) {
    budget_ = static_cast<int>(random_.integer(4, 30));
    stage(static_cast<int>(random_.integer(0, 2)), k_.constant(0), 1);
  }
  if (random_.chance(0.3)) strided_loop(strided);
}

RandomKernel Generator::finish() { return {seed_, k_.finish(), specs_, integers_}; }

void Generator::declare() {
  const Value size = k_.size("size");
  for (const DType dtype : kAllDTypes) {
    for (const Kind kind : {Kind::tame, Kind::wild}) {
      const Operand last = random_.chance(0.5) ? Operand(size) : Operand(kSourceSize);
      specs_.push_back({fmt::format("x{}", specs_.size()), kind, dtype, Shape(3, kSourceSize)});
      sources_.push_back(k_.input(specs_.back().name, dtype, {size, size, last}));
    }
  }
  const DType listed = some_dtype();
  list_ = k_.input_list("items", listed, 3);
  for (int64_t i = 0; i < kListLength; ++i) specs_.push_back({"items", Kind::item, listed, Shape(3, kSourceSize - i)});
  for (int i = 0; i < kResults; ++i) {
    Indices shape;
    for (int axis = 0; axis < 4; ++axis) shape.emplace_back(k_.size(fmt::format("n{}_{}", i, axis)));
    const DType dtype = some_dtype();
    const std::string name = fmt::format("y{}", i), alias = fmt::format("alias{}", i);
    results_.push_back({k_.inout(name, dtype, shape), k_.input(alias, dtype, shape), specs_.size()});
    specs_.push_back({name, Kind::result, dtype, Shape(4, 0)});
    specs_.push_back({alias, Kind::unused, dtype, {}});
  }
}

void Generator::scoped(const std::function<void()>& body) {
  const size_t scalars = scalars_.size();
  const size_t axes = axes_.size();
  const size_t known = known_.size();
  body();
  while (scalars_.size() > scalars) scalars_.pop_back();
  axes_.resize(axes);
  known_.resize(known);
}

void Generator::stage(int loops, const Value& slab, int64_t slabs) {
  if (loops == 0) {
    slab_.emplace(slab);
    slabs_ = slabs;
    for (int64_t count = random_.integer(1, 2); count > 0; --count) statement(2);
    slab_.reset();
    return;
  }
  if (random_.chance(0.2)) tile({some_frame(), some_dtype(), 2});  // for the loop to find outside itself
  const int64_t step = random_.chance(0.5) ? 1 : random_.integer(2, 20);
  const Value end = random_.chance(0.1) ? small_integer(1) : small_integer(3 * step - 1) + 1;
  for (const Value index : k_.parallel(0, end, step)) {
    scoped([&] {
      scalars_.push_back(index);
      axes_.push_back(std::make_shared<Axis>(Axis{step, minimum(step, end - index), false}));
      stage(loops - 1, slab * 3 + index / step, slabs * 3);
    });
  }
}

void Generator::check_or_print() {
  // Parallel iterations would print in any order.
  if (slabs_ == 1 && random_.chance(0.5)) return k_.print("tile", tile({some_frame(), some_dtype(), 2, true}) + 0);
  const Value shown = small_integer(40);
  k_.require(shown > 0, "{} is not above 0", {shown});
}

void Generator::statement(int depth) {
  if (random_.chance(0.05)) check_or_print();
  if (depth == 0 || random_.chance(0.7)) return store(static_cast<int>(random_.integer(1, 5)));
  control_flow(depth, [&] { statement(depth - 1); });
}

void Generator::control_flow(int depth, const std::function<void()>& body) {
  if (random_.chance(0.4)) {
    const Value condition = random_.chance(0.9) ? small_integer(2) > 0 : k_.constant(random_.chance(0.5));
    const bool both = random_.chance(0.5);
    return k_.when(condition, [&] { scoped(body); }, [&] { both ? scoped(body) : void(); });
  }
  const Value begin = small_integer(1);
  const Value end = random_.chance(0.3) ? k_.constant(3) : small_integer(4);
  const Value step = random_.chance(0.8) ? k_.constant(1) : small_integer(1) + 1;
  for (const Value index : k_.range(begin, end, step)) {
    scoped([&] {
      scalars_.push_back(index);
      depth > 1 && random_.chance(0.3) ? control_flow(depth - 1, body) : body();
    });
  }
}

void Generator::store(int depth) {
  Result& result = results_[random_.integer(0, kResults - 1)];
  if (!slab_ || (result.stage >= 0 && result.stage != stage_)) return;  // this stage may be reading all of it
  const Frame frame = some_frame();
  Shape shape = specs_[result.spec].shape;
  Shape needed = capacities_of(frame);
  needed.insert(needed.begin(), 4 - needed.size(), 1);
  Indices offsets{slab_.value()};
  shape[0] = slabs_;
  const bool in_last_corner = random_.chance(0.2);
  for (int axis = 1; axis < 4; ++axis) {
    shape[axis] = std::max(shape[axis], needed[axis] + kMaxStoreOffset);
    const Operand extent = 4 - axis > std::ssize(frame) ? Operand(1) : frame.end()[axis - 4]->extent;
    if (in_last_corner)
      offsets.emplace_back(result.tensor.size(axis) - extent);
    else
      offsets.push_back(random_.chance(0.7) ? Operand(0) : Operand(small_integer(kMaxStoreOffset)));
  }
  if (element_count(shape) > 200 * kMaxVolume) return;
  specs_[result.spec].shape = shape;
  result.stage = stage_;
  const Want want{frame, result.tensor.dtype(), depth};
  if (random_.chance(0.15))
    known_.push_back({want, std::make_shared<Value>(result.tensor.load(offsets, dims_of(frame)))});
  const Value stored = tile(want);
  if (frame.empty() || !random_.chance(is_like_triton_ ? 0.8 : 0.05)) return result.tensor.store(offsets, stored);
  result.tensor.scatter(offsets, stored, some_mask(frame));
}

std::optional<Value> Generator::read_back(const Want& want) {
  const Result& result = results_[random_.integer(0, kResults - 1)];
  const Shape& shape = specs_[result.spec].shape;
  if (result.stage < 0 || !slab_ || (result.stage == stage_ && !random_.chance(0.8))) return std::nullopt;
  Indices offsets{result.stage == stage_ ? Operand(*slab_) : Operand(0)};
  for (size_t axis = 1; axis < 4; ++axis) {
    const size_t from_end = 4 - axis;
    const int64_t needed = from_end <= want.frame.size() ? want.frame[want.frame.size() - from_end]->capacity : 1;
    if (needed + kMaxStoreOffset > shape[axis]) return std::nullopt;
    offsets.emplace_back(random_.chance(0.6) ? 0 : random_.integer(0, kMaxStoreOffset));
  }
  const bool through_alias = random_.chance(0.3);
  if (through_alias) specs_[result.spec + 1].kind = Kind::alias;
  return (through_alias ? result.alias : result.tensor).load(offsets, dims_of(want.frame)).to(want.dtype);
}

Value Generator::carried(const Want& want) {
  const auto variable = [&](const Want& wanted) {
    auto value = std::make_shared<Value>(tile(wanted.below()));
    known_.push_back({wanted, value});
    return value;
  };
  const auto first = variable(want);
  const auto second = variable(want);
  const auto count = variable({{}, i64, 1});
  control_flow(2, [&] {
    for (int64_t updates = random_.integer(1, 3); updates > 0; --updates) {
      switch (random_.integer(0, 6)) {
        case 0: std::swap(*first, *second); break;
        case 1: *second = tile(want.below()); break;
        case 2: *count += small_integer(5); break;
        case 3: store(2); break;
        case 4: *first = tile(want.below()); break;
        default:  // not a sum, which could be reordered
          *first = want.dtype == boolean ? *first ^ tile(want.below()) : *first - broadcast_operand(want.below());
      }
    }
  });
  return *first;
}

AxisRef Generator::full_axis(int64_t capacity) {
  return std::make_shared<Axis>(Axis{capacity, k_.constant(capacity), true});
}

AxisRef Generator::new_axis(int64_t capacity) {
  if (is_like_triton_ && random_.chance(0.85)) return full_axis(capacity);
  switch (random_.integer(0, 9)) {
    case 0: return std::make_shared<Axis>(Axis{capacity, small_integer(1) * capacity, false});
    case 1: return std::make_shared<Axis>(Axis{capacity, k_.constant(random_.integer(0, capacity)), false});
    case 2:
    case 3: return std::make_shared<Axis>(Axis{capacity, small_integer(capacity), false});
    case 4:
    case 5: return std::make_shared<Axis>(Axis{capacity, capacity - small_integer(capacity / 4), false});
    default: return full_axis(capacity);
  }
}

AxisRef Generator::some_axis(const Frame& others) {
  const int64_t room = std::max<int64_t>(1, kMaxVolume / element_count(capacities_of(others)));
  if (!axes_.empty() && random_.chance(0.5))
    if (AxisRef axis = random_.pick(axes_); axis->capacity <= room) return axis;
  static constexpr auto kCapacities =
      std::to_array<int64_t>({1, 2, 3, 4, 5, 7, 8, 12, 13, 16, 17, 24, 31, 32, 33, 48, 64, 70, 130});
  return axes_.emplace_back(new_axis(std::min(room, random_.pick(kCapacities))));
}

Frame Generator::some_frame() {
  Frame frame;
  for (int rank = random_.pick(std::array{0, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3}); rank > 0; --rank)
    frame.push_back(some_axis(frame));
  random_.shuffle(frame);
  return frame;
}

Value Generator::small_integer(int64_t limit) {
  Value mixed = random_.pick(scalars_) * 7 + random_.integer(0, 1000);
  if (random_.chance(0.15)) {
    const Value position = mixed % kSourceSize;
    mixed += sources_[2 * static_cast<size_t>(i32)].at({position, 1, position});
  }
  return mixed % (limit + 1);
}

RandomKernel random_kernel(uint64_t seed) { return Generator(seed).finish(); }

}  // namespace kw::fuzz
