// Asks the prover about the comparisons in checks, and about minima and maxima of offsets and extents. It knows how
// scalars relate, where `simplify` knows only the range of each.
//
//   parallel %i in 0 to %n step 8 {                 parallel %i in 0 to %n step 8 {
//     %e = max (min (sub %n, %i), 8), 0       ->      %e = min (sub %n, %i), 8
//     check "..." le %e, sub %n, %i
//
// It is for a back end whose code people read, and in which each check costs a flag. It may stand anywhere after
// `lower_extents`.
#include "analysis/prover.h"
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

/// The prover takes integers as unbounded, which suits offsets and extents, but not what a kernel computes as data.
ValueSet scalars_of_addressing(const Kernel& kernel) {
  ValueSet addressing;
  const Nests nests(kernel);
  const std::function<void(ValueSet&, Value)> mark = [&](ValueSet& set, Value value) {
    const Op* op = nests.definition(value);
    if (op == nullptr || !is_map(op->code) || kernel.is_tile(value) || !set.insert(value).second) return;
    for (const Value operand : op->operands) mark(set, operand);
  };
  walk(kernel.body, [&](const Op& op) {
    for (const Group group : {Group::offsets, Group::extents, Group::ranges})
      for (const Value value : kernel.operands(op, group)) mark(addressing, value);
    for (const Value result : op.results)
      for (const Value extent : kernel[result].extents) mark(addressing, extent);
    if (op.code == Opcode::check) mark(addressing, op.operands[0]);
  });
  return addressing;
}

}  // namespace

void prove_comparisons(Kernel& kernel) {
  const ScalarFacts facts(kernel);
  const ValueSet addressing = scalars_of_addressing(kernel);
  Prover prover(kernel, facts);
  const auto is_at_most = [&](Value a, Value b, int64_t margin = 0) {
    return prover.never_negative(prover.expand(b, Iteration::any) - prover.expand(a, Iteration::any) - margin);
  };
  ValueMap<Value> replacements;
  walk(kernel.body, [&](const Op& op) {
    if (op.operands.size() != 2 || !is_map(op.code) || !addressing.contains(op.result()) ||
        kernel.type(op.operands[0]) != Type{i64})
      return;
    const Value a = op.operands[0], b = op.operands[1];
    const auto decide = [&](bool holds, bool fails) {
      if (holds || fails) replacements[op.result()] = kernel.constant(boolean, Number::of_integer(holds ? 1 : 0));
    };
    if (op.code == Opcode::le) decide(is_at_most(a, b), is_at_most(b, a, 1));
    if (op.code == Opcode::lt) decide(is_at_most(a, b, 1), is_at_most(b, a));
    if (op.code == Opcode::eq) decide(is_at_most(a, b) && is_at_most(b, a), false);
    if (op.code != Opcode::min && op.code != Opcode::max) return;
    if (is_at_most(a, b))
      replacements[op.result()] = op.code == Opcode::min ? a : b;
    else if (is_at_most(b, a))
      replacements[op.result()] = op.code == Opcode::min ? b : a;
  });
  replace_uses(kernel, replacements);
  simplify(kernel);
}

}  // namespace kw::passes
