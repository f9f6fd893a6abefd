// Gives every tile explicit extents, and turns each run-time rule into a `check`. After this no other operation can
// fail.
//
//   %t = load @x[%i] [8] clipped : float32<8>   ->   check "..." le 0, %i
//                                                    %e = max (min (sub %n, %i), 8), 0
//                                                    %t = load @x[%i] [%e] unchecked : float32<8>[%e]
//
// It stands before all that move, merge or drop operations, which is safe only once the checks stand by themselves.
#include <unordered_set>

#include "ir/faults.h"
#include "ir/typing.h"
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

struct Outline {
  Shape capacities;
  Values extents;
};

class Lowering {
 public:
  explicit Lowering(Kernel& kernel) : kernel_(kernel), zero_(kernel.constant(0)) {
    for (const TensorInfo& tensor : kernel.tensors) tensor_sizes_.push_back(tensor.shape);
  }

  void run() {
    kernel_.lowered = true;
    block(kernel_.body);
    name_programs(kernel_.body);
    replace_uses(kernel_, replacements_);
  }

 private:
  Values extents(Value value) const { return kernel_[value].extents; }
  Outline outline(Value value) const { return {kernel_.type(value).shape, extents(value)}; }

  void block(Block& block) {
    for (Op& op : std::exchange(block.ops, {})) {
      Builder out(kernel_, block.ops, op.location);
      Values result = lower(out, op);
      if (op.code == Opcode::pick || kind_of(op.code) == Kind::query) continue;
      if (has_one_result(op.code)) kernel_[op.result()].extents = std::move(result);
      if (is_map(op.code)) maps_.add(op);
      block.ops.push_back(std::move(op));
    }
  }

  void control(Builder& out, Op& op) {
    for (const Range& range : ranges_of(kernel_, op))
      out.check(out.map(Opcode::lt, {zero_, range.step}), faults::bad_step(), {range.step});
    if (op.code == Opcode::loop) {
      append_extents(op.operands);
      for (const Value extent : add_extents(op.blocks[0].arguments)) carried_.insert(extent);
    }
    for (Block& inner : op.blocks) {
      block(inner);
      append_extents(inner.yields);
    }
    add_extents(op.results);
  }

  /// A tile crosses a block's edge together with its extents.
  void append_extents(Values& values) const {
    for (const Value value : Values(values))
      for (const Value extent : extents(value)) values.push_back(extent);
  }

  Values add_extents(Values& values) {
    Values added;
    for (const Value value : values) {
      for (int axis = 0; axis < kernel_.type(value).rank(); ++axis) {
        added.push_back(kernel_.add_value({i64}));
        kernel_[value].extents.push_back(added.back());
      }
    }
    append_extents(values);
    return added;
  }

  /// Writes the checks that `op` needs, and gives the extents of its result.
  Values lower(Builder& out, Op& op) {
    switch (op.code) {
      case KW_ELEMENTWISE: return map(out, op);
      case Opcode::loop:
      case Opcode::parallel:
      case Opcode::branch: control(out, op); return {};
      case Opcode::extent: replacements_[op.result()] = extents(op.operands[0])[op.axis]; return {};
      case Opcode::size: replacements_[op.result()] = tensor_sizes_[op.tensor][op.axis]; return {};
      case Opcode::pick: pick(out, op); return {};
      case Opcode::check: return {};
      case Opcode::print: op.operands = tensor_sizes_[op.tensor]; return {};
      case Opcode::alloc: return alloc(out, op);
      case Opcode::view: return view(out, op);
      case Opcode::gather:
      case Opcode::atomic:
      case Opcode::scatter: return indexed_window(out, op);
      case Opcode::scan: return extents(op.operands[0]);
      case Opcode::sort: return sort(out, op);
      case Opcode::store: return window(out, op, tensor_sizes_[op.tensor], extents(op.operands[0]));
      case Opcode::load: return set_extents(op, window(out, op, tensor_sizes_[op.tensor], requested(out, op)));
      case Opcode::slice: return set_extents(op, window(out, op, extents(op.operands[0]), requested(out, op)));
      case Opcode::iota: return set_extents(op, requested(out, op));
      case Opcode::broadcast: {
        const Outline wanted{Shape(kernel_.type(op.result()).shape), requested(out, op)};
        return set_extents(op, broadcast_extents(out, op, {wanted, outline(op.operands[0])}, wanted.extents.size()));
      }
      case Opcode::reshape: return reshape(out, op);
      case Opcode::transpose: return transpose(op);
      case Opcode::concat: return concat(out, op);
      case Opcode::reduce: return reduced(op.operands[0], op.axis);
      case Opcode::matmul: return matmul(out, op);
      case Opcode::copy:
      case Opcode::pack:
      case Opcode::lookup:
      case Opcode::scaled_matmul:
      case Opcode::pad:
      case Opcode::strided:
      case Opcode::extreme:
      case Opcode::task_count: break;
    }
    internal_error("the kernel is lowered already");
  }

