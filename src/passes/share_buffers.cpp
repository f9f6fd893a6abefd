// Gives each stored tile a buffer, and finds how long that lives. A carried tile is updated in place where its old
// value is no longer needed.
#include <algorithm>

#include "passes/schedule.h"

namespace kw::passes {
namespace {

using namespace ir;
using ir::Kernel;  // not the public one

struct Read {
  const Op* root;
  bool in_place;
};

class Planner {
 public:
  Planner(const Kernel& kernel, Schedule& schedule) : kernel_(kernel), schedule_(schedule), order_(schedule.order) {}

  void run() {
    walk(kernel_.body, [&](const Op& op) {
      if (!is_root(kernel_, schedule_, op)) return;
      for (const auto& [tile, in_place] : tiles_read(kernel_, schedule_, op))
        if (schedule_.tiles.at(tile).stored) reads_[tile].push_back({&op, in_place});
    });
    assign(kernel_.body);
    walk(kernel_.body, [&](const Op& op) { note_writes(op); });
    for (const auto& [tile, reads] : reads_)
      for (const Read& read : reads) note_read(tile, *read.root);
  }

 private:
  size_t new_buffer(const Op& op, Value tile) {
    schedule_.buffers.push_back({.tile = tile, .per_thread = order_.inside_parallel(op)});
    return schedule_.buffers.size() - 1;
  }

  /// Backwards, because what a tile becomes has the first claim on where it is made.
  void assign(const Block& block) {
    for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
      for (const Value result : op->results)
        if (kernel_.is_tile(result) && schedule_.tiles.at(result).stored && !schedule_.buffer_of.contains(result))
          bind(block, *op, result, new_buffer(*op, result), std::nullopt);
      for (const Block& inner : op->blocks) assign(inner);
    }
  }

  /// Puts a result of `op` in `buffer`, which holds `old` until then.
  void bind(const Block& block, const Op& op, Value result, size_t buffer, std::optional<Value> old) {
    schedule_.buffer_of[result] = buffer;
    const size_t slot = std::ranges::find(op.results, result) - op.results.begin();
    if (op.code == Opcode::loop) {
      try_to_make_in(block, op.operands[kRangeOperands + slot], buffer, old);
      old = op.blocks[0].arguments[1 + slot];
      schedule_.buffer_of[*old] = buffer;
    }
    for (const Block& inner : op.blocks) try_to_make_in(inner, inner.yields[slot], buffer, old);
  }

  /// If this fails, the tile gets a buffer of its own, and is moved when the block yields or the loop starts.
  void try_to_make_in(const Block& block, Value tile, size_t buffer, std::optional<Value> old) {
    const Op& op = *order_.definition(tile);
    if (regroups(kernel_, op) || schedule_.tiles.at(tile).lane_axis != innermost_axis(kernel_.type(tile).shape)) return;
    const ProgramOrder::Place& place = order_.place(op);
    const auto needs_old = [&](const Read& read) {
      if (read.root == &op) return !read.in_place;
      // Each arm of a branch is judged by itself.
      const int position = order_.place(*read.root).begin;
      return position > (op.code == Opcode::branch ? place.end : place.begin) && position < order_.end_of(block);
    };
    if (!old || std::ranges::none_of(reads_[*old], needs_old)) bind(block, op, tile, buffer, old);
  }

  void touch(Value tile, int position) {
    if (!schedule_.buffer_of.contains(tile)) return;
    Lifetime& lifetime = schedule_.buffers[schedule_.buffer_of[tile]].life;
    lifetime = {std::min(lifetime.begin, position), std::max(lifetime.end, position)};
  }

  void note_writes(const Op& op) {
    const ProgramOrder::Place& place = order_.place(op);
    for (const Value result : op.results) {
      touch(result, place.begin);
      touch(result, place.end);
    }
    if (!is_control(op.code)) return;
    for (const Value initial : op.operands) touch(initial, place.begin);
    for (const Block& block : op.blocks)
      for (const Value yielded : block.yields) touch(yielded, order_.end_of(block));
  }

  void note_read(Value tile, const Op& root) {
    const Op* loop = order_.loop_entered_after(schedule_.buffers[schedule_.buffer_of.at(tile)].life.begin, root);
    touch(tile, order_.place(loop != nullptr ? *loop : root).end);
  }

  const Kernel& kernel_;
  Schedule& schedule_;
  const ProgramOrder& order_;
  ValueMap<std::vector<Read>> reads_;
};

}  // namespace

void share_buffers(const Kernel& kernel, Schedule& schedule) { Planner(kernel, schedule).run(); }

}  // namespace kw::passes
