#include "passes/affine.h"

#include <numeric>

#include "analysis/axes.h"
#include "ir/faults.h"
#include "ir/typing.h"

namespace kw::passes {
namespace {

constexpr int kMaxDepth = 64;
// No tensor has this many elements on an axis. Numbers are held within it, so that sums of them cannot overflow.
constexpr int64_t kFarOffset = int64_t{1} << 60, kFarStride = int64_t{1} << 40;
constexpr int64_t kLongestStridedAxis = int64_t{1} << 19;

bool is_index_type(DType dtype) { return dtype == i32 || dtype == i64; }

bool only_rearranges(const Kernel& kernel, const Op& op) {
  return op.code == Opcode::broadcast || op.code == Opcode::transpose || op.code == Opcode::slice ||
         (op.code == Opcode::reshape && !regroups(kernel, op));
}

void inherit_conditions(Affine& form, const Affine& other) {
  form.widened.insert(other.widened.begin(), other.widened.end());
  for (const Value guard : other.guards)
    if (std::ranges::count(form.guards, guard) == 0) form.guards.push_back(guard);
}

/// Adds and drops axes of capacity 1. The others stay in order.
Value with_axes_at(Builder& out, Value tile, const AxisMap& axes, int rank) {
  Kernel& kernel = out.kernel();
  Type type{kernel.type(tile).dtype, Shape(rank, 1)};
  Values extents(rank, kernel.constant(1));
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis] == kAnyAxis) continue;
    type.shape[axes[axis]] = kernel.type(tile).shape[axis];
    extents[axes[axis]] = kernel[tile].extents[axis];
  }
  return type == kernel.type(tile) ? tile : out.tile({Opcode::reshape, {tile}}, type, extents);
}

}  // namespace

Value arranged(Builder& out, Value tile, const AxisMap& axes, int rank) {
  AxisMap targets, packed;
  for (const int axis : axes) {
    packed.push_back(axis == kAnyAxis ? kAnyAxis : static_cast<int>(targets.size()));
    if (axis != kAnyAxis) targets.push_back(axis);
  }
  if (std::ranges::is_sorted(targets)) return with_axes_at(out, tile, axes, rank);
  tile = with_axes_at(out, tile, packed, static_cast<int>(targets.size()));
  Op transpose{.code = Opcode::transpose, .operands = {tile}, .order = std::vector<int>(targets.size())};
  std::iota(transpose.order.begin(), transpose.order.end(), 0);
  std::ranges::sort(transpose.order, {}, [&](int axis) { return targets[axis]; });
  Values extents;
  for (const int axis : transpose.order) extents.push_back(out.kernel()[tile].extents[axis]);
  std::ranges::sort(targets);
  return with_axes_at(out, out.tile(std::move(transpose), {}, extents), targets, rank);
}

AccessBox::AccessBox(Builder& out, const IndexFacts& facts, Shape capacities, Values extents, int leading,
                     std::optional<Value> mask)
    : out_(out),
      kernel_(out.kernel()),
      facts_(facts),
      capacities_(std::move(capacities)),
      starts_(extents.size(), constant(0)),
      extents_(std::move(extents)),
      leading_(leading) {
  for (size_t axis = 0; axis < capacities_.size(); ++axis)
    is_sound_ = is_sound_ && (capacities_[axis] > 1 || kernel_.known(extents_[axis]) == 1);
  is_sound_ = is_sound_ && element_count(capacities_) > 1;
  if (mask && is_sound_) apply_mask(*mask);
}

void AccessBox::assume_one_period() {
  assumes_one_period_ = true;
  known_.clear();
}

Value AccessBox::constant(int64_t number, DType dtype) const {
  return kernel_.constant(dtype, number_from_integer(number, dtype));
}

/// On scalars, and on tiles that have the access's axes.
Value AccessBox::apply(Opcode code, Values operands) {
  const Value result = out_.fold(code, std::move(operands));
  const Shape shape = kernel_.type(result).shape;
  Values extents;
  for (size_t axis = 0; axis < shape.size(); ++axis) extents.push_back(shape[axis] > 1 ? extents_[axis] : constant(1));
  kernel_[result].extents = extents;
  return result;
}

