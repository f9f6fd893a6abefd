#include "passes/partials.h"

#include <cfloat>

#include "analysis/cost.h"
#include "ir/evaluate.h"

namespace kw::passes {
namespace {

Value lowest_finite(Kernel& kernel, DType dtype) {
  return kernel.constant(dtype, Number::of_real(dtype == f64 ? -DBL_MAX : -FLT_MAX));
}

/// The same elements in another shape, which differs only in axes of 1.
Value with_unit_axes(Builder& out, Value tile, const Shape& shape) {
  const ValueInfo info = out.kernel()[tile];
  if (info.type.shape == shape || info.type.is_scalar()) return tile;
  Values extents(shape.size(), out.kernel().constant(1));
  for (size_t to = 0, from = 0; to < shape.size(); ++to) {
    if (shape[to] == 1) continue;
    while (info.type.shape[from] == 1) ++from;
    extents[to] = info.extents[from++];
  }
  return out.tile({Opcode::reshape, {tile}}, {info.type.dtype, shape}, extents);
}

}  // namespace

Parts::Parts(Builder& out, const analysis::Range& range, Value most, int64_t fewest_trips) : whole(range) {
  Kernel& kernel = out.kernel();
  const Value span = out.map(Opcode::sub, {out.map(Opcode::max, {range.end, range.begin}), range.begin});
  const Value trips = out.map(Opcode::max, {divide_up(out, span, range.step), kernel.constant(1)});
  // Few parts are made an even number, since cores nearly always are.
  const Value one = kernel.constant(1);
  const Value wanted = out.map(Opcode::min, {divide_up(out, trips, kernel.constant(fewest_trips)), most});
  const Value even = out.map(Opcode::add, {wanted, out.map(Opcode::bit_and, {wanted, one})});
  const Value parts =
      out.map(Opcode::select, {out.map(Opcode::lt, {one, wanted}), out.map(Opcode::min, {even, most}), one});
  const Value share = divide_up(out, trips, parts);
  length = out.map(Opcode::mul, {share, range.step});
  count = divide_up(out, trips, share);
}

Values Parts::range_of(Builder& out, Value part) const {
  const Value begin = out.map(Opcode::add, {whole.begin, out.map(Opcode::mul, {part, length})});
  const Value is_last = out.map(Opcode::eq, {out.map(Opcode::add, {part, out.kernel().constant(1)}), count});
  const Value end = out.map(Opcode::select, {is_last, whole.end, out.map(Opcode::add, {begin, length})});
  // These change nothing, but keep the bounds that later passes know for the index.
  return {out.map(Opcode::max, {begin, whole.begin}), out.map(Opcode::min, {end, whole.end}), whole.step};
}

int64_t fewest_trips(const Kernel& kernel, const Op& loop, double work) {
  // On few cores a split is pure cost. This holds that to about 3% in attention, where 32 would make it 12%.
  constexpr double kWorkPerPartial = 256;
  double elements = 0;
  for (const Value result : loop.results) elements += static_cast<double>(element_count(kernel.type(result).shape));
  const double trip = std::max(1.0, estimate_work(kernel, loop.blocks[0]));
  return static_cast<int64_t>(std::ceil(std::max(work, kWorkPerPartial * elements) / trip));
}

Partials::Partials(Builder& out, const Op& loop, std::vector<Total> totals, Value rows)
    : kernel_(out.kernel()), totals_(std::move(totals)) {
  for (const Value result : loop.results) {
    const Type type = kernel_.type(result);
    TensorInfo tensor{"partial.totals", type.dtype, Role::local, 1 + type.rank()};
    for (int copy = 2; std::ranges::count(kernel_.tensors, tensor.name, &TensorInfo::name) > 0; ++copy)
      tensor.name = fmt::format("partial.totals.{}", copy);
    tensor.unit_axis = type.rank() == 0 ? 0 : 1 + innermost_axis(type.shape);
    tensor.memory = static_cast<int>(kernel_.tensors.size());
    Values sizes{rows};
    for (const int64_t size : type.shape) sizes.push_back(kernel_.constant(size));
    tensors_.push_back(out.declare(tensor, sizes));
  }
}

Value Partials::identity_of(size_t slot, DType dtype) const {
  const Total& total = totals_[slot];
  // A part whose scores are all minus infinity cannot count on an earlier maximum.
  if (total.needs_floor) return lowest_finite(kernel_, dtype);
  // +0 would turn a sum of negative zeros into +0.
  const bool is_sum = total.combiner == Opcode::add && is_float(dtype);
  return kernel_.constant(dtype, is_sum ? Number::of_real(-0.0) : identity(total.combiner, dtype));
}

Window Partials::place_of(Value row, Value like) const {
  Window window = Window::of(kernel_, like);
  window.offsets.insert(window.offsets.begin(), row);
  return window;
}

Values Partials::run_part(Builder& out, Op loop, const Values& range, std::optional<Value> is_first) const {
  std::ranges::copy(range, loop.operands.begin());
  for (size_t slot = 0; slot < totals_.size(); ++slot) {
    Value& start = loop.operands[kRangeOperands + slot];
    const ValueInfo info = kernel_[start];
    const Value neutral = identity_of(slot, info.type.dtype);
    Op spread{Opcode::broadcast, {neutral}};
    std::ranges::copy(info.extents, std::back_inserter(spread.operands));
    if (is_first) spread = {Opcode::select, {*is_first, start, neutral}};
    start = info.type.is_scalar() && !is_first ? neutral : out.tile(std::move(spread), info.type, info.extents);
    kernel_[loop.results[slot] = kernel_.add_value(info.type)].extents = info.extents;
  }
  Values results = loop.results;
  out.statement(std::move(loop));
  return results;
}

void Partials::store(Builder& out, const Values& results, Value row) const {
  for (size_t slot = 0; slot < results.size(); ++slot)
    store_window(out, tensors_[slot], results[slot], place_of(row, results[slot]).offsets);
}

Values Partials::load(Builder& out, const Values& like, Value row) const {
  Values totals;
  for (size_t slot = 0; slot < like.size(); ++slot)
    totals.push_back(load_window(out, tensors_[slot], place_of(row, like[slot])));
  return totals;
}

Values Partials::combine(Builder& out, const Values& initial, Value begin, Value end, bool are_before) const {
  Values totals = initial;
  const auto map = [&](Opcode code, const Values& operands, size_t slot) {
    return out.tile({code, operands}, {}, Values(kernel_[initial[slot]].extents));
  };
  const auto load = [&](size_t slot, Value row) {
    return load_window(out, tensors_[slot], place_of(row, initial[slot]));
  };
  const auto fold = [&](size_t slot, Value start, const std::function<Value(Value row)>& term) {
    totals[slot] = out.loop({begin, end, kernel_.constant(1)}, {start}, [&](Value row, const Values& carried) {
      kernel_[carried[0]].extents = kernel_[initial[slot]].extents;
      if (are_before)
        row = out.map(Opcode::sub,
                      {out.map(Opcode::sub, {end, kernel_.constant(1)}), out.map(Opcode::sub, {row, begin})});
      Values operands(2, term(row));
      operands[totals_[slot].position ^ (are_before ? 1 : 0)] = carried[0];
      return Values{map(totals_[slot].combiner, operands, slot)};
    })[0];
    kernel_[totals[slot]].extents = kernel_[initial[slot]].extents;
  };
  for (size_t slot = 0; slot < totals.size(); ++slot)
    if (!totals_[slot].decay) fold(slot, initial[slot], [&](Value row) { return load(slot, row); });
  for (size_t slot = 0; slot < totals.size(); ++slot) {
    const std::optional<Decay>& decay = totals_[slot].decay;
    if (!decay) continue;
    const size_t maximum = decay->maximum;
    const Value base =
        map(Opcode::max, {totals[maximum], lowest_finite(kernel_, kernel_.type(totals[maximum]).dtype)}, maximum);
    const auto rescaled = [&](Value sum, Value own_maximum) {
      Value growth = map(Opcode::sub, {own_maximum, base}, maximum);
      if (decay->rate != 1)
        growth = map(Opcode::mul, {growth, kernel_.constant(kernel_.type(base).dtype, Number::of_real(decay->rate))},
                     maximum);
      const Value factor = map(decay->exponential, {growth}, maximum);
      return map(Opcode::mul, {sum, with_unit_axes(out, factor, decay->shape)}, slot);
    };
    fold(slot, rescaled(initial[slot], initial[maximum]), [&](Value row) {
      const Value sum = load(slot, row);
      return rescaled(sum, load(maximum, row));
    });
  }
  return totals;
}

}  // namespace kw::passes
