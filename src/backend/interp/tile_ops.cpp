#include "backend/interp/tile_ops.h"

#include <array>
#include <utility>

#include "ir/evaluate.h"
#include "ir/faults.h"
#include "ir/typing.h"

namespace kw::interp {
namespace {

using ir::Opcode;
namespace faults = ir::faults;

[[noreturn]] void fault(const ir::Op& op, const std::string& message, const Shape& values) {
  faults::raise(op.location, message, values);
}

int64_t count_of(const Shape& shape, int begin, int end) {
  return element_count({shape.begin() + begin, shape.begin() + end});
}

class Computation {
 public:
  Computation(const ir::Kernel& kernel, const ir::Op& op, const Operands& operands)
      : kernel_(kernel), op_(op), operands_(operands), type_(kernel.type(op.result())) {}

  Tile run() const {
    switch (op_.code) {
      case Opcode::iota: return iota();
      case Opcode::broadcast: return broadcast();
      case Opcode::reshape: return reshape();
      case Opcode::transpose: return transpose();
      case Opcode::slice: return slice();
      case Opcode::concat: return concat();
      case Opcode::reduce: return reduce();
      case Opcode::scan: return scan();
      case Opcode::sort: return sort();
      case Opcode::matmul: return matmul();
      case Opcode::extent: return Tile(Number::of_integer(source().extents()[op_.axis]));
      default: return map();
    }
  }

 private:
  const Tile& source() const { return *operands_[0]; }
  Outline outline(size_t operand) const {
    return {kernel_.type(op_.operands[operand]).shape, operands_[operand]->extents()};
  }

  Tile map() const {
    std::vector<Outline> outlines;
    outlines.reserve(operands_.size());
    for (size_t i = 0; i < operands_.size(); ++i) outlines.push_back(outline(i));
    const Shape extents = broadcast_extents(op_, outlines, type_.rank());
    if ((op_.code == Opcode::div || op_.code == Opcode::mod) && is_integer(type_.dtype) &&
        std::ranges::count(operands_[1]->elements(), Number::of_integer(0)) > 0)
      fault(op_, faults::division_by_zero(), {});
    return Tile::generate(extents, [&](const Shape& index) {
      std::array<Number, 3> numbers;
      for (size_t i = 0; i < operands_.size(); ++i) numbers[i] = operands_[i]->at(index);
      return ir::evaluate(kernel_, op_, std::span(numbers).first(operands_.size()));
    });
  }

  Tile iota() const {
    return Tile::generate(requested_extents(kernel_, op_, operands_),
                          [&](const Shape& index) { return number_from_integer(index[0], type_.dtype); });
  }

  Tile broadcast() const {
    const Outline requested{type_.shape, requested_extents(kernel_, op_, operands_)};
    return Tile::generate(broadcast_extents(op_, {requested, outline(0)}, type_.rank()),
                          [&](const Shape& index) { return source().at(index); });
  }

  Tile reshape() const {
    const auto [capacities, from] = outline(0);
    Shape to = type_.shape;
    for (const ir::AxisGroup& group : ir::reshape_groups(capacities, type_.shape)) {
      // Only the outermost axis of a group may be partial, and only if something takes its place.
      const bool dropped = group.to_begin == group.to_end;
      for (int axis = group.from_begin + (dropped ? 0 : 1); axis < group.from_end; ++axis)
        if (from[axis] != capacities[axis]) fault(op_, faults::partial_axis(axis, capacities[axis]), {from[axis]});
      if (dropped) continue;
      const int64_t count = count_of(from, group.from_begin, group.from_end);
      const int64_t row = count_of(type_.shape, group.to_begin + 1, group.to_end);
      if (count % row != 0) fault(op_, faults::partial_row(row), {count});
      to[group.to_begin] = count / row;
    }
    size_t next = 0;
    return Tile::generate(to, [&](const Shape& /*index*/) { return source().elements().at(next++); });
  }

  Tile transpose() const {
    Shape extents;
    for (const int axis : op_.order) extents.push_back(source().extents()[axis]);
    Shape from(extents.size());
    return Tile::generate(extents, [&](const Shape& index) {
      for (size_t axis = 0; axis < index.size(); ++axis) from[op_.order[axis]] = index[axis];
      return source().at(from);
    });
  }