Value AccessBox::convert(Value source, DType dtype) {
  if (kernel_.type(source).dtype == dtype) return source;
  const Value result = out_.fold({Opcode::cast, {source}}, {dtype});
  kernel_[result].extents = kernel_[source].extents;
  return result;
}

Value AccessBox::clamped(Value value, int64_t limit) {
  return apply(Opcode::max, {apply(Opcode::min, {value, constant(limit)}), constant(-limit)});
}

bool AccessBox::is_uniform(const Affine& form) const {
  return !form.rest && std::ranges::all_of(form.strides, [&](Value stride) { return is_zero(stride); });
}

bool AccessBox::depends_on(std::optional<Value> tile, int axis) const {
  return tile && kernel_.is_tile(*tile) && kernel_.type(*tile).shape[axis] > 1;
}

bool AccessBox::is_free(const Affine& form, int axis) const {
  return capacities_[axis] > 1 && !depends_on(form.rest, axis) && !depends_on(mask_, axis);
}

AccessBox::Place AccessBox::place_of(Value operand) const {
  Place place;
  const Shape shape = kernel_.type(operand).shape;
  for (int axis = 0; axis < std::ssize(shape); ++axis)
    place.push_back({shape[axis] > 1 ? axis + leading_ - static_cast<int>(shape.size()) : kAnyAxis, constant(0)});
  return place;
}

AccessBox::Place AccessBox::place_of(const Op& op, size_t position, const Place& result) {
  Place place;
  for (int axis = 0; axis < kernel_.type(op.operands[position]).rank(); ++axis) {
    if (op.code == Opcode::slice) {
      place.push_back({result[axis].axis, apply(Opcode::add, {result[axis].offset, kernel_.offsets(op)[axis]})});
    } else {
      const std::optional<int> same = axis_in_result(kernel_, op, position, axis);
      place.push_back(same ? result[*same] : Coordinate{kAnyAxis, constant(0)});
    }
  }
  return place;
}

Value AccessBox::start_of(const Coordinate& coordinate) {
  return coordinate.axis == kAnyAxis ? coordinate.offset
                                     : apply(Opcode::add, {coordinate.offset, starts_[coordinate.axis]});
}

void AccessBox::split_mask(const Term& term, std::vector<Term>& terms, int depth) {
  constexpr size_t kMaxTerms = 64;
  const Op* op = facts_.definitions[term.tile];
  const bool may_split = op != nullptr && kernel_.is_tile(term.tile) && has_unit_axes_full(kernel_, term.tile) &&
                         depth < kMaxDepth / 4 && terms.size() < kMaxTerms;
  const auto split = [&](size_t position, bool negates) {
    split_mask({op->operands[position], place_of(*op, position, term.place), term.is_negated != negates}, terms,
               depth + 1);
  };
  if (may_split && op->code == (term.is_negated ? Opcode::bit_or : Opcode::bit_and)) {
    split(0, false);
    split(1, false);
  } else if (may_split && only_rearranges(kernel_, *op)) {
    split(0, false);
  } else if (may_split &&
             (op->code == Opcode::bit_not || (op->code == Opcode::bit_xor && kernel_.known(op->operands[1]) == 1))) {
    split(0, true);
  } else if (std::ranges::count(terms, term) == 0) {
    terms.push_back(term);
  }
}

