// Gives each stored tile a buffer. A carried tile is updated in place where its old value is no longer needed, and
// otherwise copied to its place. No data then moves at the edge of a block.
//
//   %a = ... stored                            %a = ... in #0
//   %r = for ... carry %c = %a : stored {      %r = for ... carry %c = %a : in #0 {
//     %n = add %c, %x : stored           ->      %n = add %c, %x : in #0
//     yield %n                                   yield %n
//
// It relies on `isolate_carries`, and stands after the passes that decide what is stored and along which axis.
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

struct Read {
  const Op* root;
  bool in_place;
};

class BufferSharing {
 public:
  BufferSharing(Kernel& kernel, const std::function<Buffer(const Nests&, Value)>& buffer_for, bool reads_any_layout)
      : kernel_(kernel), nests_(kernel), buffer_for_(buffer_for), reads_any_layout_(reads_any_layout) {
    walk(kernel.body, [&](const Op& op) {
      if (!is_root(kernel, op)) return;
      for (const auto& [tile, in_place] : nests_.tiles_read(op)) reads_[tile].push_back({&op, in_place});
    });
  }

  /// Backwards, because what a tile becomes has the first claim on where it is made.
  void assign(const Block& block) {
    for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
      for (const Value result : op->results) {
        if (!kernel_[result].schedule.stored || kernel_[result].schedule.buffer != kNoBuffer) continue;
        kernel_.buffers.push_back(buffer_for_(nests_, result));
        bind(block, *op, result, static_cast<int>(kernel_.buffers.size()) - 1, std::nullopt);
      }
      for (const Block& inner : op->blocks) assign(inner);
    }
  }

 private:
  /// Puts a result of `op` in `buffer`, which holds `old` until then.
  void bind(const Block& block, const Op& op, Value result, int buffer, std::optional<Value> old) {
    kernel_[result].schedule.buffer = buffer;
    const size_t slot = std::ranges::find(op.results, result) - op.results.begin();
    if (op.code == Opcode::loop) {
      try_to_make_in(block, op.operands[kRangeOperands + slot], result, old);
      old = op.blocks[0].arguments[1 + slot];
      kernel_[*old].schedule.buffer = buffer;
    }
    if (const std::optional<Value> kept = op.code == Opcode::branch ? passed_through(block, op, slot) : std::nullopt) {
      try_to_make_in(block, *kept, result, old);
      if (kernel_[*kept].schedule.buffer == buffer) old = kept;
    }
    for (const Block& inner : op.blocks) try_to_make_in(inner, inner.yields[slot], result, old);
  }

  /// A tile of the block that one arm of a branch gives unchanged, and that nothing needs afterwards.
  std::optional<Value> passed_through(const Block& block, const Op& branch, size_t slot) {
    for (const Block& arm : branch.blocks) {
      if (!nests_.is_defined_by(arm.yields[slot], Opcode::copy)) continue;
      const Value tile = nests_.definition(arm.yields[slot])->operands[0];
      const auto makes_it = [&](const Op& op) { return &op == nests_.definition(tile); };
      const auto is_later = [&](const Read& read) { return nests_.place(*read.root).begin > nests_.place(branch).end; };
      if (kernel_[tile].schedule.stored && kernel_[tile].schedule.buffer == kNoBuffer &&
          std::ranges::any_of(block.ops, makes_it) && std::ranges::count(block.yields, tile) == 0 &&
          std::ranges::none_of(reads_[tile], is_later))
        return tile;
    }
    return std::nullopt;
  }

  /// In the buffer of the `result` that it becomes. If this fails, the tile gets a buffer of its own.
  void try_to_make_in(const Block& block, Value tile, Value result, std::optional<Value> old) {
    require_pass(nests_.definition(tile) != nullptr, "isolate_carries", kernel_);
    const Op& op = *nests_.definition(tile);
    const bool is_transposed = kernel_[tile].schedule.lane_axis != kernel_[result].schedule.lane_axis;
    if (regroups(kernel_, op) || (is_transposed && !reads_any_layout_)) return;
    const Nests::Place& place = nests_.place(op);
    const auto needs_old = [&](const Read& read) {
      if (read.root == &op) return !read.in_place;
      // Each arm of a branch is judged by itself.
      const int position = nests_.place(*read.root).begin;
      return position > (op.code == Opcode::branch ? place.end : place.begin) && position < nests_.end_of(block);
    };
    if (!old || std::ranges::none_of(reads_[*old], needs_old))
      bind(block, op, tile, kernel_[result].schedule.buffer, old);
  }

  Kernel& kernel_;
  const Nests nests_;
  const std::function<Buffer(const Nests&, Value)>& buffer_for_;
  bool reads_any_layout_;
  ValueMap<std::vector<Read>> reads_;
};

void copy_into_place(Kernel& kernel, Op& control, Builder before) {
  const auto copy = [&](std::span<Value> tiles, Builder out) {
    for (size_t i = 0; i < tiles.size(); ++i) {
      const TileSchedule from = kernel[tiles[i]].schedule, to = kernel[control.results[i]].schedule;
      if (from.buffer == to.buffer) continue;
      tiles[i] = copy_of(kernel, out, tiles[i]);
      kernel[tiles[i]].schedule = {true, to.buffer, to.lane_axis, from.lane_axis};
    }
  };
  copy(kernel.operands(control, Group::initial), before);
  for (Block& block : control.blocks) copy(block.yields, {kernel, block.ops, control.location});
}

}  // namespace

void share_buffers(Kernel& kernel, const std::function<Buffer(const Nests&, Value)>& buffer_for,
                   bool reads_any_layout) {
  require_pass(kernel.scheduled, "fuse", kernel);
  BufferSharing(kernel, buffer_for, reads_any_layout).assign(kernel.body);
  rewrite(kernel, kernel.body, [&](Op& op, Builder before) {
    copy_into_place(kernel, op, before);
    return true;
  });
}

}  // namespace kw::passes
