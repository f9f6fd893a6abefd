#include "analysis/dependence.h"

#include <algorithm>

namespace kw::analysis {
namespace {

using namespace ir;
using ir::Kernel;  // not the public one

/// Each pair of accesses to one tensor needs a proof.
constexpr size_t kMaxPairs = 4096;
constexpr int kMaxClamps = 8;

/// What an access covers of one axis.
struct Reach {
  Value offset;
  int64_t capacity = 1;
  std::optional<Value> extent{};
};

bool is_update(const Op& op) { return op.code == Opcode::scatter && op.combiner != Opcode::store; }

class Analysis {
 public:
  /// Unless it doubts all, it leaves out the pairs of accesses that the author of a parallel loop answers for.
  Analysis(const Kernel& kernel, const ScalarFacts& facts, const Op& loop, bool doubts_all)
      : kernel_(kernel), facts_(facts), loop_(loop), doubts_all_(doubts_all), prover_(kernel, facts, loop) {}

  std::optional<std::string> run() {
    std::set<int> shared = memories_written(kernel_, loop_.blocks[0]);
    std::map<int, std::vector<const Op*>> accesses;
    walk(loop_.blocks[0], [&](const Op& op) {
      if (op.tensor < 0) return;
      const TensorInfo& tensor = kernel_.tensors[op.tensor];
      if (op.code == Opcode::alloc) shared.erase(tensor.memory);
      if (declares_tensor(op.code) &&
          std::ranges::any_of(op.operands, [&](Value size) { return prover_.varies(size); }))
        changing_.insert(op.tensor);
      if (is_access(op.code) && shared.contains(tensor.memory)) accesses[tensor.memory].push_back(&op);
    });
    for (const auto& [memory, all] : accesses) {
      const auto root = [&](const Op* op) { return kernel_.root(op->tensor); };
      const auto may_race = [&](const Op* a, const Op* b) {
        if (a->code == Opcode::atomic || b->code == Opcode::atomic) return a->code != b->code;
        return is_update(*a) || is_update(*b) || is_write(a->code) != is_write(b->code) || root(a) != root(b);
      };
      if (!doubts_all_ && std::ranges::none_of(all, [&](const Op* op) { return may_race(op, all[0]); })) continue;
      for (const Op* write : all) {
        if (!is_write(write->code)) continue;
        for (const Op* other : all)
          if (auto reason = doubts_all_ || may_race(write, other) ? conflict(*write, *other) : std::nullopt)
            return reason;
      }
    }
    return std::nullopt;
  }

 private:
  int first_twin(const Op& access) const {
    const int twin = kernel_.tensors[access.tensor].twin;
    return twin < 0 ? access.tensor : twin;
  }

  std::optional<std::string> conflict(const Op& write, const Op& other) {
    const std::string& name = kernel_.tensors[write.tensor].name;
    if (write.tensor != other.tensor && (doubts_all_ || first_twin(write) != first_twin(other)))
      return fmt::format("line {} writes `{}`, which shares memory with `{}` at line {}", write.location.line, name,
                         kernel_.tensors[other.tensor].name, other.location.line);
    if (++pairs_ > kMaxPairs) return fmt::format("it reads and writes `{}` in too many places to compare", name);
    if (!changing_.contains(write.tensor) && apart(write, other) && (&write == &other || apart(other, write)))
      return std::nullopt;
    if (&write == &other)
      return fmt::format("two iterations may write the same part of `{}` at line {}", name, write.location.line);
    return fmt::format("what one iteration writes to `{}` at line {}, another may {} at line {}", name,
                       write.location.line, is_write(other.code) ? "write" : "read", other.location.line);
  }