  Values set_extents(Op& op, Values extents) const {
    std::ranges::copy(extents, kernel_.operands(op, Group::extents).begin());
    return extents;
  }

  Values requested(Builder& out, const Op& op) {
    Values extents;
    const std::span<const Value> asked = kernel_.extents(op);
    const Shape shape = kernel_.type(op.result()).shape;
    for (const int64_t capacity : std::span(shape).last(asked.size()))
      extents.push_back(out.clamp(asked[extents.size()], kernel_.constant(capacity)));
    return extents;
  }

  /// Writes the pick itself too, because the item's sizes come after it.
  void pick(Builder& out, const Op& op) {
    const Value index = op.operands[0];
    const Value length = tensor_sizes_[kernel_.tensors[op.tensor].source][0];
    out.check(out.map(Opcode::bit_and, {out.map(Opcode::le, {zero_, index}), out.map(Opcode::lt, {index, length})}),
              faults::bad_pick(kernel_, op), {index, length});
    out.statement(op);
    for (int axis = 0; axis < kernel_.tensors[op.tensor].rank; ++axis)
      tensor_sizes_[op.tensor].push_back(out.value({.code = Opcode::size, .tensor = op.tensor, .axis = axis}));
  }

  Values alloc(Builder& out, const Op& op) {
    for (const Value size : op.operands)
      out.check(out.map(Opcode::le, {zero_, size}), faults::negative_size(kernel_.tensors[op.tensor]), {size});
    tensor_sizes_[op.tensor] = op.operands;
    return {};
  }

  Values view(Builder& out, Op& op) {
    alloc(out, op);
    std::ranges::copy(tensor_sizes_[kernel_.tensors[op.tensor].source], std::back_inserter(op.operands));
    return {};
  }

  Values sort(Builder& out, const Op& op) {
    Values result = extents(op.operands[0]);
    const Value capacity = kernel_.constant(kernel_.type(op.result()).shape[op.axis]);
    result[op.axis] = out.map(Opcode::min, {result[op.axis], capacity});
    return result;
  }

  /// One check of the least and the greatest offset stands for all of them.
  Values indexed_window(Builder& out, Op& op) {
    const int leading = kernel_.index_rank(op);
    std::vector<Outline> outlines;
    Values window;
    if (is_write(op.code)) {
      Outline& tile = outlines.emplace_back(outline(op.operands[0]));
      window.assign(tile.extents.begin() + leading, tile.extents.end());
      tile.extents.resize(leading);
    } else {
      window = set_extents(op, requested(out, op));
    }
    for (const Value index : kernel_.index_operands(op)) outlines.push_back(outline(index));
    Values result = broadcast_extents(out, op, outlines, leading);
    result.insert(result.end(), window.begin(), window.end());
    if (is_write(op.code)) op.operands[0] = narrowed(out, op.operands[0], result);

    Value empty = out.is_empty(result);
    const auto check = [&](Opcode comparison, Values pair, std::string message, Values shown) {
      out.check(out.map(Opcode::bit_or, {empty, out.map(comparison, std::move(pair))}), std::move(message),
                std::move(shown));
    };
    const Values& sizes = tensor_sizes_[op.tensor];
    const std::vector<std::array<Value, 2>> ranges = offset_ranges(out, op, empty);
    for (int axis = 0; axis < std::ssize(sizes); ++axis) {
      const auto [low, high] = ranges[axis];
      const Value size = sizes[axis];
      const int64_t in_window = axis - std::ssize(sizes) + std::ssize(window);
      if (in_window < 0) {
        check(Opcode::le, {zero_, low}, faults::bad_index(kernel_, op, axis), {low, size});
        check(Opcode::lt, {high, size}, faults::bad_index(kernel_, op, axis), {high, size});
      } else {
        check(Opcode::le, {zero_, low}, faults::negative_offset(kernel_, op, axis), {low});
        check(Opcode::le, {window[in_window], out.map(Opcode::sub, {size, high})},
              faults::out_of_range(kernel_, op, axis), {high, window[in_window], size});
      }
    }
    op.bounds = Bounds::unchecked;
    return result;
  }