void AccessBox::apply_mask(Value mask) {
  std::vector<Term> terms;
  split_mask({mask, place_of(mask), false}, terms, 0);
  const auto value_of = [&](const Term& term) {
    const Affine form = opaque(term.tile, term.place);
    const Value value = form.rest.value_or(form.base);
    return term.is_negated ? apply(Opcode::bit_not, {value}) : value;
  };
  Value any = constant(1, boolean);
  std::vector<Term> others;
  int bounded =
      static_cast<int>(std::ranges::find_if(capacities_, [](int64_t size) { return size > 1; }) - capacities_.begin());
  for (const Term& term : terms) {
    const auto found = facts_.runs.find(term.tile);
    if (std::ranges::all_of(term.place, [](const Coordinate& each) { return each.axis == kAnyAxis; })) {
      any = apply(Opcode::bit_and, {any, value_of(term)});
    } else if (found == facts_.runs.end() || term.place[found->second.axis].axis == kAnyAxis ||
               (term.is_negated && found->second.begin.has_value() == found->second.end.has_value())) {
      others.push_back(term);
    } else {
      auto [along, begin, end] = found->second;
      if (term.is_negated) std::swap(begin, end);
      const auto [axis, offset] = term.place[along];
      if (begin) starts_[axis] = apply(Opcode::max, {starts_[axis], apply(Opcode::sub, {*begin, offset})});
      if (end) extents_[axis] = apply(Opcode::min, {extents_[axis], apply(Opcode::sub, {*end, offset})});
    }
  }
  extents_[bounded] = apply(Opcode::select, {any, extents_[bounded], constant(0)});
  for (size_t axis = 0; axis < extents_.size(); ++axis)
    extents_[axis] = apply(Opcode::max, {apply(Opcode::sub, {extents_[axis], starts_[axis]}), constant(0)});
  for (const Term& term : others) mask_ = mask_ ? apply(Opcode::bit_and, {*mask_, value_of(term)}) : value_of(term);
}

Affine AccessBox::uniform(Value scalar, bool is_natural) const {
  return {scalar, Values(capacities_.size(), constant(0, kernel_.type(scalar).dtype)), {}, is_natural};
}

Affine AccessBox::opaque(Value tile, const Place& place) {
  if (place.empty()) return uniform(tile);
  is_sound_ = is_sound_ && has_unit_axes_full(kernel_, tile);
  Op slice{Opcode::slice, {tile}};
  Type type{kernel_.type(tile).dtype};
  Values extents;
  AxisMap axes;
  for (const Coordinate& coordinate : place) {
    slice.operands.push_back(start_of(coordinate));
    axes.push_back(coordinate.axis);
    type.shape.push_back(coordinate.axis == kAnyAxis ? 1 : capacities_[coordinate.axis]);
    extents.push_back(coordinate.axis == kAnyAxis ? constant(1) : extents_[coordinate.axis]);
  }
  const bool is_whole =
      type == kernel_.type(tile) && extents == kernel_[tile].extents &&
      std::ranges::all_of(std::span(slice.operands).subspan(1), [&](Value at) { return is_zero(at); });
  slice.operands.insert(slice.operands.end(), extents.begin(), extents.end());
  if (!is_whole) tile = out_.tile(std::move(slice), type, extents);
  if (element_count(type.shape) == 1) return uniform(out_.value({Opcode::reshape, {tile}}));
  Affine form = uniform(constant(0, type.dtype));
  form.rest = arranged(out_, tile, axes, static_cast<int>(capacities_.size()));
  return form;
}

Affine AccessBox::read(Value value, const Place& place, int depth) {
  if (!kernel_.is_tile(value)) return uniform(value, kernel_.known(value) >= 0 || facts_.naturals.contains(value));
  if (const auto found = known_.find({value, place}); found != known_.end()) return found->second;
  const Op* op = facts_.definitions[value];
  std::optional<Affine> form;
  if (op == nullptr || depth == kMaxDepth || !has_unit_axes_full(kernel_, value)) {
  } else if (only_rearranges(kernel_, *op)) {
    form = read(op->operands[0], place_of(*op, 0, place), depth + 1);
  } else if (const DType dtype = kernel_.type(value).dtype; op->code == Opcode::iota && is_index_type(dtype)) {
    form = uniform(convert(start_of(place[0]), dtype), true);
    if (place[0].axis != kAnyAxis) form->strides[place[0].axis] = constant(1, dtype);
  } else if (is_map(op->code) && is_index_type(dtype) && is_index_type(kernel_.type(op->operands.back()).dtype)) {
    std::vector<Affine> operands;
    operands.reserve(op->operands.size());
    for (size_t i = 0; i < op->operands.size(); ++i)
      operands.push_back(read(op->operands[i], place_of(*op, i, place), depth + 1));
    form = read_map(*op, operands);
  }
  // The tile itself is there already, perhaps outside a loop.
  const auto is_only_rest = [&] {
    return form->rest && is_zero(form->base) && form->guards.empty() &&
           std::ranges::all_of(form->strides, [&](Value stride) { return is_zero(stride); });
  };
  return known_[{value, place}] = form && !is_only_rest() ? *form : opaque(value, place);
}