  /// Nothing for an axis whose offsets are a tile.
  std::optional<Reach> reach(const Op& op, int axis) const {
    const Value offset = kernel_.offsets(op)[axis];
    if (kernel_.is_tile(offset)) return std::nullopt;
    const int from_end = kernel_.tensors[op.tensor].rank - axis;
    if (from_end > kernel_.window_rank(op)) return Reach{offset};
    const ValueInfo& tile = kernel_[Kernel::accessed(op)];
    return Reach{offset, tile.type.shape.end()[-from_end], tile.extents.end()[-from_end]};
  }

  /// The operands of the `code` that gives the one place that an access has on an axis.
  Values made_by(Opcode code, const Op& op, int axis) const {
    const std::optional<Reach> along = reach(op, axis);
    const ScalarFacts::Definition* made = along && along->capacity == 1 ? facts_.definition(along->offset) : nullptr;
    return made != nullptr && made->code == code ? made->operands : Values();
  }

  bool apart(const Op& earlier, const Op& later) {
    const int rank = kernel_.tensors[earlier.tensor].rank;
    for (int axis = 0; axis < rank; ++axis) {
      const std::optional<Reach> first = reach(earlier, axis);
      const std::optional<Reach> second = reach(later, axis);
      if (first && second && apart(*first, *second)) return true;
      // A loop over two axes at once: x / n on one and x % n on another are apart wherever x is.
      const Values a = made_by(Opcode::div, earlier, axis);
      const Values b = made_by(Opcode::div, later, axis);
      if (a.empty() || b.empty() || a[1] != b[1] || prover_.varies(a[1])) continue;
      for (int other = 0; other < rank; ++other)
        if (made_by(Opcode::mod, earlier, other) == a && made_by(Opcode::mod, later, other) == b &&
            apart(Reach{a[0]}, Reach{b[0]}))
          return true;
    }
    return false;
  }

  bool apart(const Reach& earlier, const Reach& later) {
    const Polynomial distance =
        prover_.expand(later.offset, Iteration::later) - prover_.expand(earlier.offset, Iteration::earlier);
    return fits(earlier, Iteration::earlier, distance) || fits(later, Iteration::later, distance * -1);
  }

  bool fits(const Reach& reach, Iteration iteration, const Polynomial& room) {
    return prover_.never_negative(room - reach.capacity) ||
           (reach.extent && fits(*reach.extent, iteration, room, kMaxClamps));
  }

  /// An access of no elements touches nothing, so the extent may be taken to be positive.
  bool fits(Value extent, Iteration iteration, const Polynomial& room, int steps) {
    const ScalarFacts::Definition* made = steps > 0 ? facts_.definition(extent) : nullptr;
    const auto operand_fits = [&](size_t i) { return fits(made->operands[i], iteration, room, steps - 1); };
    if (made != nullptr && made->code == Opcode::min) return operand_fits(0) || operand_fits(1);
    if (made != nullptr && made->code == Opcode::max) return operand_fits(0) && operand_fits(1);
    return facts_.interval(extent).high <= 0 || prover_.never_negative(room - prover_.expand(extent, iteration));
  }

  const Kernel& kernel_;
  const ScalarFacts& facts_;
  const Op& loop_;
  bool doubts_all_;
  Prover prover_;
  std::set<int> changing_;  // tensors whose shapes differ from one iteration to the next
  size_t pairs_ = 0;
};

}  // namespace

std::optional<std::string> find_dependence(const Kernel& kernel, const ScalarFacts& facts, const Op& loop) {
  if (!loop.results.empty()) return "it carries a value from one iteration to the next";
  return find_memory_dependence(kernel, facts, loop);
}

std::optional<std::string> find_memory_dependence(const Kernel& kernel, const ScalarFacts& facts, const Op& loop) {
  if (contains(loop.blocks[0], Opcode::print)) return "it prints";
  return Analysis(kernel, facts, loop, true).run();
}

std::optional<std::string> find_race(const Kernel& kernel, const ScalarFacts& facts, const Op& loop) {
  return Analysis(kernel, facts, loop, false).run();
}

}  // namespace kw::analysis
