#include "backend/triton/lower/memory.h"

#include "backend/triton/lower/arithmetic.h"
#include "support/ranges.h"

namespace kw::triton {
namespace {

using ir::Opcode;

bool is_same_passing(const Passing& a, const Passing& b) {
  return std::tie(a.kind, a.tensor, a.axis, a.value) == std::tie(b.kind, b.tensor, b.axis, b.value);
}

}  // namespace

DType stored_type(DType dtype) { return dtype == boolean ? i8 : held_type(dtype); }

Shape Outline::held_shape() const {
  Shape shape = capacities;
  std::erase(shape, 1);
  return shape;
}

int Outline::held_axis(int axis) const {
  return axis - static_cast<int>(std::count(capacities.begin(), capacities.begin() + axis, 1));
}

Term Outline::aligned(Term held, const Shape& own, std::optional<int> end) const {
  Shape shape(held_shape().size(), 1);
  const int first = end.value_or(static_cast<int>(capacities.size())) - static_cast<int>(own.size());
  for (int axis = 0; axis < std::ssize(own); ++axis)
    if (own[axis] > 1) shape[held_axis(first + axis)] = own[axis];
  return held.reshaped(shape);
}

Term Outline::positions(Code& code, int axis) const {
  if (capacities[axis] == 1) return code.integer(0, i32);
  return aligned(code.arange(capacities[axis]), {capacities[axis]}, axis + 1);
}

Term Outline::within(Code& code, int axis) const {
  if (extents[axis].known() >= capacities[axis]) return code.truth(true);
  return capacities[axis] == 1 ? extents[axis] > 0 : positions(code, axis) < extents[axis].to(i32);
}

Term Outline::selects_within(Code& code, int axis) const {
  const Term mask = within(code, axis);
  if (!mask.is_tile() || !is_ascend(code.target) || capacities[axis] > kExactInFloat32) return mask;
  return positions(code, axis).to(f32) < extents[axis].to(f32);
}

Term Outline::mask(Term gate) const {
  Code& code = *gate.code;
  std::optional<int> gated;
  for (int axis = 0; axis < std::ssize(capacities); ++axis) {
    if (capacities[axis] == 1) gate = gate & within(code, axis);
    if (capacities[axis] > 1 && (!gated || extents[*gated].known() >= capacities[*gated])) gated = axis;
  }
  if (!gated) return gate;
  Outline outline = *this;
  outline.extents[*gated] = where(gate, extents[*gated], 0);
  Term mask = code.truth(true);
  for (int axis = 0; axis < std::ssize(capacities); ++axis)
    if (capacities[axis] > 1) mask = mask & outline.within(code, axis);
  return mask;
}

Term Memory::parameter(const Passing& passing, const std::string& name, DType dtype) {
  for (size_t i = 0; i < program_.passing.size(); ++i)
    if (is_same_passing(program_.passing[i], passing)) return code_.term(program_.code.parameters[i].scalar);
  program_.passing.push_back(passing);
  const ir::Value value = program_.code.add_value({dtype});
  program_.code[value].name = name;
  program_.code.parameters.push_back({.scalar = value});
  return code_.term(value);
}

int Memory::pointer(const Passing& passing, const std::string& name, DType dtype, int memory) {
  ir::Kernel& code = program_.code;
  for (size_t i = 0; i < program_.passing.size(); ++i)
    if (is_same_passing(program_.passing[i], passing) && code.tensors[code.parameters[i].tensor].dtype == dtype)
      return code.parameters[i].tensor;
  program_.passing.push_back(passing);
  const int index = code_.builder().tensor(name, dtype, ir::Role::inout, {code.constant(INT64_MAX)});
  code.tensors[index].unit_axis = 0;
  code.tensors[index].memory = memory;
  return index;
}

int Memory::pointer_to(int tensor) {
  const int root = kernel_.root(tensor);
  return pointer({Passing::Kind::pointer, root}, kernel_.tensors[root].name, stored_type(kernel_.tensors[tensor].dtype),
                 kernel_.tensors[tensor].memory);
}

Terms Memory::row_major(const Terms& sizes) {
  Terms strides(sizes.size(), code_.integer(1));
  for (size_t axis = sizes.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * sizes[axis];
  return strides;
}

void Memory::add_passed(int tensor, const Terms& sizes) {
  const ir::TensorInfo& info = kernel_.tensors[tensor];
  if (info.block > 0)
    ir::fail_at(info.location, "`{}` is in NZ, which Triton cannot address; pass it in ND", info.name);
  Place& place = places_[tensor] = {code_.integer(0), row_major(sizes)};
  for (int axis = 0; axis < info.rank && info.role != ir::Role::local && info.role != ir::Role::list; ++axis)
    place.strides.push_back(axis == info.unit_axis ? code_.integer(1)
                                                   : parameter({Passing::Kind::stride, tensor, axis},
                                                               fmt::format("{}_stride{}", info.name, axis)));
}

void Memory::declare(const ir::Op& op, const Terms& operands, Term gate) {
  const ir::TensorInfo& info = kernel_.tensors[op.tensor];
  Place place;
  if (op.code == Opcode::alloc) {
    place.strides = row_major(operands);
    const bool is_fixed = std::ranges::all_of(operands, [](Term size) { return size.known() >= 0; });
    const int64_t count = is_fixed ? element_count(mapped(operands, [](Term size) { return *size.known(); })) : 0;
    place.base = program_id() * (is_fixed ? code_.integer(round_up(count, slab_alignment(info.dtype)))
                                          : parameter({Passing::Kind::slab, op.tensor}, info.name + "_size"));
  } else if (op.code == Opcode::view) {
    const int64_t from = size_of(kernel_.tensors[info.source].dtype), to = size_of(info.dtype);
    const Term base = places_.at(info.source).base;
    place = {from >= to ? base * (from / to) : base / (to / from),
             row_major({operands.begin(), operands.begin() + info.rank})};
  } else if (op.code == Opcode::pick) {
    const int table =
        pointer({Passing::Kind::table, info.source}, kernel_.tensors[info.source].name + "_table", i64, -3);
    const auto entry = [&](int column) {
      return load(table, operands[0] * (1 + info.rank) + column, gate, code_.integer(0));
    };
    place.base = entry(0).named(info.name + "_start");
    for (int axis = 0; axis < info.rank; ++axis)
      place.sizes.push_back(entry(1 + axis).named(fmt::format("{}_{}", info.name, axis)));
    place.strides = row_major(place.sizes);
  } else {
    const Place& source = places_.at(info.source);
    const auto along = [&](size_t row) {
      Term sum = code_.integer(0);
      for (size_t axis = 0; axis < source.strides.size(); ++axis)
        sum = sum + operands[row * source.strides.size() + axis] * source.strides[axis];
      return sum;
    };
    place.base = source.base + along(0);
    for (int axis = 0; axis < info.rank; ++axis) place.strides.push_back(along(1 + axis));
  }
  places_[op.tensor] = std::move(place);
}

/// A scalar, and then a tile for each axis.
Term Memory::offsets_of(const Reference& reference) {
  const Place& place = places_.at(reference.tensor);
  Term sum = place.base;
  for (const bool tiles : {false, true})
    for (size_t axis = 0; axis < place.strides.size(); ++axis)
      if (reference.offsets[axis].is_tile() == tiles) sum = sum + reference.offsets[axis] * place.strides[axis];
  const auto rank = static_cast<int>(reference.tile.capacities.size());
  for (int axis = rank - reference.window_rank; axis < rank; ++axis) {
    const Term positions = reference.tile.positions(code_, axis);
    Term stride = place.strides.end()[axis - rank];
    if (stride.known() == 2 && positions.is_tile() && is_ascend(target_))
      stride = parameter({Passing::Kind::two}, "two");
    const bool is_short = stride.known() >= 0 && stride.known() < INT32_MAX / reference.tile.capacities[axis];
    sum = sum + (is_short ? (positions * stride.to(i32)).to(i64) : positions.to(i64) * stride);
  }
  return sum.broadcast(reference.tile.held_shape());
}

/// Ascend drops the mask of a scalar, so that takes a branch.
Term Memory::load(int pointer, Term offsets, Term mask, Term fill) {
  const auto gather = [&](const Terms& operands) {
    return code_.term(
        code_.builder().value({.code = Opcode::gather, .operands = mapped(operands, &Term::value), .tensor = pointer}));
  };
  if (mask.is_tile()) return gather({offsets, mask, fill});
  return code_.branch(
      mask, [&] { return Terms{gather({offsets})}; }, [&] { return Terms{fill.broadcast(offsets.shape())}; })[0];
}

Term Memory::read(const Reference& reference, Term fill) {
  const DType dtype = kernel_.tensors[reference.tensor].dtype;
  const Term offsets = offsets_of(reference), stored_fill = fill.to(stored_type(dtype));
  const Term mask = reference.tile.mask(reference.gate) & reference.mask.value_or(code_.truth(true));
  const std::span<const Term> steps = std::span(places_.at(reference.tensor).strides).last(reference.window_rank);
  const bool runs_backwards = std::ranges::any_of(steps, [](Term step) { return step.known().value_or(0) < 0; });
  const bool is_gather = runs_backwards || std::ranges::any_of(reference.offsets, &Term::is_tile) ||
                         (reference.mask && reference.mask->is_tile());
  Term tile;
  if (is_gather && is_ascend(target_)) {
    // Ascend reads every address of a gather, so those that are masked off become that of the first element.
    program_.gathered.insert(pointer_to(reference.tensor));
    tile = load(pointer_to(reference.tensor), where(mask, offsets, 0).broadcast(offsets.shape()), code_.truth(true),
                stored_fill);
    if (reference.mask || runs_backwards) tile = selected(mask, tile, stored_fill).broadcast(offsets.shape());
  } else {
    tile = load(pointer_to(reference.tensor), offsets, mask, stored_fill);
  }
  return dtype == boolean ? differs(tile, 0) : tile;
}

void Memory::write(const Reference& reference, Term tile) {
  const Term mask = reference.tile.mask(reference.gate) & reference.mask.value_or(code_.truth(true));
  ir::Op scatter{
      .code = Opcode::scatter,
      .operands = {tile.to(stored_type(kernel_.tensors[reference.tensor].dtype)).value, offsets_of(reference).value},
      .tensor = pointer_to(reference.tensor),
      .combiner = Opcode::store};
  if (mask.is_tile()) scatter.operands.push_back(mask.value);
  const auto store = [&] {
    code_.builder().statement(scatter);
    return Terms{};
  };
  code_.branch(mask.is_tile() ? code_.truth(true) : mask, store, [] { return Terms{}; });
}

Term Memory::update(const Reference& reference, Opcode combiner, Term tile, std::optional<Term> expected) {
  const Term mask = reference.tile.mask(reference.gate) & reference.mask.value_or(code_.truth(true));
  ir::Op atomic{
      .code = Opcode::atomic, .operands = {tile.value}, .tensor = pointer_to(reference.tensor), .combiner = combiner};
  if (expected) atomic.operands.push_back(expected->value);
  atomic.operands.push_back(offsets_of(reference).value);
  if (mask.is_tile()) atomic.operands.push_back(mask.value);
  return code_.branch(
      mask.is_tile() ? code_.truth(true) : mask, [&] { return Terms{code_.term(code_.builder().value(atomic))}; },
      [&] { return Terms{tile}; })[0];
}

}  // namespace kw::triton
