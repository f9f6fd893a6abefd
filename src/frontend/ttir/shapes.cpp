// The operations that number or rearrange elements.
#include <numeric>

#include "frontend/ttir/importer.h"

namespace kw::ttir {
namespace {

/// Checks the result's type, which is the first operand's with `shape`.
void require_result(Site& site, const Shape& shape) {
  if (const Type wanted{site.type(0).dtype, site.type(0).is_pointer, shape}; site.result() != wanted)
    site.error("it gives {} where {} is expected", to_string(wanted), to_string(site.result()));
}

Data make_range(Site& site) {
  const int64_t start = site.integer("start"), end = site.integer("end");
  if (!holds_integer(i32, start) || !holds_integer(i32, end) || site.result().shape != Shape{end - start})
    site.error("{} does not hold the range from {} to {}", to_string(site.result()), start, end);
  return {
      site.out.apply(Opcode::add, {site.out.positions(end - start), site.out.number(i32, static_cast<double>(start))})};
}

/// A tensor that is held flat has all its elements, so each axis is written out in turn.
Value broadcast_flat(Emitter& out, Value tile, Shape from, const Shape& to) {
  for (int axis = 0; axis < std::ssize(to) && out.kernel().is_tile(tile); ++axis) {
    if (from[axis] == to[axis]) continue;
    Shape around = around_axis(from, axis);
    tile = out.reshape(tile, from, around);
    around[1] = from[axis] = to[axis];
    tile = out.reshape(out.expand(tile, around), around, from);
  }
  return tile;
}

Data broadcast(Site& site) {
  const Shape &from = site.type(0).shape, &to = site.result().shape;
  const bool fits = site.op.name == "tt.splat"
                        ? from.empty()
                        : std::ranges::equal(from, to, [](int64_t a, int64_t b) { return a == 1 || a == b; });
  if (!fits) site.error("{} does not broadcast to {}", to_string(site.type(0)), to_string(site.result()));
  require_result(site, to);
  return {changed(site.datum(0), [&](Value tile) {
    return from.size() > kMaxRank ? broadcast_flat(site.out, tile, from, to) : tile;
  })};
}

Data reshaped(Site& site, const Shape& to) {
  require_result(site, to);
  const Shape& from = site.type(0).shape;
  if (element_count(from) != element_count(to))
    site.error("{} and {} differ in size", to_string(site.type(0)), to_string(site.result()));
  return {changed(site.datum(0), [&](Value tile) { return site.out.reshape(tile, from, to); })};
}

Data expand_dims(Site& site) {
  Shape shape = site.type(0).shape;
  shape.insert(shape.begin() + site.axis(shape.size() + 1), 1);
  return reshaped(site, shape);
}

Data transpose(Site& site) {
  const Shape &from = site.type(0).shape, &order = site.attribute("order").numbers;
  Shape axes(from.size()), shape;
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes)) site.error("{} must name each axis once", kw::to_string(order));
  if (from.size() > kMaxRank) site.error("it cannot be imported for more than {} axes", kMaxRank);
  for (const int64_t axis : order) shape.push_back(from[axis]);
  require_result(site, shape);
  return {changed(site.datum(0), [&](Value tile) { return site.out.transpose(tile, {order.begin(), order.end()}); })};
}

/// The two operands, each as a tensor of `piece`, one after the other along `axis`.
Data concatenated(Site& site, const Shape& piece, int axis, const Shape& whole) {
  Emitter& out = site.out;
  if (site.type(0) != site.type(1)) site.error("{} and {} differ", to_string(site.type(0)), to_string(site.type(1)));
  require_result(site, whole);
  const auto concat = [&](Values parts) {
    for (Value& part : parts) part = out.expand(out.reshape(part, site.type(0).shape, piece), piece);
    const Value joined = out.value({.code = Opcode::concat, .operands = parts, .axis = axis});
    return out.reshape(joined, out.shape(joined), whole);
  };
  const Datum &a = site.datum(0), &b = site.datum(1);
  Datum result(concat({a.value, b.value}));
  result.tensors = union_of(a.tensors, b.tensors);
  if (result.is_pointer()) result.which = result.tensors.size() > 1 ? concat({a.which, b.which}) : a.which;
  return {result};
}

Data cat(Site& site) {
  const Shape piece{element_count(site.type(0).shape)};
  if (site.result().shape.empty() || element_count(site.result().shape) != 2 * piece[0])
    site.error("it must give twice the elements of {}", to_string(site.type(0)));
  return concatenated(site, piece, 0, site.result().shape);
}

/// The shape of a tile with the pairs that lie along the last axis of `shape`.
Shape as_pairs(const Shape& shape) { return shape.size() > kMaxRank ? Shape{element_count(shape) / 2, 2} : shape; }

Data join(Site& site) {
  Shape whole = site.type(0).shape;
  whole.push_back(2);
  Shape piece = as_pairs(whole);
  piece.back() = 1;
  return concatenated(site, piece, static_cast<int>(piece.size()) - 1, whole);
}