std::optional<Affine> AccessBox::read_map(const Op& op, const std::vector<Affine>& operands) {
  const DType dtype = kernel_.type(op.result()).dtype;
  const Affine &a = operands.front(), &b = operands.back();
  const auto times = [&](const Affine& form, int64_t factor) {
    return scaled(form, uniform(constant(factor, dtype), factor >= 0));
  };
  if (op.code == Opcode::add) return sum(a, b);
  if (op.code == Opcode::sub) return sum(a, times(b, -1));
  if (op.code == Opcode::neg) return times(a, -1);
  if (op.code == Opcode::mul && is_uniform(a)) return scaled(b, a);
  if (op.code == Opcode::mul && is_uniform(b)) return scaled(a, b);
  if (op.code == Opcode::cast && !op.rounding) return converted(a, dtype);
  if (const int64_t bits = kernel_.known(op.operands.back()).value_or(-1);
      op.code == Opcode::shl && bits >= 0 && bits < bits_of(dtype) - 1)
    return times(a, int64_t{1} << bits);
  if (std::ranges::all_of(operands, [&](const Affine& form) { return is_uniform(form); })) {
    Op scalar{.code = op.code, .rounding = op.rounding};
    for (const Affine& form : operands) scalar.operands.push_back(form.base);
    Affine result = uniform(out_.fold(std::move(scalar), {dtype}));
    for (const Affine& form : operands) inherit_conditions(result, form);
    return result;
  }
  return assumes_one_period_ ? within_a_period(op, a, b) : std::nullopt;
}

Affine AccessBox::sum(Affine a, const Affine& b) {
  a.base = apply(Opcode::add, {a.base, b.base});
  for (size_t axis = 0; axis < a.strides.size(); ++axis)
    a.strides[axis] = apply(Opcode::add, {a.strides[axis], b.strides[axis]});
  const DType dtype = kernel_.type(a.base).dtype;
  if (b.rest) a.rest = a.rest ? apply(Opcode::add, {convert(*a.rest, dtype), convert(*b.rest, dtype)}) : b.rest;
  a.is_natural = a.is_natural && b.is_natural;
  inherit_conditions(a, b);
  return a;
}

Affine AccessBox::scaled(Affine form, const Affine& factor) {
  form.base = apply(Opcode::mul, {form.base, factor.base});
  for (Value& stride : form.strides) stride = apply(Opcode::mul, {stride, factor.base});
  if (form.rest) form.rest = apply(Opcode::mul, {convert(*form.rest, kernel_.type(form.base).dtype), factor.base});
  form.is_natural = is_zero(form.base) || (form.is_natural && factor.is_natural);
  inherit_conditions(form, factor);
  return form;
}

/// A rest stays narrow for as long as it can, so that it is the tile that the kernel has anyway.
Affine AccessBox::converted(Affine form, DType dtype) {
  const bool widens = bits_of(dtype) > bits_of(kernel_.type(form.base).dtype);
  if (widens) settle(form);
  const bool has_strides = !std::ranges::all_of(form.strides, [&](Value stride) { return is_zero(stride); });
  if (widens && form.rest && !has_strides)
    form.rest = apply(Opcode::add, {*form.rest, std::exchange(form.base, constant(0, kernel_.type(form.base).dtype))});
  if (!widens && form.rest) form.rest = convert(*form.rest, dtype);
  form.base = convert(form.base, dtype);
  for (Value& stride : form.strides) stride = convert(stride, dtype);
  if (widens && has_strides) {
    widened_.push_back(form);
    form.widened.insert(widened_.size() - 1);
  }
  return form;
}

