// Computes only as much of each tile as something reads. Most pads then have nothing left to add, and go.
//
//   %p = pad %x[0] [1024] fill 0                                           (%x has the extent %n)
//   %e = exp %p : float32<1024>          ->    %e = exp %x : float32<1024>[%n]
//   store (slice %e[0] [%n]) ...               store %e ...
//
// It stands after the passes that make the slices: `raise_accesses` and `narrow_reductions`.
#include "analysis/axes.h"
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

using TileAxis = std::pair<Value, int>;

/// For each axis of each tile, the prefix that is read.
class Demands {
 public:
  explicit Demands(const Kernel& kernel) : kernel_(kernel), nests_(kernel) {
    walk(kernel.body, [&](const Op& op) {
      const int begin = nests_.place(op).begin;
      for (const Value result : op.results) positions_[result] = begin;
      for (const Block& block : op.blocks)
        for (const Value argument : block.arguments) positions_[argument] = begin;
    });
    // What a loop carries is found one trip round it at a time.
    while (std::exchange(changed_, false)) block(kernel.body);
  }

  /// Nothing if all of it is.
  std::optional<Value> of(TileAxis axis) const {
    const auto found = demands_.find(axis);
    return found == demands_.end() ? std::nullopt : found->second;
  }

  /// What an operation reads of an axis of one operand.
  std::optional<Value> read_by(const Op& op, size_t position, int axis) const {
    const std::optional<int> same =
        has_one_result(op.code) && !is_write(op.code) ? axis_in_result(kernel_, op, position, axis) : std::nullopt;
    if (!same) return std::nullopt;
    const Value extent = kernel_[op.result()].extents[*same];
    const bool crops = op.code == Opcode::slice && extent != kernel_[op.operands[0]].extents[axis];
    return crops ? extent : of({op.result(), *same});
  }

  /// The position of the last operation that must come before a scalar, which may itself be computed anywhere.
  int ready_at(Value scalar) {
    if (const auto found = ready_.find(scalar); found != ready_.end()) return found->second;
    const Op* op = nests_.definition(scalar);
    int position = positions_.contains(scalar) ? positions_[scalar] : -1;
    if (op != nullptr && is_map(op->code)) {
      position = -1;
      for (const Value operand : op->operands) position = std::max(position, ready_at(operand));
    }
    return ready_[scalar] = position;
  }

 private:
  void add(TileAxis axis, std::optional<Value> demand) {
    if (demand && ready_at(*demand) >= positions_[axis.first]) demand.reset();
    const auto [entry, is_new] = demands_.try_emplace(axis, demand);
    changed_ |= is_new || (entry->second && entry->second != demand);
    if (entry->second != demand) entry->second.reset();
  }

  void block(const Block& block) {
    for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) is_control(op->code) ? control(*op) : other(*op);
  }

  void other(const Op& op) {
    for (const Value result : op.results)
      for (int axis = 0; axis < kernel_.type(result).rank(); ++axis)
        if (is_write(op.code) || op.code == Opcode::concat || op.code == Opcode::sort ||
            !is_positionwise(kernel_, op, axis))
          add({result, axis}, std::nullopt);
    for (size_t i = 0; i < op.operands.size(); ++i)
      for (int axis = 0; axis < kernel_.type(op.operands[i]).rank(); ++axis) {
        // Until a reader of the result is found, it says nothing of its operands.
        const std::optional<int> same =
            is_write(op.code) || op.results.empty() ? std::nullopt : axis_in_result(kernel_, op, i, axis);
        if (!same || demands_.contains({op.result(), *same})) add({op.operands[i], axis}, read_by(op, i, axis));
      }
  }

  void control(const Op& op) {
    for (size_t slot = 0; slot < op.results.size(); ++slot) {
      const Values tiles = values_in_slot(op, slot);
      for (int axis = 0; axis < kernel_.type(tiles[0]).rank(); ++axis) {
        const TileAxis result{op.results[slot], axis};
        const auto extent = [&](Value tile) { return kernel_[tile].extents[axis]; };
        if (std::ranges::count(tiles, extent(tiles[0]), extent) < std::ssize(tiles)) add(result, std::nullopt);
        if (op.code == Opcode::loop && demands_.contains({tiles.back(), axis})) add(result, of({tiles.back(), axis}));
        for (const Value tile : tiles)
          if (demands_.contains(result)) add({tile, axis}, of(result));
      }
    }
    for (const Block& inner : op.blocks) block(inner);
  }

  /// For a loop, its argument is the last.
  static Values values_in_slot(const Op& op, size_t slot) {
    Values values{op.results[slot]};
    for (const Block& block : op.blocks) values.push_back(block.yields[slot]);
    if (op.code == Opcode::loop)
      values.insert(values.end(), {op.operands[kRangeOperands + slot], op.blocks[0].arguments[1 + slot]});
    return values;
  }

  const Kernel& kernel_;
  const Nests nests_;
  ValueMap<int> positions_, ready_;
  std::map<TileAxis, std::optional<Value>> demands_;  // absent if nothing reads it
  bool changed_ = true;
};

