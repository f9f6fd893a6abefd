// Follows what each value of a loop's body has to do with the running maximum. If every sum is a decayed old sum plus
// terms that are linear in exp(score - maximum), then parts of the loop can be summed apart and rescaled.
#include <cmath>
#include <utility>

#include "analysis/axis_groups.h"
#include "analysis/queries.h"
#include "analysis/totals.h"
#include "ir/nests.h"

namespace kw::analysis {
namespace {

using ir::Op, ir::Opcode, ir::Value;

enum class Part : uint8_t {
  free,      // of all that the loop carries
  carried,   // as it came in
  maximum,   // the new one
  is_unset,  // whether that is minus infinity
  shifted,   // score - maximum
  weighted,  // linear in the exponential of that
  growth,    // old maximum - new maximum
  decay,     // the exponential of that
  decayed,   // a sum times that
  updated,   // that plus something weighted
  unexplained,
};

struct Meaning {
  Part part = Part::free;
  size_t slot = 0;         // of `carried`, `decayed` and `updated`
  bool has_floor = false;  // of `maximum`: whether minus infinity has been replaced
  Shape shape{};           // of `decay` and what follows: the capacities that it had before any broadcast
  double rate = 1;         // of `shifted` and `growth`: what the difference has been multiplied by
};

class SoftmaxFinder {
 public:
  SoftmaxFinder(const ir::Kernel& kernel, const Op& loop) : kernel_(kernel), body_(loop.blocks[0]) {
    for (size_t slot = 0; slot < loop.results.size(); ++slot)
      meanings_[body_.arguments[1 + slot]] = {Part::carried, slot};
  }

  std::optional<std::vector<Total>> find() {
    for (const Op& op : body_.ops) {
      bool is_free = true;
      walk_values(op, [&](const ir::Values& values) {
        is_free = is_free && std::ranges::none_of(values, [&](Value value) { return meanings_.contains(value); });
      });
      if (is_free) continue;
      if (!is_pure(op.code)) return std::nullopt;
      const Meaning meaning = of(op);
      if (meaning.part == Part::unexplained ||
          !(is_wide_float(kernel_.type(op.result()).dtype) || meaning.part == Part::is_unset))
        return std::nullopt;
      meanings_[op.result()] = meaning;
    }
    if (!maximum_ || !exponential_) return std::nullopt;
    std::vector<Total> totals;
    for (size_t slot = 0; slot < body_.yields.size(); ++slot) {
      const Meaning next = of(body_.yields[slot]);
      const DType dtype = kernel_.type(body_.yields[slot]).dtype;
      const bool is_maximum = slot == *maximum_ && next.part == Part::maximum && !next.has_floor;
      if (dtype != compute_type(dtype) ||
          (!is_maximum && (next.part != Part::updated || next.slot != slot || slot == *maximum_)))
        return std::nullopt;
      totals.push_back(
          is_maximum ? Total{combiner_, 0, {}, needs_floor_}
                     : Total{Opcode::add, 0, Decay{*maximum_, exponential_->first, next.shape, exponential_->second}});
    }
    return totals;
  }

 private:
  Meaning of(Value value) const { return meanings_.contains(value) ? meanings_.at(value) : Meaning(); }
  bool is(Value value, Part part) const { return of(value).part == part; }
  bool equals(Value value, double number) const {
    return is_float(kernel_.type(value).dtype) && kernel_[value].constant == Number::of_real(number);
  }

  /// Its two operands in the order of the parts, if they are those.
  std::optional<std::pair<Value, Value>> match(const Op& op, Part first, Part second) const {
    for (const size_t i : {0, 1})
      if (is(op.operands[i], first) && is(op.operands[1 - i], second))
        return std::pair(op.operands[i], op.operands[1 - i]);
    return std::nullopt;
  }

  Meaning rearranged(const Op& op) const {
    Meaning meaning = of(op.operands[0]);
    const Shape &from = kernel_.type(op.operands[0]).shape, &to = kernel_.type(op.result()).shape;
    if (meaning.part == Part::weighted || (op.code == Opcode::broadcast && from == to)) return meaning;
    const bool is_of_maximum = meaning.part == Part::maximum || meaning.part == Part::decay;
    if (!is_of_maximum || op.code == Opcode::transpose || regroups(kernel_, op)) return {Part::unexplained};
    if (op.code == Opcode::reshape && meaning.part == Part::decay) {
      if (meaning.shape != from) return {Part::unexplained};
      meaning.shape = to;
    }
    return meaning;
  }

  Meaning difference(const Op& op) {
    const Meaning left = of(op.operands[0]), right = of(op.operands[1]);
    if (right.part != Part::maximum) return {Part::unexplained};
    needs_floor_ = needs_floor_ || !right.has_floor;
    if (left.part == Part::free) return {Part::shifted};
    const bool is_like_maximum = kernel_.type(op.result()) == kernel_.type(op.operands[0]);
    return {left.part == Part::carried && left.slot == maximum_ && is_like_maximum ? Part::growth : Part::unexplained};
  }