std::optional<Affine> AccessBox::within_a_period(const Op& op, Affine form, const Affine& divisor) {
  const bool is_remainder = op.code == Opcode::rem || op.code == Opcode::mod;
  if ((!is_remainder && op.code != Opcode::quot && op.code != Opcode::div) || form.rest || !is_uniform(divisor))
    return std::nullopt;
  Value reach = constant(0);
  int64_t longest = 0;
  for (size_t axis = 0; axis < capacities_.size(); ++axis) {
    const int64_t stride = kernel_.known(form.strides[axis]).value_or(-1);
    if (stride < 0 || stride > INT32_MAX) return std::nullopt;
    longest += stride * (capacities_[axis] - 1);
    const Value last = apply(Opcode::sub, {extents_[axis], constant(1)});
    reach = apply(Opcode::add, {reach, apply(Opcode::mul, {last, constant(stride)})});
  }
  if (kernel_.known(divisor.base).value_or(INT64_MAX) <= longest) return std::nullopt;
  const DType dtype = kernel_.type(form.base).dtype;
  const Value first = convert(form.base, i64), period = convert(divisor.base, i64);
  const Value phase = apply(Opcode::rem, {first, period});
  form.guards.insert(form.guards.end(),
                     {apply(Opcode::le, {constant(0), first}), apply(Opcode::lt, {constant(0), period}),
                      apply(Opcode::le, {reach, apply(Opcode::sub, {constant(greatest_integer(dtype)), first})}),
                      apply(Opcode::lt, {reach, apply(Opcode::sub, {period, phase})})});
  inherit_conditions(form, divisor);
  form.base = convert(is_remainder ? phase : apply(Opcode::quot, {first, period}), dtype);
  if (!is_remainder) std::ranges::fill(form.strides, constant(0, dtype));
  return form;
}

void AccessBox::move_into_rest(Affine& form, int axis) {
  if (is_zero(form.strides[axis]) || capacities_[axis] == 1) return;
  const DType dtype = kernel_.type(form.base).dtype;
  const Value ramp = out_.tile({Opcode::iota, {extents_[axis]}}, {dtype, {capacities_[axis]}}, {extents_[axis]});
  const Value part = apply(Opcode::mul, {arranged(out_, ramp, {axis}, static_cast<int>(capacities_.size())),
                                         std::exchange(form.strides[axis], constant(0, dtype))});
  form.rest = form.rest ? apply(Opcode::add, {convert(*form.rest, dtype), part}) : part;
}

void AccessBox::settle(Affine& form) {
  for (int axis = 0; axis < std::ssize(capacities_); ++axis) {
    const bool is_short = capacities_[axis] <= kLongestStridedAxis || kernel_.known(form.strides[axis]) == 1;
    if (!is_free(form, axis) || !is_short) move_into_rest(form, axis);
  }
}

Affine AccessBox::offsets(Value tile) {
  Affine form = converted(read(tile, place_of(tile)), i64);
  settle(form);
  return form;
}

Value AccessBox::values_without(Affine form, int axis) {
  for (int other = 0; other < std::ssize(capacities_); ++other)
    if (other != axis) move_into_rest(form, other);
  return form.rest ? apply(Opcode::add, {convert(*form.rest, i64), form.base}) : form.base;
}

AccessBox::Span AccessBox::span_of(Affine form) {
  const Value base = clamped(form.base, kFarOffset);
  Span span{base, base, constant(0, boolean)};
  for (size_t axis = 0; axis < extents_.size(); ++axis) {
    span.is_empty = apply(Opcode::bit_or, {span.is_empty, apply(Opcode::le, {extents_[axis], constant(0)})});
    const Value last = apply(Opcode::max, {apply(Opcode::sub, {extents_[axis], constant(1)}), constant(0)});
    const Value reach = apply(Opcode::mul, {last, clamped(form.strides[axis], kFarStride)});
    span.least = apply(Opcode::add, {span.least, apply(Opcode::min, {reach, constant(0)})});
    span.greatest = apply(Opcode::add, {span.greatest, apply(Opcode::max, {reach, constant(0)})});
  }
  if (!form.rest && !mask_) return span;
  const Value least = out_.extreme(Opcode::min, form.rest.value_or(constant(0)), mask_);
  const Value greatest = out_.extreme(Opcode::max, form.rest.value_or(constant(0)), mask_);
  return {apply(Opcode::add, {span.least, clamped(least, kFarOffset)}),
          apply(Opcode::add, {span.greatest, clamped(greatest, kFarOffset)}),
          apply(Opcode::bit_or, {span.is_empty, apply(Opcode::lt, {greatest, least})})};
}

