// Where a loop only adds scalars to a tile of indices, it carries their sum instead. Scalars that grow by a fixed step
// come from one count of the trips, so that those which move together are seen to be equal.
//
//   for ... carry %p = %first {           for ... carry %trips = 0 {
//     gather @x[%p]                 ->      gather @x[add %first, mul %trips, 32]
//     yield add %p, 32                      yield add %trips, 1
//   }                                     }
//
// It stands before the passes that raise accesses, which do not look through a loop's edge.
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

class Scalariser {
 public:
  Scalariser(Kernel& kernel, Op& loop) : kernel_(kernel), loop_(loop), body_(loop.blocks[0]) {
    for (const Op& op : body_.ops) definitions_.add(op);
  }

  /// Gives the operations that must follow the loop.
  std::vector<Op> run() {
    const ValueSet varying = defined_in(body_);
    for (size_t slot = 0, count = loop_.results.size(); slot < count; ++slot) {
      const Value initial = loop_.operands[kRangeOperands + slot];
      const DType dtype = kernel_.type(initial).dtype;
      const Values steps = steps_of(slot);
      if (steps.empty() || (dtype != i32 && dtype != i64) ||
          kernel_[body_.arguments[1 + slot]].extents != kernel_[initial].extents)
        continue;
      if (steps.size() == 1 && !varying.contains(steps[0])) {
        if (!trips_) trips_ = add_slot({kernel_.constant(1)});
        rebase(slot, *trips_, steps[0]);
      } else if (kernel_.is_tile(initial)) {
        rebase(slot, add_slot(steps), kernel_.constant(dtype, Number::of_integer(1)));
      }
    }
    body_.ops.insert(body_.ops.begin(), first_.begin(), first_.end());
    return std::move(after_);
  }

 private:
  std::optional<Value> as_scalar(Value value) const {
    const Op* op = definitions_[value];
    if (op != nullptr && op->code == Opcode::broadcast) value = op->operands[0];
    return kernel_.is_tile(value) ? std::nullopt : std::optional(value);
  }

  /// The scalars that one trip adds to what it carries, if that is all that it does.
  Values steps_of(size_t slot) const {
    Values steps;
    const Value argument = body_.arguments[1 + slot];
    for (Value value = body_.yields[slot]; value != argument;) {
      const Op* op = definitions_[value];
      if (op == nullptr || op->code != Opcode::add) return {};
      const size_t step = op->operands[1] != argument && as_scalar(op->operands[1]) ? 1 : 0;
      const std::optional<Value> scalar = as_scalar(op->operands[step]);
      if (!scalar) return {};
      steps.push_back(*scalar);
      value = op->operands[1 - step];
    }
    return steps;
  }

  /// Carries the sum of `steps` over the trips so far.
  size_t add_slot(const Values& steps) {
    const Type type = kernel_.type(steps[0]);
    Builder out(kernel_, body_.ops, loop_.location);
    Value sum = body_.arguments.emplace_back(kernel_.add_value(type));
    for (const Value step : steps) sum = out.map(Opcode::add, {sum, step});
    body_.yields.push_back(sum);
    loop_.operands.push_back(kernel_.constant(type.dtype, Number()));
    loop_.results.push_back(kernel_.add_value(type));
    return loop_.results.size() - 1;
  }

  /// What was carried keeps its names, and is now its initial value plus `factor` times another slot.
  void rebase(size_t slot, size_t sum, Value factor) {
    const Value initial = loop_.operands[kRangeOperands + slot];
    const auto redefine = [&](Value& name, Value so_far, std::vector<Op>& ops) {
      Builder out(kernel_, ops, loop_.location);
      const Value moved = out.fold(Opcode::mul, {out.cast(so_far, kernel_.type(initial).dtype), factor});
      out.tile({Opcode::add, {initial, moved}}, {}, kernel_[initial].extents);
      std::swap(name, ops.back().results[0]);
    };
    redefine(body_.arguments[1 + slot], body_.arguments[1 + sum], first_);
    redefine(loop_.results[slot], loop_.results[sum], after_);
  }

  Kernel& kernel_;
  Op& loop_;
  Block& body_;
  Definitions definitions_;
  std::optional<size_t> trips_;
  std::vector<Op> first_, after_;
};

bool scalarise(Kernel& kernel, Block& block) {
  bool changed = false;
  for (Op& op : std::exchange(block.ops, {})) {
    for (Block& inner : op.blocks) changed |= scalarise(kernel, inner);
    const bool may_gain = op.code == Opcode::loop && any_op(op, [&](const Op& each) {
                            return is_indexed(each.code) && kernel.index_rank(each) > 0;
                          });
    const std::vector<Op> after = may_gain ? Scalariser(kernel, op).run() : std::vector<Op>();
    block.ops.push_back(std::move(op));
    block.ops.insert(block.ops.end(), after.begin(), after.end());
    changed |= !after.empty();
  }
  return changed;
}

}  // namespace

void scalarise_carries(Kernel& kernel) {
  if (scalarise(kernel, kernel.body)) simplify(kernel);
}

}  // namespace kw::passes
