#include "passes/fold.h"

#include "ir/evaluate.h"
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

/// Whether casting by way of `middle` is the same as casting straight.
bool can_skip(DType from, DType middle, DType to) {
  // An integer that does not fit saturates by way of a float, but wraps without it.
  const bool would_wrap = is_integer(from) && is_float(middle) && is_integer(to) && !casts_exactly(from, to);
  return casts_exactly(from, middle) && !would_wrap;
}

}  // namespace

void Folder::remember(const Op& op) {
  if ((op.code == Opcode::cast && !op.rounding) || kind_of(op.code) == Kind::shape || op.code == Opcode::lt)
    definitions_.emplace(op.result(), op);
}

std::optional<Value> Folder::fold(Op& op) {
  if (op.operands.empty()) return std::nullopt;
  if (op.code == Opcode::matmul && op.operands.size() == 3 && is_zeros(op.operands[2])) op.operands.pop_back();
  if (op.code == Opcode::select && is_true_throughout(op.operands[0]) &&
      kernel_.type(op.operands[1]) == kernel_.type(op.result()) &&
      kernel_[op.operands[1]].extents == kernel_[op.result()].extents)
    return op.operands[1];
  // A stated rounding can change a value even within one type, and hybrid rounding depends on the operand's type.
  if (op.rounding && undoes_a_widening(op, *op.rounding)) op.rounding.reset();
  if (!op.rounding) {
    look_through_operand(op);
    if (changes_nothing(op)) return op.operands[0];
  }
  // Where the two kinds of division agree, later passes need to know only one.
  if ((op.code == Opcode::quot || op.code == Opcode::rem) && intervals_.of(op.operands[0]).low >= 0 &&
      intervals_.of(op.operands[1]).low > 0)
    op.code = op.code == Opcode::quot ? Opcode::div : Opcode::mod;
  if (is_map(op.code) && !kernel_.is_tile(op.result())) return fold_scalar(op);
  return std::nullopt;
}

const Op* Folder::producer(const Op& op, Opcode code) const {
  const auto found = definitions_.find(op.operands[0]);
  return found != definitions_.end() && found->second.code == code ? &found->second : nullptr;
}

bool Folder::is_zeros(Value tile) const {
  const auto found = definitions_.find(tile);
  return found != definitions_.end() && found->second.code == Opcode::broadcast &&
         kernel_[found->second.operands[0]].constant == Number();
}

bool Folder::is_true_throughout(Value mask) const {
  const auto found = definitions_.find(mask);
  if (found == definitions_.end()) return false;
  const Op& op = found->second;
  if (op.code == Opcode::reshape) return is_true_throughout(op.operands[0]);
  const Op* ramp = op.code == Opcode::lt ? producer(op, Opcode::iota) : nullptr;
  const auto limit = ramp != nullptr ? definitions_.find(op.operands[1]) : definitions_.end();
  return limit != definitions_.end() && limit->second.code == Opcode::cast && keeps_the_value(limit->second) &&
         limit->second.operands[0] == ramp->operands[0];
}

bool Folder::undoes_a_widening(const Op& cast, Rounding rounding) const {
  const Op* inner = producer(cast, Opcode::cast);
  const DType dtype = kernel_.type(cast.result()).dtype;
  // Saturation would change an infinity.
  return inner != nullptr && kernel_.type(inner->operands[0]).dtype == dtype && rounding.mode != Round::hybrid &&
         !(rounding.saturate && is_float(dtype)) && casts_exactly(dtype, kernel_.type(inner->result()).dtype);
}

bool Folder::keeps_the_value(const Op& cast) const {
  const DType from = kernel_.type(cast.operands[0]).dtype, to = kernel_.type(cast.result()).dtype;
  const Interval range = intervals_.of(cast.operands[0]);
  return from == i64 && is_integer(to) && holds_integer(to, range.low) && holds_integer(to, range.high);
}

bool Folder::starts_at_zero(const Op& slice) const {
  return std::ranges::all_of(kernel_.offsets(slice), [&](Value offset) { return kernel_.known(offset) == 0; });
}

void Folder::look_through_operand(Op& op) const {
  if (op.code == Opcode::concat || op.code == Opcode::broadcast) return;
  if (const Op* concat = op.code == Opcode::slice ? producer(op, Opcode::concat) : nullptr) {
    const int axis = concat->axis;
    const Interval offset = intervals_.of(kernel_.offsets(op)[axis]);
    const Value wanted = kernel_[op.result()].extents[axis];
    const Value first = kernel_[concat->operands[0]].extents[axis];
    if (offset.high == 0 && (wanted == first || intervals_.of(wanted).high <= intervals_.of(first).low))
      op.operands[0] = concat->operands[0];
  }
  const Op* found = producer(op, op.code);
  if (found == nullptr || op.code == Opcode::lt || (op.code == Opcode::slice && !starts_at_zero(*found))) return;
  const Op& inner = *found;
  // Reshapes there and back cancel. Others stay, since each may regroup only some axes.
  if (op.code == Opcode::reshape && (kernel_.type(inner.operands[0]) != kernel_.type(op.result()) ||
                                     kernel_[inner.operands[0]].extents != kernel_[op.result()].extents))
    return;
  if (op.code == Opcode::cast && !keeps_the_value(inner) &&
      !can_skip(kernel_.type(inner.operands[0]).dtype, kernel_.type(inner.result()).dtype,
                kernel_.type(op.result()).dtype))
    return;
  for (int& axis : op.order) axis = inner.order[axis];
  op.operands[0] = inner.operands[0];
}

bool Folder::changes_nothing(const Op& op) const {
  const ValueInfo& source = kernel_[op.operands[0]];
  const ValueInfo& result = kernel_[op.result()];
  if (source.type != result.type) return false;
  if (op.code == Opcode::transpose) return std::ranges::is_sorted(op.order);
  if (op.code == Opcode::broadcast) return source.extents == result.extents;
  if (op.code == Opcode::slice || op.code == Opcode::pad) return source.extents == result.extents && starts_at_zero(op);
  return op.code == Opcode::cast || op.code == Opcode::concat || op.code == Opcode::reshape;
}

std::optional<Value> Folder::fold_scalar(const Op& op) {
  const DType dtype = kernel_.type(op.result()).dtype;
  if (const std::optional<Value> simpler = simplest(kernel_, op)) return simpler;
  if (is_float(dtype)) return std::nullopt;
  const Interval range = intervals_.of_result(op);
  if (range.low == range.high) return kernel_.constant(dtype, Number::of_integer(range.low));
  if (op.code != Opcode::min && op.code != Opcode::max) return std::nullopt;
  for (const size_t least : {0, 1})
    if (intervals_.of(op.operands[least]).high <= intervals_.of(op.operands[1 - least]).low)
      return op.operands[op.code == Opcode::min ? least : 1 - least];
  return std::nullopt;
}

}  // namespace kw::passes