  Meaning product(const Op& op) const {
    for (const Part difference : {Part::shifted, Part::growth}) {
      const auto pair = op.code == Opcode::mul ? match(op, difference, Part::free) : std::nullopt;
      if (!pair) continue;
      const std::optional<Number>& rate = kernel_[pair->second].constant;
      if (rate && rate->real() > 0 && std::isfinite(rate->real()) && of(pair->first).rate == 1)
        return {.part = difference, .rate = rate->real()};
    }
    if (const auto pair = op.code == Opcode::mul ? match(op, Part::carried, Part::decay) : std::nullopt)
      return {Part::decayed, of(pair->first).slot, false, of(pair->second).shape};
    if (!match(op, Part::weighted, Part::free) || (op.code == Opcode::div && !is(op.operands[1], Part::free)))
      return {Part::unexplained};
    const std::optional<Value> addend = kernel_.operand(op, ir::Group::addend);
    return addend ? plus_weighted(of(*addend)) : Meaning{Part::weighted};
  }

  static Meaning plus_weighted(Meaning meaning) {
    if (meaning.part == Part::decayed) meaning.part = Part::updated;
    return meaning.part == Part::updated || meaning.part == Part::weighted ? meaning : Meaning{Part::unexplained};
  }

  Meaning of(const Op& op) {
    const ir::Values& operands = op.operands;
    const auto only_if = [](bool holds, const Meaning& meaning) {
      return holds ? meaning : Meaning{Part::unexplained};
    };
    if (op.code == Opcode::reshape || op.code == Opcode::broadcast || op.code == Opcode::transpose)
      return rearranged(op);
    if (op.code == Opcode::mul || op.code == Opcode::div || op.code == Opcode::matmul) return product(op);
    if (op.code == Opcode::sub) return difference(op);
    if (op.code == Opcode::add)
      return is(operands[1], Part::weighted) ? plus_weighted(of(operands[0]))
                                             : only_if(is(operands[0], Part::weighted), plus_weighted(of(operands[1])));
    if (op.code == Opcode::cast || op.code == Opcode::reduce)
      return only_if(is(operands[0], Part::weighted) && op.combiner == Opcode::add, {Part::weighted});
    if (op.code == Opcode::exp || op.code == Opcode::exp2) {
      const std::pair own(op.code, of(operands[0]).rate);
      if (std::exchange(exponential_, own).value_or(own) != own) return {Part::unexplained};
      if (is(operands[0], Part::shifted)) return {Part::weighted};
      return only_if(is(operands[0], Part::growth), {Part::decay, 0, false, kernel_.type(op.result()).shape});
    }
    if (op.code == Opcode::max || op.code == Opcode::fmax) {
      const auto pair = match(op, Part::carried, Part::free);
      if (!pair || maximum_ || kernel_.type(pair->first) != kernel_.type(op.result())) return {Part::unexplained};
      std::tie(maximum_, combiner_) = std::pair(of(pair->first).slot, op.code);
      return {Part::maximum};
    }
    if (op.code == Opcode::eq) {
      const auto pair = match(op, Part::maximum, Part::free);
      return only_if(pair && !of(pair->first).has_floor && equals(pair->second, -HUGE_VAL), {Part::is_unset});
    }
    if (op.code != Opcode::select) return {Part::unexplained};
    if (is(operands[0], Part::is_unset))
      return only_if(equals(operands[1], 0) && is(operands[2], Part::maximum), {Part::maximum, 0, true});
    const auto is_weighted_or_zero = [&](Value arm) { return is(arm, Part::weighted) || equals(arm, 0); };
    return only_if(is(operands[0], Part::free) && is_weighted_or_zero(operands[1]) && is_weighted_or_zero(operands[2]),
                   {Part::weighted});
  }

  const ir::Kernel& kernel_;
  const ir::Block& body_;
  ir::ValueMap<Meaning> meanings_;  // of all but the free
  std::optional<size_t> maximum_;
  std::optional<std::pair<Opcode, double>> exponential_;  // with its rate
  Opcode combiner_ = Opcode::max;
  bool needs_floor_ = false;
};

}  // namespace

std::optional<std::vector<Total>> online_softmax_of(const ir::Kernel& kernel, const ir::Block& around, const Op& loop) {
  std::optional<std::vector<Total>> totals = SoftmaxFinder(kernel, loop).find();
  if (!totals) return std::nullopt;
  // A weight must reach only the sums of the row whose maximum it was shifted by.
  const AxisGroups groups(kernel, around);
  for (size_t slot = 0; slot < totals->size(); ++slot) {
    const Value maximum = loop.results[slot];
    for (int axis = 0; !(*totals)[slot].decay && axis < kernel.type(maximum).rank(); ++axis)
      if (const std::optional<int> group = groups.of(maximum, axis); group && groups[*group].is_combined)
        return std::nullopt;
  }
  return totals;
}

}  // namespace kw::analysis
