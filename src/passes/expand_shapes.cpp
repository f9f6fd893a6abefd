// Removes the operations that move elements from one position of a tile to another, for a device that cannot address
// them. A slice moves back to the loads that it comes from, and a matmul or a store of a concatenation is made part by
// part. What remains goes through a local tensor, as do sorts and all scans but a forward sum.
//
//   %t = load @x[%i] [64]                       %low = exp (load @x[%i + 32] [32])
//   %low = slice (exp %t)[32] [32]        ->
//   %c = matmul (concat %a, %b), %k             %c = matmul %b, %k[...], (matmul %a, %k[...])
//
// It stands after `make_stages`. After it every axis can be cut, and a capacity can be raised without changing a
// result.
#include <bit>

#include "analysis/axes.h"
#include "ir/evaluate.h"
#include "passes/spiller.h"

namespace kw::passes {
namespace {

class ShapeExpander {
 public:
  ShapeExpander(Kernel& kernel, Block& body, bool sums_along_rows)
      : kernel_(kernel), spiller_(kernel, body), sums_along_rows_(sums_along_rows) {}

  using Rule = std::optional<Values> (ShapeExpander::*)(const Op&, Builder&);
  void apply(Rule rule) {
    spiller_.replace([&](const Op& op, Builder& out) { return (this->*rule)(op, out); });
  }

  std::optional<Values> take_windows(const Op& op, Builder& out) {
    if (op.code == Opcode::matmul) return matmul_by_parts(op, out);
    if (op.code != Opcode::slice || !shifts(kernel_, op)) return std::nullopt;
    const std::span<const Value> offsets = kernel_.offsets(op);
    Window part = Window::of(kernel_, op.result());
    part.offsets.assign(offsets.begin(), offsets.end());
    return Values{spiller_.window(out, op.operands[0], part)};
  }

  std::optional<Values> store_by_parts(const Op& op, Builder& out) {
    if (op.code != Opcode::store) return std::nullopt;
    const Value tile = op.operands[0];
    for (int axis = 0; axis < kernel_.type(tile).rank(); ++axis) {
      const std::vector<Part> parts = parts_of(tile, axis, out);
      for (const Part& part : parts) {
        Values offsets(op.operands.begin() + 1, op.operands.end());
        Value& offset = offsets.end()[axis - kernel_.type(tile).rank()];
        offset = out.fold(Opcode::add, {offset, part.offset});
        store_window(out, op.tensor, window(out, tile, axis, part), offsets);
      }
      if (!parts.empty()) return Values{};
    }
    return std::nullopt;
  }

  std::optional<Values> go_through_memory(const Op& op, Builder& out) {
    if (op.code == Opcode::concat) return Values{concat(op, out)};
    if (op.code == Opcode::pad && shifts(kernel_, op)) return Values{pad(op, out)};
    if (regroups(kernel_, op)) return Values{reshape(op, out)};
    if (op.code == Opcode::sort) return Values{sort(op, out)};
    if (op.code == Opcode::scan && !stays(op)) return Values{scan(op, out)};
    return std::nullopt;
  }

 private:
  struct Part {
    Value offset;
    int64_t capacity;
    Value extent;
  };

  bool stays(const Op& scan) const {
    const Shape& shape = kernel_.type(scan.result()).shape;
    const bool is_last = element_count({shape.begin() + scan.axis + 1, shape.end()}) == 1;
    return scan.combiner == Opcode::add && !scan.reverse && (sums_along_rows_ || !is_last);
  }

  Value constant(int64_t integer) { return kernel_.constant(integer); }
  Value map(Builder& out, Opcode code, const Values& operands) {
    return out.tile({code, operands}, {}, broadcast_outline(out, operands).second);
  }

  /// Those of a concatenation along that axis, which the tile is made of by casts and transposes.
  std::vector<Part> parts_of(Value tile, int axis, Builder& out) {
    const Op* op = spiller_.definition(tile);
    if (op != nullptr && (op->code == Opcode::cast || op->code == Opcode::transpose))
      if (const std::optional<int> own = axis_in_operand(kernel_, *op, 0, axis))
        return parts_of(op->operands[0], *own, out);
    std::vector<Part> parts;
    if (op == nullptr || op->code != Opcode::concat || op->axis != axis || op->operands.size() > kMaxFusedParts)
      return parts;
    Value offset = constant(0);
    for (const Value operand : op->operands) {
      parts.push_back({offset, kernel_.type(operand).shape[axis], kernel_[operand].extents[axis]});
      offset = out.fold(Opcode::add, {offset, parts.back().extent});
    }
    return parts;
  }

