#include "passes/rewrite.h"

namespace kw::passes {
namespace {

class Bounder {
 public:
  Bounder(Builder& out, const ScalarFacts& facts, const std::function<bool(Value)>& at_hand)
      : out_(out), kernel_(out.kernel()), facts_(facts), at_hand_(at_hand) {}

  std::optional<Value> of(Value value, bool above) {
    // The range of a type says nothing useful of a size.
    constexpr int64_t kLargest = int64_t{1} << 24;
    if (kernel_[value].constant || at_hand_(value)) return value;
    if (const auto found = known_.find({value, above}); found != known_.end()) return found->second;
    const ScalarFacts::Definition* made = facts_.definition(value);
    std::optional<Value> bound = made != nullptr ? by_definition(made->code, made->operands, above) : std::nullopt;
    const int64_t end = above ? facts_.interval(value).high : facts_.interval(value).low;
    if (!bound && -kLargest <= end && end <= kLargest) bound = kernel_.constant(end);
    return known_[{value, above}] = bound;
  }

 private:
  std::optional<Value> both(Opcode code, std::optional<Value> a, std::optional<Value> b) {
    return a && b ? std::optional(out_.fold(code, {*a, *b})) : std::nullopt;
  }

  std::optional<Value> by_definition(Opcode code, const Values& operands, bool above) {
    const Value a = operands[0], b = operands.back(), zero = kernel_.constant(0);
    const Opcode outward = above ? Opcode::max : Opcode::min, inward = above ? Opcode::min : Opcode::max;
    const auto is_natural = [&](Value value) { return facts_.interval(value).low >= 0; };
    if (code == Opcode::loop)
      return above ? both(Opcode::sub, of(operands[1], true), kernel_.constant(1)) : of(a, false);
    if (code == Opcode::add || code == outward) return both(code, of(a, above), of(b, above));
    if (code == Opcode::sub) return both(code, of(a, above), of(b, !above));
    if (code == Opcode::select) return both(outward, of(operands[1], above), of(b, above));
    if (code == inward) {
      const std::optional<Value> first = of(a, above), second = of(b, above);
      return first && second ? both(inward, first, second) : first ? first : second;
    }
    if ((code == Opcode::mul || code == Opcode::div) && is_natural(b) && (kernel_[b].constant || at_hand_(b)))
      return both(code, of(a, above), b);
    if (!above) return std::nullopt;
    if (code == Opcode::mul && (is_natural(a) || is_natural(b)))
      return both(code, both(Opcode::max, of(a, true), zero), both(Opcode::max, of(b, true), zero));
    return code == Opcode::mod ? both(Opcode::max, of(b, true), zero) : std::nullopt;
  }

  Builder& out_;
  Kernel& kernel_;
  const ScalarFacts& facts_;
  const std::function<bool(Value)>& at_hand_;
  std::map<std::pair<Value, bool>, std::optional<Value>> known_;
};

}  // namespace

std::optional<Value> upper_bound(Builder& out, const ScalarFacts& facts, Value value,
                                 const std::function<bool(Value)>& at_hand) {
  return Bounder(out, facts, at_hand).of(value, true);
}

}  // namespace kw::passes
