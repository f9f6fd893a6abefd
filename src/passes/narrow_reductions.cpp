// A reduction over padded tiles takes all the padding in one step, and a matmul skips the part of K that is padded with
// zeros on both sides.
//
//   %p = pad %x[0] [1024] fill -inf            %p = pad %x[0] [1024] fill -inf      (%x has the extent %n)
//   %e = exp (sub %p, %m)                ->    %e = exp (sub %p, %m)
//   %s = reduce add %e axis 0                  %s = reduce add (slice %e[0] [%n]) + (1024 - %n) * exp (sub -inf, %m)
//
// It stands after `raise_accesses`, which makes the pads, and before `narrow_tiles`, which follows the slices back.
#include "analysis/axes.h"
#include "analysis/prover.h"
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

/// Finds the one value that tiles have from some position on along an axis.
class Tail {
 public:
  Tail(Builder& out, const Definitions& definitions, const ScalarFacts& facts)
      : out_(out), kernel_(out.kernel()), definitions_(definitions), facts_(facts) {}

  /// Where it starts.
  std::optional<Value> start;

  /// A scalar, or a tile with a capacity of 1 on the axis.
  std::optional<Value> of(Value value, std::optional<int> axis, int depth = 0) {
    constexpr int kMaxDepth = 64;
    if (!axis) return has_unit_axes_full(kernel_, value) ? std::optional(value) : std::nullopt;
    if (const auto found = known_.find({value, *axis}); found != known_.end()) return found->second;
    const Op* op = definitions_[value];
    if (op == nullptr || depth == kMaxDepth || !is_positionwise(kernel_, *op, *axis)) return std::nullopt;
    return known_[{value, *axis}] = of_result(*op, *axis, [&](size_t position) {
             return of(op->operands[position], axis_in_operand(kernel_, *op, position, *axis), depth + 1);
           });
  }

 private:
  bool starts_at(Value position) { return start.emplace(start.value_or(position)) == position; }

  std::optional<Value> of_result(const Op& op, int axis, const std::function<std::optional<Value>(size_t)>& operand) {
    if (op.code == Opcode::pad) {
      const Value end = kernel_[op.operands[0]].extents[axis];
      return end != kernel_[op.result()].extents[axis] && starts_at(end) ? std::optional(op.operands.back())
                                                                         : std::nullopt;
    }
    if (kind_of(op.code) == Kind::shape && op.code != Opcode::iota && op.code != Opcode::concat) {
      const std::optional<Value> tail = operand(0);
      return tail && (!kernel_.is_tile(*tail) || op.code == Opcode::broadcast) ? tail : std::nullopt;
    }
    if (!is_map(op.code)) return std::nullopt;
    if (const std::optional<Value> end = end_of_prefix(op))
      return starts_at(*end) ? std::optional(kernel_.constant(boolean, Number())) : std::nullopt;
    Op map{.code = op.code, .rounding = op.rounding};
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const std::optional<Value> tail = operand(i);
      const bool is_false = tail && kernel_.known(*tail) == 0;
      if (is_false && op.code == Opcode::bit_and) return tail;
      if (is_false && op.code == Opcode::select && i == 0) return operand(2);
      if (tail) map.operands.push_back(*tail);
    }
    if (map.operands.size() < op.operands.size()) return std::nullopt;
    const Values extents = broadcast_outline(out_, map.operands).second;
    const Value tail = out_.fold(std::move(map), {kernel_.type(op.result()).dtype});
    kernel_[tail].extents = extents;
    return tail;
  }

  /// Of `lt iota, cast %end`, which is how `raise_accesses` writes a mask.
  std::optional<Value> end_of_prefix(const Op& op) const {
    const Op *ramp = definitions_[op.operands[0]], *limit = definitions_[op.operands.back()];
    if (op.code != Opcode::lt || ramp == nullptr || ramp->code != Opcode::iota || kernel_.is_tile(op.operands[1]) ||
        kernel_.type(op.operands[1]).dtype != i32)
      return std::nullopt;
    if (const int64_t end = kernel_.known(op.operands[1]).value_or(-1); end >= 0) return kernel_.constant(end);
    if (limit == nullptr || limit->code != Opcode::cast || kernel_.type(limit->operands[0]).dtype != i64)
      return std::nullopt;
    const Interval range = facts_.interval(limit->operands[0]);
    return range.low >= 0 && range.high <= INT32_MAX ? std::optional(limit->operands[0]) : std::nullopt;
  }

  Builder& out_;
  Kernel& kernel_;
  const Definitions& definitions_;
  const ScalarFacts& facts_;
  std::map<std::pair<Value, int>, std::optional<Value>> known_;
};