  Window with_axis(Value tile, int axis, const Part& part) {
    Window window = Window::of(kernel_, tile);
    std::tie(window.offsets[axis], window.capacities[axis], window.extents[axis]) =
        std::tuple(part.offset, part.capacity, part.extent);
    return window;
  }
  Value window(Builder& out, Value tile, int axis, const Part& part) {
    return spiller_.window(out, tile, with_axis(tile, axis, part));
  }

  std::optional<Values> matmul_by_parts(const Op& op, Builder& out) {
    const auto k_axis = [&](int side) { return kernel_.type(op.operands[side]).rank() - 1 - side; };
    std::vector<Part> parts = parts_of(op.operands[0], k_axis(0), out);
    if (parts.empty()) parts = parts_of(op.operands[1], k_axis(1), out);
    if (parts.empty()) return std::nullopt;
    Values sum(op.operands.begin() + 2, op.operands.end());
    for (const Part& part : parts) {
      Values operands{window(out, op.operands[0], k_axis(0), part), window(out, op.operands[1], k_axis(1), part)};
      operands.insert(operands.end(), sum.begin(), sum.end());
      sum = {out.tile({Opcode::matmul, operands}, {}, kernel_[op.result()].extents)};
    }
    return sum;
  }

  Value concat(const Op& op, Builder& out) {
    Window whole = Window::of(kernel_, op.result());
    const int tensor = spiller_.local(op.result(), whole.capacities);
    Values offsets = whole.offsets;
    for (const Value part : op.operands) {
      store_window(out, tensor, part, offsets);
      offsets[op.axis] = out.fold(Opcode::add, {offsets[op.axis], kernel_[part].extents[op.axis]});
    }
    return load_window(out, tensor, whole);
  }

  Value filled(Builder& out, Value scalar, const Window& window) {
    Op broadcast{Opcode::broadcast, {scalar}};
    std::ranges::copy(window.extents, std::back_inserter(broadcast.operands));
    return out.tile(std::move(broadcast), {kernel_.type(scalar).dtype, window.capacities}, window.extents);
  }

  Value pad(const Op& op, Builder& out) {
    const Window whole = Window::of(kernel_, op.result());
    const int tensor = spiller_.local(op.result(), whole.capacities);
    const std::span<const Value> offsets = kernel_.offsets(op);
    store_window(out, tensor, filled(out, op.operands.back(), whole), whole.offsets);
    store_window(out, tensor, op.operands[0], {offsets.begin(), offsets.end()});
    return load_window(out, tensor, whole);
  }

  /// Axes that are merged are full, so both tiles lie in row-major order by their capacities.
  Value reshape(const Op& op, Builder& out) {
    const Window from = Window::of(kernel_, op.operands[0]), to = Window::of(kernel_, op.result());
    const int source = spiller_.home(op.operands[0]);
    TensorInfo view = kernel_.tensors[source];
    view.name = fmt::format("{}.as.{}", view.name, kernel_.tensors.size());
    view.role = Role::view;
    view.rank = static_cast<int>(to.capacities.size());
    view.unit_axis = view.rank - 1;
    view.source = source;
    Values sizes;
    for (const Window* window : {&to, &from})
      for (const int64_t capacity : window->capacities) sizes.push_back(constant(capacity));
    return load_window(out, out.declare(view, sizes), to);
  }

  Value power_of_two(Builder& out, Value exponent) { return out.map(Opcode::shl, {constant(1), exponent}); }