  Tile slice() const {
    const Shape offsets = integers(std::span(operands_).subspan(1, type_.rank()));
    const Shape extents =
        checked_window(kernel_, op_, source().extents(), offsets, requested_extents(kernel_, op_, operands_));
    return Tile::generate(extents, [&](const Shape& index) { return source().at(shifted(offsets, index)); });
  }

  Tile concat() const {
    Shape extents = source().extents();
    for (const Tile* part : std::span(operands_).subspan(1)) {
      for (int axis = 0; axis < type_.rank(); ++axis)
        if (axis != op_.axis && part->extents()[axis] != extents[axis])
          fault(op_, faults::extents_differ(op_, axis), {extents[axis], part->extents()[axis]});
      extents[op_.axis] += part->extents()[op_.axis];
    }
    return Tile::generate(extents, [&](Shape index) {
      size_t part = 0;
      for (; index[op_.axis] >= operands_[part]->extents()[op_.axis]; ++part)
        index[op_.axis] -= operands_[part]->extents()[op_.axis];
      return operands_[part]->at(index);
    });
  }

  Tile reduce() const {
    Shape extents = source().extents();
    const int64_t length = std::exchange(extents[op_.axis], 1);
    return Tile::generate(extents, [&](Shape index) {
      Number total = ir::identity(op_.combiner, type_.dtype);
      for (index[op_.axis] = 0; index[op_.axis] < length; ++index[op_.axis]) total = combine(total, source().at(index));
      return finish(total);
    });
  }

  Number combine(Number total, Number next) const {
    if (op_.combiner == Opcode::add && is_float(type_.dtype)) return Number::of_real(total.real() + next.real());
    return ir::evaluate(op_.combiner, type_.dtype, total, next);
  }

  /// Adding zero turns -0 into +0; which of the two a minimum or maximum sees last depends on the order.
  Number finish(Number total) const {
    return is_float(type_.dtype) ? number_from_real(total.real() + 0.0, type_.dtype) : total;
  }

  /// Rewrites each line along the axis, and keeps as much of it as the result has room for.
  template <typename Rewrite>
  Tile line_by_line(const Rewrite& rewrite) const {
    Shape extents = source().extents();
    const int64_t length = std::exchange(extents[op_.axis], 1);
    std::vector<Number> all = source().elements();
    std::vector<Number> line(length);
    for_each_index(extents, [&](Shape index) {
      int64_t& along = index[op_.axis];
      for (along = 0; along < length; ++along) line[along] = source().at(index);
      rewrite(line);
      for (along = 0; along < length; ++along) all[source().position(index)] = line[along];
    });
    extents[op_.axis] = std::min(length, type_.shape[op_.axis]);
    return Tile::generate(extents, [&](const Shape& index) { return all[source().position(index)]; });
  }

  Tile scan() const {
    return line_by_line([&](std::vector<Number>& line) {
      Number total = ir::identity(op_.combiner, type_.dtype);
      for (size_t i = 0; i < line.size(); ++i) {
        Number& number = line[op_.reverse ? line.size() - 1 - i : i];
        total = combine(total, number);
        number = finish(total);
      }
    });
  }

  Tile sort() const {
    return line_by_line([](std::vector<Number>& line) { std::ranges::sort(line, {}, &Number::integer); });
  }

  Tile matmul() const {
    const Tile& a = *operands_[0];
    const Tile& b = *operands_[1];
    const int64_t inner = a.extents().back();
    const int64_t columns = b.extents().back();
    if (const int64_t other = b.extents().end()[-2]; other != inner)
      fault(op_, faults::inner_extents_differ(), {inner, other});

    std::vector<Outline> batches{outline(0), outline(1)};
    for (Outline& batch : batches) batch.extents.resize(batch.extents.size() - 2);
    Shape extents = broadcast_extents(op_, batches, type_.rank() - 2);
    extents.insert(extents.end(), {a.extents().end()[-2], columns});

    const Tile* addend = operands_.size() > 2 ? operands_[2] : nullptr;
    for (int axis = 0; addend != nullptr && axis < type_.rank(); ++axis)
      if (addend->extents()[axis] != extents[axis])
        fault(op_, faults::extents_differ(op_, axis), {extents[axis], addend->extents()[axis]});

    return Tile::generate(extents, [&](Shape index) {
      const Number initial = addend != nullptr ? addend->at(index) : ir::identity(Opcode::add, type_.dtype);
      const int64_t column = std::exchange(index.back(), 0);
      const int64_t a_first = a.position(index);
      index.end()[-2] = 0;
      const int64_t b_first = b.position(index) + column;
      double real = initial.real();  // only one of the two is used
      uint64_t integer = initial.integer();
      for (int64_t k = 0; k < inner; ++k) {
        const Number x = a.elements()[a_first + k];
        const Number y = b.elements()[b_first + k * columns];
        if (is_float(type_.dtype))
          real += x.real() * y.real();
        else
          integer += static_cast<uint64_t>(x.integer()) * static_cast<uint64_t>(y.integer());
      }
      return is_float(type_.dtype) ? number_from_real(real, type_.dtype)
                                   : number_from_integer(static_cast<int64_t>(integer), type_.dtype);
    });
  }

