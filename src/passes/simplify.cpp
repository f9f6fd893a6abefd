// Folds constants, and checks that must hold. Merges equal operations, moves scalars out of loops, inlines a branch
// that is decided or a loop of one trip, and drops dead code. fold.cpp has the rules for single operations.
//
//   for %p in 0 to 64 step 64 {
//     check "..." le 0, %p
//     %t = load @x[add %p, 0] ...     ->    %t = load @x[0] ...
//   }
//
// It follows `lower_extents` and `split`, which write their scalar code without asking whether it is needed.
#include <set>
#include <tuple>

#include "passes/fold.h"
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

/// A round finds what the one before exposed. Stopping early costs speed, never correctness.
constexpr int kMaxRounds = 8;

class Simplifier {
 public:
  explicit Simplifier(Kernel& kernel) : kernel_(kernel), intervals_(kernel), folder_(kernel, intervals_) {}

  /// Gives whether anything was replaced.
  bool run() {
    block(kernel_.body);
    replace_uses(kernel_, replacements_);
    return !replacements_.empty();
  }

 private:
  using Key = std::tuple<Opcode, Values, DType, Shape, int, Opcode, bool, std::vector<int>, std::optional<Rounding>>;
  struct Scope {
    std::vector<Op> ops;
    std::map<Key, Value> computed;
    std::set<Value> checked;
  };

  void substitute(Values& values) const {
    for (Value& value : values) value = resolve(replacements_, value);
  }

  void define(const Values& values, size_t level) {
    for (const Value value : values) levels_[value] = level;
  }

  /// Extents that cross a block's edge have no operation to take a range from.
  void bound_extents(const Values& values) {
    for (const Value value : values) {
      ValueInfo& info = kernel_[value];
      for (size_t axis = 0; axis < info.extents.size(); ++axis)
        if (std::ranges::count(values, info.extents[axis]) > 0)
          intervals_.set(info.extents[axis], {0, info.type.shape[axis]});
      substitute(info.extents);
    }
  }

  void block(Block& block) {
    scopes_.emplace_back();
    define(block.arguments, scopes_.size() - 1);
    bound_extents(block.arguments);
    for (Op& op : block.ops) operation(op);
    substitute(block.yields);
    block.ops = std::move(scopes_.back().ops);
    scopes_.pop_back();
  }

  void keep(Op& op, size_t level) {
    define(op.results, level);
    scopes_[level].ops.push_back(std::move(op));
  }

  void operation(Op& op) {
    substitute(op.operands);
    for (const Value result : op.results) substitute(kernel_[result].extents);
    if (is_pure(op.code)) return pure(op);
    if (op.code == Opcode::check && already_holds(op.operands[0])) return;
    if (op.code == Opcode::branch && kernel_[op.operands[0]].constant)
      return inline_block(op, op.blocks[kernel_.known(op.operands[0]) == 1 ? 0 : 1]);
    if (op.code == Opcode::loop && !op.is_while && makes_one_trip(op)) return inline_trip(op);
    if (is_control(op.code)) control(op);
    keep(op, scopes_.size() - 1);
  }

  bool already_holds(Value condition) {
    if (kernel_.known(condition) == 1) return true;
    if (std::ranges::any_of(scopes_, [&](const Scope& scope) { return scope.checked.contains(condition); }))
      return true;
    scopes_.back().checked.insert(condition);
    return false;
  }

  void pure(Op& op) {
    if (const std::optional<Value> folded = folder_.fold(op)) {
      replacements_[op.result()] = *folded;
      return;
    }
    const Type& type = kernel_.type(op.result());
    Key key{op.code, op.operands, type.dtype, type.shape, op.axis, op.combiner, op.reverse, op.order, op.rounding};
    for (const Scope& scope : scopes_) {
      if (const auto found = scope.computed.find(key); found != scope.computed.end()) {
        replacements_[op.result()] = found->second;
        return;
      }
    }
    size_t level = scopes_.size() - 1;
    intervals_.set(op.result(), intervals_.of_result(op));
    // A scalar map is cheap and cannot fail, so it runs as early as its operands allow.
    if (type.is_scalar() && op.code != Opcode::reshape && op.code != Opcode::extreme) {
      level = 0;
      for (const Value operand : op.operands) level = std::max(level, levels_[operand]);
    }
    scopes_[level].computed.emplace(std::move(key), op.result());
    folder_.remember(op);
    keep(op, level);
  }

  void inline_block(const Op& owner, Block& block) {
    for (Op& op : block.ops) operation(op);
    for (size_t i = 0; i < owner.results.size(); ++i) replacements_[owner.results[i]] = block.yields[i];
  }

  bool makes_one_trip(const Op& loop) const {
    const Range range = ranges_of(kernel_, loop)[0];
    const Interval begin = intervals_.of(range.begin), end = intervals_.of(range.end);
    return begin.low >= 0 && begin.high < end.low && end.high - begin.low <= intervals_.of(range.step).low;
  }

  void inline_trip(Op& loop) {
    Block& body = loop.blocks[0];
    replacements_[body.arguments[0]] = loop.operands[0];
    for (size_t i = 0; i < loop.results.size(); ++i)
      replacements_[body.arguments[1 + i]] = loop.operands[kRangeOperands + i];
    inline_block(loop, body);
  }

  void control(Op& op) {
    intervals_.set_indices(op);
    if (op.code == Opcode::loop) forward_unchanged(op);
    for (Block& inner : op.blocks) block(inner);
    bound_extents(op.results);
    for (size_t i = 0; op.code == Opcode::branch && i < op.results.size(); ++i)
      if (op.blocks[0].yields[i] == op.blocks[1].yields[i]) replacements_[op.results[i]] = op.blocks[0].yields[i];
  }

  /// A carried value that starts and goes on as this one does.
  static std::optional<size_t> earlier_twin(const Op& loop, size_t slot) {
    const Values& yields = loop.blocks[0].yields;
    for (size_t i = 0; i < slot; ++i)
      if (yields[i] == yields[slot] && loop.operands[kRangeOperands + i] == loop.operands[kRangeOperands + slot])
        return i;
    return std::nullopt;
  }

  void forward_unchanged(const Op& loop) {
    const Block& body = loop.blocks[0];
    for (size_t i = 0; i < loop.results.size(); ++i) {
      const Value initial = loop.operands[kRangeOperands + i];
      const Value next = resolve(replacements_, body.yields[i]);
      if (const std::optional<size_t> twin = earlier_twin(loop, i)) {
        replacements_[body.arguments[1 + i]] = body.arguments[1 + *twin];
        replacements_[loop.results[i]] = loop.results[*twin];
      }
      if (next != body.arguments[1 + i] && next != initial) continue;
      replacements_[body.arguments[1 + i]] = initial;
      replacements_[loop.results[i]] = initial;
    }
  }

  Kernel& kernel_;
  Intervals intervals_;
  Folder folder_;
  std::vector<Scope> scopes_;
  ValueMap<size_t> levels_;  // constants and parameters are absent, which reads as 0
  ValueMap<Value> replacements_;
};

}  // namespace

void simplify(Kernel& kernel) {
  bool changed = true;
  for (int round = 0; round < kMaxRounds && changed; ++round) {
    changed = Simplifier(kernel).run();
    remove_dead_code(kernel);
  }
}

}  // namespace kw::passes
