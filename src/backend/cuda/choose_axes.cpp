// Finds the axis along which each tile is best read, and stores the tiles that a block must transpose. Any choice is
// correct.
//
//   %t = transpose %x [1, 0]    ->    %t = transpose %x [1, 0] : ... stored along 0
//   store %t to @y ...                store %t to @y ...
//
// It stands after `fuse`, whose choices it can only add to.
#include "backend/cuda/schedule.h"

namespace kw::cuda {
namespace {

using ir::kAnyAxis;
using ir::Opcode;

/// A tile that is shorter than this on either axis wastes little by being read across.
constexpr int64_t kWorthTransposing = 16;

class Axes {
 public:
  explicit Axes(ir::Kernel& kernel) : kernel_(kernel), nests_(kernel) {}

  void run() {
    ir::walk(kernel_.body, [&](const ir::Op& op) {
      if (op.code == Opcode::store) store_if_transposed(op.operands[0], contiguous_axis(kernel_, op));
      if (!makes_tile(kernel_, op)) return;
      ir::TileSchedule& tile = schedule(op.result());
      tile.lane_axis = tile.compute_axis = preferred_axis(op);
      for (const ir::Value operand : op.operands)
        if (kernel_.is_tile(operand)) tile.cost += schedule(operand).reading_cost();
      tile.stored = tile.stored || tile.cost > passes::kMaxFusedCost;
    });
    ir::walk(kernel_.body, [&](const ir::Op& op) {
      if (!is_root(kernel_, op)) return;
      // These are the copies that `copy_accumulators` made.
      for (const auto& [tile, in_place] : nests_.tiles_read(op))
        if (const ir::Op* fused = nests_.fused(tile); !in_place && fused != nullptr && fused->code == Opcode::copy)
          schedule(tile).stored = true;
    });
  }

 private:
  ir::TileSchedule& schedule(ir::Value tile) { return kernel_[tile].schedule; }
  const Shape& shape(ir::Value value) const { return kernel_.type(value).shape; }

  int preferred_axis(const ir::Op& op) {
    if (is_access(op.code)) return contiguous_axis(kernel_, op);
    const Shape& result = shape(op.result());
    if (op.code == Opcode::matmul) return ir::innermost_axis(result);
    if (regroups(kernel_, op)) return kAnyAxis;
    int chosen = kAnyAxis;
    for (const ir::Value operand : op.operands) {
      if (!kernel_.is_tile(operand)) continue;
      const ir::TileSchedule& tile = schedule(operand);
      int axis = tile.stored && tile.lane_axis == kAnyAxis ? ir::innermost_axis(shape(operand)) : tile.lane_axis;
      if (is_map(op.code) || op.code == Opcode::broadcast) {
        if (shape(operand) != result) continue;
        store_if_transposed(operand, chosen);
      }
      if (axis != kAnyAxis) axis = axis_after(kernel_, op, axis);
      if (chosen == kAnyAxis && axis != kAnyAxis && result[axis] > 1) chosen = axis;
    }
    return chosen;
  }

  /// Global memory is read along its own axis, so a tile that is wanted along another goes by way of shared memory.
  void store_if_transposed(ir::Value tile, int wanted) {
    if (!kernel_.is_tile(tile) || wanted == kAnyAxis) return;
    const int own = schedule(tile).lane_axis;
    if (own != kAnyAxis && own != wanted && std::min(shape(tile)[own], shape(tile)[wanted]) >= kWorthTransposing &&
        nests_.fused_load(tile) != nullptr)
      schedule(tile).stored = true;
  }

  ir::Kernel& kernel_;
  const ir::Nests nests_;
};

}  // namespace

void choose_axes(ir::Kernel& kernel) {
  passes::require_pass(kernel.scheduled, "fuse", kernel);
  Axes(kernel).run();
}

}  // namespace kw::cuda