class Narrower {
 public:
  explicit Narrower(Kernel& kernel) : kernel_(kernel), before_(kernel), demands_(before_) {
    walk(kernel.body, [&](const Op& op) { definitions_.add(op); });
  }

  void block(Block& block) {
    for (Op& op : std::exchange(block.ops, {})) {
      Builder out(kernel_, block.ops, op.location);
      is_control(op.code) ? control(op, out) : other(op, out);
      written_.insert(op.results.begin(), op.results.end());
      block.ops.push_back(std::move(op));
    }
  }

 private:
  /// Computes it here, if the kernel does so only later.
  Value early(Value scalar, Builder& out, ValueMap<Value>& copies) {
    const Op* op = definitions_[scalar];
    if (op == nullptr || written_.contains(scalar)) return scalar;
    if (const auto found = copies.find(scalar); found != copies.end()) return found->second;
    Op copy = *op;
    for (Value& operand : copy.operands) operand = early(operand, out, copies);
    return copies[scalar] = out.value(std::move(copy), kernel_.type(scalar));
  }

  Values extents_for(Value tile, Builder& out, const std::function<std::optional<Value>(int)>& demand) {
    Values extents = kernel_[tile].extents;
    ValueMap<Value> copies;
    for (int axis = 0; axis < std::ssize(extents); ++axis)
      if (const std::optional<Value> end = demand(axis))
        extents[axis] = out.fold(Opcode::min, {before_[tile].extents[axis], early(*end, out, copies)});
    return extents;
  }

  void other(Op& op, Builder& out) {
    if (!makes_tile(kernel_, op) || is_write(op.code)) return;
    const Op original = op;
    for (size_t i = 0; i < op.operands.size() && op.code != Opcode::slice; ++i) {
      const auto demand = [&](int axis) { return demands_.read_by(original, i, axis); };
      op.operands[i] = cropped(out, op.operands[i], extents_for(op.operands[i], out, demand));
    }
    const Values extents = extents_for(op.result(), out, [&](int axis) { return demands_.of({op.result(), axis}); });
    kernel_[op.result()].extents = extents;
    const std::span<Value> stated = kernel_.operands(op, Group::extents);
    std::copy(extents.end() - std::ssize(stated), extents.end(), stated.begin());
  }

  void control(Op& op, Builder& out) {
    const auto demand_of = [&](size_t slot) {
      return [&, slot](int axis) { return demands_.of({op.results[slot], axis}); };
    };
    for (size_t slot = 0; slot < op.results.size(); ++slot) {
      kernel_[op.results[slot]].extents = extents_for(op.results[slot], out, demand_of(slot));
      if (op.code != Opcode::loop) continue;
      const Value argument = op.blocks[0].arguments[1 + slot];
      kernel_[argument].extents = extents_for(argument, out, demand_of(slot));
      Value& initial = op.operands[kRangeOperands + slot];
      initial = cropped(out, initial, extents_for(initial, out, demand_of(slot)));
    }
    for (Block& inner : op.blocks) {
      block(inner);
      Builder last(kernel_, inner.ops, op.location);
      for (size_t slot = 0; slot < inner.yields.size(); ++slot)
        inner.yields[slot] = cropped(last, inner.yields[slot], extents_for(inner.yields[slot], last, demand_of(slot)));
    }
  }

  Kernel& kernel_;
  const Kernel before_;
  Demands demands_;
  Definitions definitions_;
  ValueSet written_;
};

}  // namespace

void narrow_tiles(Kernel& kernel) {
  bool may_gain = false;
  walk(kernel.body, [&](const Op& op) {
    may_gain |= op.code == Opcode::pad ||
                (op.code == Opcode::gather && kernel.window_rank(op) == 0 && kernel.is_tile(op.result()));
  });
  if (!may_gain) return;
  Narrower(kernel).block(kernel.body);
  simplify(kernel);
}

}  // namespace kw::passes