Data split(Site& site) {
  Emitter& out = site.out;
  const Shape& whole = site.type(0).shape;
  if (whole.empty() || whole.back() != 2) site.error("the last size of {} is not 2", to_string(site.type(0)));
  const Shape pairs = as_pairs(whole), half(whole.begin(), whole.end() - 1);
  require_result(site, half);
  Data halves;
  for (const Value offset : out.constants({0, 1}))
    halves.push_back(changed(site.datum(0), [&](Value tile) {
      if (!out.kernel().is_tile(tile)) return tile;
      const Value part =
          out.window(out.expand(out.reshape(tile, whole, pairs), pairs), static_cast<int>(pairs.size()) - 1, offset, 1);
      return out.reshape(part, out.shape(part), half);
    }));
  return halves;
}

/// Whether each index is from 0 up to, but not including, `size`.
Value within(Emitter& out, Value index, int64_t size) {
  const Value bound = out.number(index, static_cast<double>(size));
  return out.apply(Opcode::bit_and,
                   {out.apply(Opcode::le, {out.number(index, 0), index}), out.apply(Opcode::lt, {index, bound})});
}

Value as_index(Site& site, size_t position) {
  const Value index = site.operand(position, Reading::with_sign);
  return site.out.convert(index, promoted(site.out.dtype(index), i32));
}

/// An index out of range is no error. On a GPU it gives some value, which kernels then discard with a `where`.
Data gather(Site& site) {
  Emitter& out = site.out;
  const Shape &from = site.type(0).shape, &to = site.type(1).shape;
  const int axis = site.axis(std::min(from.size(), to.size())), rank = static_cast<int>(from.size());
  Shape line(to.size(), 1), expected = from;
  line[axis] = expected[axis] = to[axis];
  if (to != expected || rank > static_cast<int>(kMaxRank))
    site.error("it cannot index {} by {}", to_string(site.type(0)), to_string(site.type(1)));
  require_result(site, to);
  const Value source = site.full(0), index = as_index(site, 1);
  const auto through_memory = [&] {
    Values offsets;
    for (int other = 0; other < rank; ++other)
      offsets.push_back(other == axis ? out.expand(index, to) : out.positions(to[other], other, rank));
    return Values{out.gather(out.spill(source), offsets, within(out, index, from[axis]))};
  };
  const bool is_one_index = to[axis] == 1 && element_count(out.shape(index)) == 1;
  const bool is_ramp = out.shape(index) == line && out.ramp_start(index) && to[axis] <= from[axis];
  const auto noted = [&](Values results) {
    const bool is_slice = is_one_index || is_ramp;
    return Data{site.importer.note(
        {is_slice ? Construct::Kind::slice : Construct::Kind::gather, {source, index}, std::move(results), axis})[0]};
  };
  if (!is_one_index && !is_ramp) return noted(through_memory());
  const Value start = is_one_index ? out.reshape(index, out.shape(index), {}) : out.ramp_start(index).value();
  const Value offset = out.convert(start, i64), fits = within(out, offset, from[axis] - to[axis] + 1);
  const auto as_slice = [&] { return Values{out.window(source, axis, offset, to[axis])}; };
  if (const std::optional<int64_t> known = out.kernel().known(fits))
    return noted(*known != 0 ? as_slice() : through_memory());
  return noted(out.branch(fits, as_slice, through_memory));
}

/// It does not count what is out of range.
Data histogram(Site& site) {
  Emitter& out = site.out;
  const Shape &shape = site.type(0).shape, &bins = site.result().shape;
  if (bins.size() != 1) site.error("it gives one axis, not {}", to_string(site.result()));
  const Value index = out.expand(as_index(site, 0), shape);
  const Value counted = out.apply(
      Opcode::bit_and, {within(out, index, bins[0]), site.optional_operand(1).value_or(out.number(boolean, 1))});
  const int counts = out.spill(out.expand(out.number(i32, 0), bins));
  out.statement(out.masked(
      {.code = Opcode::scatter, .operands = {out.expand(out.number(i32, 1), shape), index}, .tensor = counts},
      counted));
  const Value result =
      out.value({.code = Opcode::load, .operands = out.constants({0, bins[0]}), .tensor = counts}, {i32, bins});
  site.importer.note({Construct::Kind::histogram, {index}, {result}});
  return {result};
}

}  // namespace

void add_shapes(Rules& rules) {
  rules.insert({{"tt.make_range", make_range},
                {"tt.splat", broadcast},
                {"tt.broadcast", broadcast},
                {"tt.unsplat", [](Site& site) { return reshaped(site, {}); }},
                {"tt.reshape", [](Site& site) { return reshaped(site, site.result().shape); }},
                {"tt.expand_dims", expand_dims},
                {"tt.trans", transpose},
                {"tt.cat", cat},
                {"tt.join", join},
                {"tt.split", split},
                {"tt.gather", gather},
                {"tt.histogram", histogram}});
}

}  // namespace kw::ttir