Value AccessBox::extreme(Opcode combiner, const Affine& form) {
  const Span span = span_of(form);
  return apply(Opcode::select, combiner == Opcode::min ? Values{span.is_empty, constant(INT64_MAX), span.least}
                                                       : Values{span.is_empty, constant(INT64_MIN), span.greatest});
}

/// The range is that of a signed type whose greatest value is `limit`.
void AccessBox::check_fits(const Affine& form, int64_t limit) {
  const Span span = span_of(form);
  const Value is_low = apply(Opcode::lt, {span.least, constant(-limit - 1)});
  const Value fits = apply(Opcode::bit_and, {apply(Opcode::le, {constant(-limit - 1), span.least}),
                                             apply(Opcode::le, {span.greatest, constant(limit)})});
  out_.check(apply(Opcode::bit_or, {span.is_empty, fits}), faults::index_overflows(),
             {apply(Opcode::select, {is_low, span.least, span.greatest})});
}

void AccessBox::check(const Affine& form) {
  for (const size_t part : form.widened) check_fits(widened_[part], INT32_MAX);
}

std::optional<Run> AccessBox::run_of(const Op& comparison) {
  if (!is_sound_ || !is_index_type(kernel_.type(comparison.operands[0]).dtype)) return std::nullopt;
  Affine ramp = offsets(comparison.operands[0]), limit = offsets(comparison.operands[1]);
  bool is_upper_limit = true;
  if (is_uniform(ramp)) {
    std::swap(ramp, limit);
    is_upper_limit = false;
  }
  const auto moves = [&](Value stride) { return !is_zero(stride); };
  const auto axis = static_cast<int>(std::ranges::find_if(ramp.strides, moves) - ramp.strides.begin());
  if (!is_sound_ || !is_uniform(limit) || ramp.rest || std::ranges::count_if(ramp.strides, moves) != 1)
    return std::nullopt;
  int64_t stride = kernel_.known(ramp.strides[axis]).value_or(0);
  if (stride == 0 || stride < -kFarStride || stride > kFarStride) return std::nullopt;

  check(ramp);
  check(limit);
  check_fits(ramp, kFarOffset - 1);
  Run run{axis};
  if (comparison.code == Opcode::le && !is_upper_limit && ramp.is_natural && stride > 0 && is_zero(limit.base)) {
    out_.check(apply(Opcode::le, {constant(0), ramp.base}), faults::index_overflows(), {ramp.base});
    return run;
  }
  Value gap = apply(Opcode::sub, {clamped(limit.base, 2 * kFarOffset), clamped(ramp.base, kFarOffset)});
  if (stride < 0) {
    stride = -stride;
    gap = apply(Opcode::neg, {gap});
    is_upper_limit = !is_upper_limit;
  }
  // The first position at which the ramp has reached the limit, or passed it.
  const auto first = [&](bool passed) {
    const Value rounded_up = apply(Opcode::add, {gap, constant(passed ? stride : stride - 1)});
    return out_.clamp(apply(Opcode::div, {rounded_up, constant(stride)}), constant(capacities_[axis]));
  };
  const bool is_strict = comparison.code == Opcode::lt;
  if (comparison.code == Opcode::eq || is_upper_limit) run.end = first(!is_strict);
  if (comparison.code == Opcode::eq || !is_upper_limit) run.begin = first(is_strict);
  return run;
}

}  // namespace kw::passes