  /// The least and the greatest on each axis, among those that are not masked off. If all are, `empty` becomes true.
  std::vector<std::array<Value, 2>> offset_ranges(Builder& out, const Op& op, Value& empty) {
    const std::span<const Value> offsets = kernel_.offsets(op);
    const std::optional<Value> mask = kernel_.operand(op, Group::mask);
    const auto is_tile = [&](Value each) { return kernel_.is_tile(each); };
    // One axis is enough to show that, by a least above its greatest.
    bool tests_mask = mask.has_value();
    const bool has_tiles = std::ranges::any_of(offsets, is_tile);
    std::vector<std::array<Value, 2>> ranges;
    for (const Value offset : offsets) {
      auto& [low, high] = ranges.emplace_back(std::array{offset, offset});
      if (!is_tile(offset) && (has_tiles || !tests_mask)) continue;
      low = out.extreme(Opcode::min, offset, mask);
      high = out.extreme(Opcode::max, offset, mask);
      if (std::exchange(tests_mask, false)) empty = out.map(Opcode::bit_or, {empty, out.map(Opcode::lt, {high, low})});
    }
    return ranges;
  }

  Value narrowed(Builder& out, Value tile, const Values& extents) {
    return extents.empty() ? tile : out.slice(tile, Shape(extents.size(), 0), kernel_.type(tile).shape, extents);
  }

  Values window(Builder& out, Op& op, const Values& sizes, Values extents) {
    const std::span<const Value> offsets = kernel_.offsets(op);
    const int rank = static_cast<int>(sizes.size());
    const int indexed = rank - static_cast<int>(extents.size());
    for (int axis = 0; axis < rank; ++axis) {
      const Value not_negative = out.map(Opcode::le, {zero_, offsets[axis]});
      if (axis < indexed)
        out.check(out.map(Opcode::bit_and, {not_negative, out.map(Opcode::lt, {offsets[axis], sizes[axis]})}),
                  faults::bad_index(kernel_, op, axis), {offsets[axis], sizes[axis]});
      else
        out.check(not_negative, faults::negative_offset(kernel_, op, axis), {offsets[axis]});
    }
    const Value empty = out.is_empty(extents);
    for (int axis = indexed; axis < rank; ++axis) {
      Value& extent = extents[axis - indexed];
      const Value room = out.map(Opcode::sub, {sizes[axis], offsets[axis]});
      if (op.bounds == Bounds::clipped)
        extent = out.clamp(room, extent);
      else
        out.check(out.map(Opcode::bit_or, {empty, out.map(Opcode::le, {extent, room})}),
                  faults::out_of_range(kernel_, op, axis), {offsets[axis], extent, sizes[axis]});
    }
    op.bounds = Bounds::unchecked;
    return extents;
  }

  static void check_equal(Builder& out, Value a, Value b, const std::string& message) {
    if (a != b) out.check(out.map(Opcode::eq, {a, b}), message, {a, b});
  }

  /// The extent of one axis along which several tiles broadcast. `repeated` are the extents of axes of capacity 1.
  Value broadcast_on_axis(Builder& out, const Values& fixed, const Values& repeated, const std::string& message) {
    Value extent = fixed.empty() ? repeated[0] : fixed[0];
    for (const Value other : fixed) check_equal(out, extent, other, message);
    for (const Value other : repeated) {
      if (fixed.empty())
        extent = out.map(Opcode::min, {extent, other});
      else
        out.check(out.map(Opcode::bit_or, {out.map(Opcode::lt, {zero_, other}), out.map(Opcode::le, {extent, zero_})}),
                  message, {extent, other});
    }
    // Of equal extents, a carried one lets `simplify` see that the loop never changes it.
    for (const Value other : fixed)
      if (carried_.contains(other)) return other;
    return extent;
  }

  Values broadcast_extents(Builder& out, const Op& op, const std::vector<Outline>& outlines, size_t rank) {
    Values result;
    for (size_t axis = 0; axis < rank; ++axis) {
      Values fixed;
      Values repeated;
      for (const Outline& outline : outlines) {
        if (axis + outline.extents.size() < rank) continue;
        const size_t own = axis + outline.extents.size() - rank;
        (outline.capacities[own] == 1 ? repeated : fixed).push_back(outline.extents[own]);
      }
      result.push_back(broadcast_on_axis(out, fixed, repeated, faults::extents_differ(op, static_cast<int>(axis))));
    }
    return result;
  }

  Values map(Builder& out, const Op& op) {
    std::vector<Outline> outlines;
    outlines.reserve(op.operands.size());
    for (const Value operand : op.operands) outlines.push_back(outline(operand));
    const Type type = kernel_.type(op.result());
    Values result = broadcast_extents(out, op, outlines, type.shape.size());
    if ((op.code == Opcode::div || op.code == Opcode::mod) && is_integer(type.dtype))
      check_divisor(out, op.operands[1]);
    return result;
  }