  /// Each step combines every element with the one that is twice as far away as in the step before.
  Value scan(const Op& op, Builder& out) {
    const Window whole = Window::of(kernel_, op.result());
    const int64_t capacity = whole.capacities[op.axis];
    const int tensor = spiller_.local(op.result(), whole.capacities);
    store_window(out, tensor, op.operands[0], whole.offsets);
    const Value steps = constant(64 - std::countl_zero(static_cast<uint64_t>(capacity - 1)));
    out.loop({constant(0), steps, constant(1)}, {}, [&](Value step, const Values& /*carried*/) {
      const Value distance = power_of_two(out, step);
      const Value count = out.clamp(out.map(Opcode::sub, {whole.extents[op.axis], distance}), constant(capacity));
      const Window near = with_axis(op.result(), op.axis, {constant(0), capacity, count});
      const Window far = with_axis(op.result(), op.axis, {distance, capacity, count});
      const Value both = map(out, op.combiner, {load_window(out, tensor, near), load_window(out, tensor, far)});
      store_window(out, tensor, both, op.reverse ? near.offsets : far.offsets);
      return Values{};
    });
    return load_window(out, tensor, whole);
  }

  /// A bitonic network. Each element finds its partner in one of two shifted loads, so the keys have a margin.
  Value sort(const Op& op, Builder& out) {
    const Value keys = op.operands[0], extent = kernel_[keys].extents[op.axis];
    const Type type = kernel_.type(keys);
    const auto length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(type.shape[op.axis])));
    const Value margin = constant(length / 2);
    const auto at = [&](Value offset) { return with_axis(keys, op.axis, {offset, length, constant(length)}); };
    const int tensor = spiller_.local(keys, with_axis(keys, op.axis, {margin, 2 * length, margin}).capacities);
    store_window(out, tensor, filled(out, kernel_.constant(type.dtype, greatest_number(type.dtype)), at(margin)),
                 at(margin).offsets);
    store_window(out, tensor, keys, at(margin).offsets);

    const auto exchange = [&](Value run, Value distance) {
      Shape shape(type.shape.size(), 1);
      Values extents(shape.size(), constant(1));
      std::tie(shape[op.axis], extents[op.axis]) = std::pair(length, constant(length));
      const Value ramp = out.tile({Opcode::iota, {constant(length)}}, {i32, {length}}, {constant(length)});
      const Value places = out.tile({Opcode::reshape, {ramp}}, {i32, shape}, extents);
      const auto lacks = [&](Value bit) {
        return map(out, Opcode::eq,
                   {map(out, Opcode::bit_and, {places, out.cast(bit, i32)}), kernel_.constant(i32, {})});
      };
      const auto shifted = [&](Opcode way) { return load_window(out, tensor, at(out.map(way, {margin, distance}))); };
      const Value is_first = lacks(distance);
      const Value partner = map(out, Opcode::select, {is_first, shifted(Opcode::add), shifted(Opcode::sub)});
      const Value own = load_window(out, tensor, at(margin));
      const Value swaps =
          map(out, Opcode::bit_xor,
              {map(out, Opcode::bit_xor, {is_first, lacks(run)}), map(out, Opcode::lt, {partner, own})});
      store_window(out, tensor, map(out, Opcode::select, {swaps, partner, own}), at(margin).offsets);
    };
    const Value rounds = constant(std::countr_zero(static_cast<uint64_t>(length)));
    out.loop({constant(0), rounds, constant(1)}, {}, [&](Value round, const Values& /*carried*/) {
      const Value half = power_of_two(out, round), steps = out.map(Opcode::add, {round, constant(1)});
      const Value needed = out.map(Opcode::select, {out.map(Opcode::lt, {half, extent}), steps, constant(0)});
      return out.loop({constant(0), needed, constant(1)}, {}, [&](Value step, const Values& /*carried*/) {
        exchange(out.map(Opcode::add, {half, half}), out.map(Opcode::shr, {half, step}));
        return Values{};
      });
    });
    Window sorted = Window::of(kernel_, op.result());
    sorted.offsets[op.axis] = margin;
    return load_window(out, tensor, sorted);
  }

  Kernel& kernel_;
  Spiller spiller_;
  bool sums_along_rows_;
};

}  // namespace

void expand_shapes(Kernel& kernel, bool sums_along_rows) {
  for (const ShapeExpander::Rule rule :
       {&ShapeExpander::take_windows, &ShapeExpander::store_by_parts, &ShapeExpander::go_through_memory}) {
    for_outermost_parallel(kernel, kernel.body, [&](Op& stage, Builder /*before*/) {
      ShapeExpander(kernel, stage.blocks[0], sums_along_rows).apply(rule);
    });
    simplify(kernel);
  }
}

}  // namespace kw::passes