  const ir::Kernel& kernel_;
  const ir::Op& op_;
  const Operands& operands_;
  const ir::Type& type_;
};

}  // namespace

Tile compute(const ir::Kernel& kernel, const ir::Op& op, const Operands& operands) {
  return Computation(kernel, op, operands).run();
}

Operands group_of(const ir::Kernel& kernel, const ir::Op& op, const Operands& operands, ir::Group group) {
  const std::span<const ir::Value> values = kernel.operands(op, group);
  if (values.empty()) return {};
  const auto first = operands.begin() + (values.data() - op.operands.data());
  return {first, first + std::ssize(values)};
}

Shape broadcast_extents(const ir::Op& op, const std::vector<Outline>& outlines, int rank) {
  Shape result;
  for (int axis = 0; axis < rank; ++axis) {
    Shape fixed;     // extents of axes that cannot broadcast
    Shape repeated;  // extents, 0 or 1, of axes of capacity 1
    for (const Outline& outline : outlines) {
      const int64_t own = axis - rank + std::ssize(outline.extents);
      if (own >= 0) (outline.capacities[own] == 1 ? repeated : fixed).push_back(outline.extents[own]);
    }
    const int64_t extent = fixed.empty() ? std::ranges::min(repeated) : fixed[0];
    for (const int64_t other : fixed)
      if (other != extent) fault(op, faults::extents_differ(op, axis), {extent, other});
    for (const int64_t other : repeated)
      if (other == 0 && extent > 0) fault(op, faults::extents_differ(op, axis), {extent, other});
    result.push_back(extent);
  }
  return result;
}

Shape requested_extents(const ir::Kernel& kernel, const ir::Op& op, const Operands& operands) {
  const auto capacities = std::span(kernel.type(op.result()).shape).last(kernel.extents(op).size());
  Shape extents = integers(group_of(kernel, op, operands, ir::Group::extents));
  for (size_t axis = 0; axis < extents.size(); ++axis)
    extents[axis] = std::clamp<int64_t>(extents[axis], 0, capacities[axis]);
  return extents;
}

Shape checked_window(const ir::Kernel& kernel, const ir::Op& op, const Shape& sizes, const Shape& offsets,
                     Shape extents) {
  const int rank = static_cast<int>(sizes.size());
  const int indexed = rank - static_cast<int>(extents.size());
  for (int axis = 0; axis < rank; ++axis) {
    if (axis < indexed && (offsets[axis] < 0 || offsets[axis] >= sizes[axis]))
      fault(op, faults::bad_index(kernel, op, axis), {offsets[axis], sizes[axis]});
    if (offsets[axis] < 0) fault(op, faults::negative_offset(kernel, op, axis), {offsets[axis]});
  }
  for (int axis = indexed; axis < rank; ++axis) {
    int64_t& extent = extents[axis - indexed];
    const int64_t room = sizes[axis] - offsets[axis];
    if (op.bounds == ir::Bounds::clipped)
      extent = std::clamp<int64_t>(room, 0, extent);
    else if (extent > room && element_count(extents) > 0)
      fault(op, faults::out_of_range(kernel, op, axis), {offsets[axis], extent, sizes[axis]});
  }
  return extents;
}

Shape shifted(Shape offsets, const Shape& index) {
  for (size_t axis = 0; axis < index.size(); ++axis) offsets[offsets.size() - index.size() + axis] += index[axis];
  return offsets;
}

Shape integers(std::span<const Tile* const> scalars) {
  Shape values;
  for (const Tile* scalar : scalars) values.push_back(scalar->integer());
  return values;
}

}  // namespace kw::interp