  /// The usual guards spare a pass over the tile: `max(b, 1)`, `select(b == 0, 1, b)` and `select(b != 0, b, 1)`.
  bool is_guarded(Value divisor) const {
    const auto is_positive = [&](Value value) { return kernel_.known(value) > 0; };
    const Op* op = maps_[divisor];
    if (op != nullptr && op->code == Opcode::max) return std::ranges::any_of(op->operands, is_positive);
    const Op* test = op != nullptr && op->code == Opcode::select ? maps_[op->operands[0]] : nullptr;
    if (test == nullptr || (test->code != Opcode::eq && test->code != Opcode::ne)) return false;
    const size_t if_zero = test->code == Opcode::eq ? 1 : 2;
    return kernel_.known(test->operands[1]) == 0 && is_positive(op->operands[if_zero]) &&
           op->operands[3 - if_zero] == test->operands[0];
  }

  void check_divisor(Builder& out, Value divisor) {
    if (is_guarded(divisor)) return;
    const Type type = kernel_.type(divisor);
    const Value usable = out.map(Opcode::ne, {divisor, kernel_.constant(type.dtype, Number::of_integer(0))});
    kernel_[usable].extents = extents(divisor);
    out.check(out.reduce_all(Opcode::min, usable), faults::division_by_zero(), {});
  }

  Values reduced(Value source, int axis) {
    Values result = extents(source);
    result[axis] = kernel_.constant(1);
    return result;
  }

  Values transpose(const Op& op) const {
    Values result;
    for (const int axis : op.order) result.push_back(kernel_[op.operands[0]].extents[axis]);
    return result;
  }

  Values reshape(Builder& out, const Op& op) {
    const auto [capacities, from] = outline(op.operands[0]);
    const Shape shape = kernel_.type(op.result()).shape;
    Values to;
    for (const int64_t capacity : shape) to.push_back(kernel_.constant(capacity));
    for (const AxisGroup& group : reshape_groups(capacities, shape)) {
      const bool dropped = group.to_begin == group.to_end;
      int64_t inner = 1;
      for (int axis = group.from_begin + (dropped ? 0 : 1); axis < group.from_end; ++axis) {
        out.check(out.map(Opcode::eq, {from[axis], kernel_.constant(capacities[axis])}),
                  faults::partial_axis(axis, capacities[axis]), {from[axis]});
        inner *= capacities[axis];
      }
      if (dropped || group.from_begin == group.from_end) continue;
      const int64_t row = element_count({shape.begin() + group.to_begin + 1, shape.begin() + group.to_end});
      const Value count = out.map(Opcode::mul, {from[group.from_begin], kernel_.constant(inner)});
      out.check(out.map(Opcode::eq, {out.map(Opcode::mod, {count, kernel_.constant(row)}), zero_}),
                faults::partial_row(row), {count});
      to[group.to_begin] = out.map(Opcode::div, {count, kernel_.constant(row)});
    }
    return to;
  }

  Values concat(Builder& out, const Op& op) {
    Values result = extents(op.operands[0]);
    for (const Value part : std::span(op.operands).subspan(1)) {
      const Values other = extents(part);
      for (int axis = 0; axis < std::ssize(result); ++axis)
        if (axis != op.axis) check_equal(out, result[axis], other[axis], faults::extents_differ(op, axis));
      result[op.axis] = out.map(Opcode::add, {result[op.axis], other[op.axis]});
    }
    return result;
  }

  Values matmul(Builder& out, const Op& op) {
    const Values a = extents(op.operands[0]);
    const Values b = extents(op.operands[1]);
    check_equal(out, a.back(), b.end()[-2], faults::inner_extents_differ());
    std::vector<Outline> batches{outline(op.operands[0]), outline(op.operands[1])};
    for (Outline& batch : batches) batch.extents.resize(batch.extents.size() - 2);
    Values result = broadcast_extents(out, op, batches, std::max(a.size(), b.size()) - 2);
    result.insert(result.end(), {a.end()[-2], b.back()});
    if (op.operands.size() == 2) return result;
    Values addend = extents(op.operands[2]);
    for (int axis = 0; axis < std::ssize(result); ++axis)
      check_equal(out, result[axis], addend[axis], faults::extents_differ(op, axis));
    return addend;
  }

  Kernel& kernel_;
  Value zero_;
  std::vector<Values> tensor_sizes_;
  std::unordered_set<Value> carried_;
  ValueMap<Value> replacements_;
  Definitions maps_;
};

}  // namespace

void lower_extents(Kernel& kernel) { Lowering(kernel).run(); }

}  // namespace kw::passes
