// Finds the axis along which each tile is best read, and stores the tiles that a block must turn round. Any choice is
// correct.
#include "backend/cuda/plan.h"

namespace kw::cuda {
namespace {

using ir::Opcode;
using passes::kAnyAxis;

/// A tile that is shorter than this on either axis wastes little by being read across.
constexpr int64_t kWorthTurning = 16;

class Axes {
 public:
  Axes(const ir::Kernel& kernel, passes::Schedule& schedule) : kernel_(kernel), schedule_(schedule) {}

  void run() {
    ir::walk(kernel_.body, [&](const ir::Op& op) {
      if (op.code == Opcode::store) turn(op.operands[0], passes::contiguous_axis(kernel_, op));
      if (is_control(op.code) || op.results.empty() || !kernel_.is_tile(op.result())) return;
      passes::TilePlan& tile = plan(op.result());
      tile.compute_axis = preferred_axis(op);
      for (const ir::Value operand : op.operands)
        if (kernel_.is_tile(operand)) tile.cost += plan(operand).reading_cost();
      tile.stored = tile.stored || tile.cost > passes::kMaxCost;
    });
    ir::walk(kernel_.body, [&](const ir::Op& op) {
      if (!is_root(kernel_, schedule_, op)) return;
      // These are the copies of release_sums.
      for (const auto& [tile, in_place] : tiles_read(kernel_, schedule_, op))
        if (const ir::Op* fused = schedule_.fused(tile); !in_place && fused != nullptr && fused->code == Opcode::copy)
          plan(tile).stored = true;
    });
    // Every home has strides of its own, so no layout stands in the way of sharing one.
    for (auto& [tile, each] : schedule_.tiles) each.lane_axis = passes::innermost_axis(shape(tile));
  }

 private:
  passes::TilePlan& plan(ir::Value tile) { return schedule_.tiles.at(tile); }
  const Shape& shape(ir::Value value) const { return kernel_.type(value).shape; }

  int preferred_axis(const ir::Op& op) {
    if (is_access(op.code)) return passes::contiguous_axis(kernel_, op);
    const Shape& result = shape(op.result());
    if (op.code == Opcode::matmul) return passes::innermost_axis(result);
    if (passes::regroups(kernel_, op)) return kAnyAxis;
    int chosen = kAnyAxis;
    for (const ir::Value operand : op.operands) {
      if (!kernel_.is_tile(operand)) continue;
      const passes::TilePlan& tile = plan(operand);
      int axis =
          tile.stored && tile.compute_axis == kAnyAxis ? passes::innermost_axis(shape(operand)) : tile.compute_axis;
      if (is_map(op.code) || op.code == Opcode::broadcast) {
        if (shape(operand) != result) continue;
        turn(operand, chosen);
      }
      if (axis != kAnyAxis) axis = passes::axis_after(kernel_, op, axis);
      if (chosen == kAnyAxis && axis != kAnyAxis && result[axis] > 1) chosen = axis;
    }
    return chosen;
  }

  /// Global memory is read along its own axis, so a tile that is wanted along another goes by way of shared memory.
  void turn(ir::Value tile, int wanted) {
    if (!kernel_.is_tile(tile) || wanted == kAnyAxis) return;
    const int own = plan(tile).compute_axis;
    if (own != kAnyAxis && own != wanted && std::min(shape(tile)[own], shape(tile)[wanted]) >= kWorthTurning &&
        passes::fused_load(schedule_, tile) != nullptr)
      plan(tile).stored = true;
  }

  const ir::Kernel& kernel_;
  passes::Schedule& schedule_;
};

}  // namespace

void choose_axes(const ir::Kernel& kernel, passes::Schedule& schedule) { Axes(kernel, schedule).run(); }

}  // namespace kw::cuda
