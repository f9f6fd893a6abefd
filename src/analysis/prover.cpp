// The method is elimination. The atom that is defined last is replaced by a bound on it, in terms of earlier ones,
// until the sign of what is left is plain.
#include "analysis/prover.h"

#include <algorithm>

namespace kw::analysis {
namespace {

using namespace ir;

constexpr int kEffort = 400;
constexpr int kMaxSteps = 64;

}  // namespace

ScalarFacts::ScalarFacts(const ir::Kernel& kernel) : intervals_(kernel) { learn(kernel, kernel.body); }

void ScalarFacts::learn(const ir::Kernel& kernel, const Block& block) {
  for (const Value argument : block.arguments) define(argument);
  for (const Op& op : block.ops) {
    intervals_.set_indices(op);
    for (const auto& [index, begin, end, step] : ranges_of(kernel, op))
      definitions_[index] = {Opcode::loop, {begin, end, step}};
    for (const Block& inner : op.blocks) learn(kernel, inner);
    for (const Value result : op.results) define(result);
    if (!is_map(op.code) || kernel.is_tile(op.result())) continue;
    intervals_.set(op.result(), intervals_.of_result(op));
    if (kernel.type(op.result()).dtype == i64) definitions_[op.result()] = {op.code, op.operands};
  }
}

const ScalarFacts::Definition* ScalarFacts::definition(Value value) const {
  const auto found = definitions_.find(value);
  return found == definitions_.end() ? nullptr : &found->second;
}

int ScalarFacts::position(Value value) const {
  const auto found = positions_.find(value);
  return found == positions_.end() ? 0 : found->second;
}

Prover::Prover(const ir::Kernel& kernel, const ScalarFacts& facts, const Op& loop)
    : kernel_(kernel), facts_(facts), index_(loop.blocks[0].arguments[0]), varying_(defined_in(loop.blocks[0])) {}

Polynomial Prover::expand(Value value, Iteration iteration) { return expand_within(value, iteration, kMaxSteps); }

Polynomial Prover::expand_within(Value value, Iteration iteration, int steps) {
  if (const std::optional<int64_t> known = kernel_.known(value)) return *known;
  const Atom atom{value, varies(value) ? iteration : Iteration::any};
  if (const auto found = expanded_.find(atom); found != expanded_.end()) return found->second;
  Polynomial result(atom);
  if (const ScalarFacts::Definition* made = facts_.definition(value); made != nullptr && steps > 0) {
    const auto operand = [&](size_t i) { return expand_within(made->operands[i], iteration, steps - 1); };
    if (made->code == Opcode::add) result = operand(0) + operand(1);
    if (made->code == Opcode::sub) result = operand(0) - operand(1);
    if (made->code == Opcode::mul) result = operand(0) * operand(1);
    if (made->code == Opcode::neg) result = operand(0) * -1;
  }
  return expanded_[atom] = result.valid() ? result : Polynomial(atom);
}

bool Prover::never_negative(const Polynomial& polynomial) {
  effort_left_ = kEffort;
  return prove(polynomial);
}

bool Prover::holds_term_by_term(const Polynomial& polynomial) const {
  return std::ranges::all_of(polynomial.terms(), [&](const auto& term) {
    return term.second > 0 &&
           std::ranges::all_of(term.first, [&](Atom atom) { return facts_.interval(atom.value).low >= 0; });
  });
}

bool Prover::prove(const Polynomial& polynomial) {
  if (!polynomial.valid() || --effort_left_ < 0) return false;
  if (holds_term_by_term(polynomial)) return true;
  std::vector<Atom> atoms;
  for (const auto& [monomial, coefficient] : polynomial.terms())
    atoms.insert(atoms.end(), monomial.begin(), monomial.end());
  if (atoms.empty()) return false;
  const Atom last =
      std::ranges::max(atoms, {}, [&](Atom atom) { return std::pair(facts_.position(atom.value), atom.iteration); });
  const auto [factor, rest] = polynomial.split(last);
  if (prove(factor)) return prove_by_bounding(last, factor, rest, true);
  return prove(factor * -1) && prove_by_bounding(last, factor, rest, false);
}

Polynomial Prover::index_bound(Atom index, const Values& range, bool from_below) {
  if (from_below && index == Atom{index_, Iteration::later})
    return expand(index_, Iteration::earlier) + expand(range[2], Iteration::any);
  Polynomial begin = expand(range[0], index.iteration);
  if (from_below) return begin;
  const Polynomial end = expand(range[1], index.iteration);
  // A constant length shows where the last step starts.
  const Polynomial length = end - begin;
  const int64_t step = kernel_.known(range[2]).value_or(0);
  if (step < 1 || !length.valid() || length.terms().size() != 1 || !length.terms().contains({})) return end - 1;
  return begin + (std::max<int64_t>(length.terms().at({}), 1) - 1) / step * step;
}

bool Prover::prove_by_bounding(Atom atom, const Polynomial& factor, const Polynomial& rest, bool from_below) {
  const auto holds_at = [&](const Polynomial& bound) { return prove(factor * bound + rest); };
  const auto holds_by_definition = [&](const ScalarFacts::Definition& made) {
    const auto operand = [&](size_t i) { return expand(made.operands[i], atom.iteration); };
    if (made.code == Opcode::loop) return holds_at(index_bound(atom, made.operands, from_below));
    if (made.code == Opcode::select) return holds_at(operand(1)) && holds_at(operand(2));
    if (made.code == (from_below ? Opcode::max : Opcode::min)) return holds_at(operand(0)) || holds_at(operand(1));
    if (made.code == (from_below ? Opcode::min : Opcode::max)) return holds_at(operand(0)) && holds_at(operand(1));
    // These two are div and mod where the dividend is not negative and the divisor is positive.
    if ((made.code == Opcode::quot || made.code == Opcode::rem) && !(prove(operand(0)) && prove(operand(1) - 1)))
      return false;
    // A divisor of 0 is an error before the quotient is used.
    if (made.code == Opcode::mod || made.code == Opcode::rem)
      return prove(operand(1)) && holds_at(from_below ? 0 : operand(1) - 1);
    if (made.code != Opcode::div && made.code != Opcode::quot) return false;
    const Polynomial multiple = from_below ? operand(0) - operand(1) + 1 : operand(0);
    if (const std::optional<Polynomial> times = factor.divided_by(operand(1)))
      return prove(operand(1)) && prove(*times * multiple + rest);
    // An integer is not negative if its product with the divisor is above minus the divisor.
    const int64_t divisor = kernel_.known(made.operands[1]).value_or(0);
    return divisor > 0 && prove(factor * multiple + rest * divisor + (divisor - 1));
  };
  const ScalarFacts::Definition* made = facts_.definition(atom.value);
  if (made != nullptr && holds_by_definition(*made)) return true;
  const Interval range = facts_.interval(atom.value);
  return holds_at(from_below ? range.low : range.high);
}

}  // namespace kw::analysis