Value prefix_of(Builder& out, Value tile, int axis, Value end) {
  Values extents = out.kernel()[tile].extents;
  extents[axis] = out.fold(Opcode::min, {extents[axis], end});
  return cropped(out, tile, extents);
}

void narrow_matmul(Op& op, Builder& out, Tail tail) {
  Kernel& kernel = out.kernel();
  const auto k_axis = [&](int side) { return kernel.type(op.operands[side]).rank() - 1 - side; };
  for (const int side : {0, 1}) {
    const Value operand = op.operands[side];
    if (kernel.type(operand).shape[k_axis(side)] == 1) return;
    const std::optional<Value> value = tail.of(operand, k_axis(side));
    if (!value || kernel[*value].constant != Number() || !tail.start) return;
  }
  for (const int side : {0, 1}) op.operands[side] = prefix_of(out, op.operands[side], k_axis(side), tail.start.value());
}

std::optional<Value> narrowed_reduction(const Op& op, Builder& out, Tail tail) {
  Kernel& kernel = out.kernel();
  const ValueInfo source = kernel[op.operands[0]];
  const int64_t capacity = source.type.shape[op.axis];
  if (op.combiner == Opcode::bit_xor || capacity == 1 || kernel.known(source.extents[op.axis]) != capacity)
    return std::nullopt;
  std::optional<Value> value = tail.of(op.operands[0], op.axis);
  if (!value || !tail.start) return std::nullopt;
  const Values extents = kernel[op.result()].extents;
  const Op reduce{.code = Opcode::reduce,
                  .operands = {prefix_of(out, op.operands[0], op.axis, *tail.start)},
                  .axis = op.axis,
                  .combiner = op.combiner};
  const Value core = out.tile(reduce, {}, extents);
  if (op.combiner == Opcode::add && kernel[*value].constant == Number()) return core;
  const Value count = out.map(Opcode::sub, {kernel.constant(capacity), *tail.start});
  if (op.combiner == Opcode::add)
    value = out.tile({Opcode::mul, {*value, out.cast(count, source.type.dtype)}}, {}, kernel[*value].extents);
  const Value all = out.tile({op.combiner, {core, *value}}, {}, extents);
  return out.tile({Opcode::select, {out.map(Opcode::lt, {kernel.constant(0), count}), all, core}}, {}, extents);
}

}  // namespace

void narrow_reductions(Kernel& kernel) {
  if (!contains(kernel.body, Opcode::pad)) return;
  const ScalarFacts facts(kernel);
  Definitions definitions;
  ValueMap<Value> replacements;
  rewrite(kernel, kernel.body, [&](Op& op, Builder out) {
    if (op.code == Opcode::matmul) narrow_matmul(op, out, {out, definitions, facts});
    const std::optional<Value> narrowed =
        op.code == Opcode::reduce ? narrowed_reduction(op, out, {out, definitions, facts}) : std::nullopt;
    if (narrowed) replacements[op.result()] = *narrowed;
    definitions.add(op);
    return !narrowed;
  });
  replace_uses(kernel, replacements);
  simplify(kernel);
}

}  // namespace kw::passes
