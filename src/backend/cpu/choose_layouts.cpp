// Chooses the axis along which each tile is computed and stored, and how each matmul is blocked. Any axis is correct: a
// tile that is read across its layout is gathered element by element. The aim is to transpose seldom, in whole blocks.
//
//   %t = transpose %x [1, 0]          %t = transpose %x [1, 0] : ... stored along 1 computed 0
//   %s = add %t, %y             ->    %s = add %t, %y : ... along 1
//
// It stands after `fuse`, whose choices it can only add to.
#include <algorithm>

#include "analysis/queries.h"
#include "backend/cpu/schedule.h"
#include "target/matmul_blocking.h"

namespace kw::cpu {
namespace {

using ir::innermost_axis, ir::kAnyAxis, ir::Kind, ir::Op, ir::Opcode, ir::TileSchedule, ir::Value, ir::Values;

/// For each unit of a function's cost in the table of opcodes.
constexpr int kInstructionsPerCost = 4;
constexpr int kRoundingCost = 10;
constexpr int kElementGatherCost = 64;
/// In passes over the elements.
constexpr double kTransposeCost = 3;

class LayoutChooser {
 public:
  LayoutChooser(ir::Kernel& kernel, const PassContext& context)
      : kernel_(kernel), target_(context.target), tunables_(context.tunables), nests_(kernel) {}

  void run() {
    walk(kernel_.body, [&](const Op& op) {
      // Tiles that cross a block's edge share a buffer, so they all take the ordinary layout.
      for (const Value tile : carried_tiles(kernel_, op)) {
        carried_.insert(tile);
        schedule(tile).lane_axis = schedule(tile).compute_axis = innermost_axis(shape(tile));
      }
    });
    walk(kernel_.body, [&](const Op& op) {
      if (makes_tile(kernel_, op)) choose(op);
    });
    walk(kernel_.body, [&](const Op& op) {
      if (is_tile_root(kernel_, op)) store_matmul_if_transposed(op);
    });
    walk(kernel_.body, [&](Op& op) {
      if (op.code == Opcode::matmul) op.schedule.blocking = blocking(op);
    });
  }

 private:
  TileSchedule& schedule(Value tile) { return kernel_[tile].schedule; }
  const Shape& shape(Value value) const { return kernel_.type(value).shape; }
  int rank(Value value) const { return kernel_.type(value).rank(); }

  void choose(const Op& op) {
    const Value result = op.result();
    int axis = preferred_axis(op);
    TileSchedule& tile = schedule(result);
    tile.compute_axis = axis;
    tile.cost = cost(op);
    tile.stored = tile.stored || tile.cost > passes::kMaxFusedCost || (regroups(kernel_, op) && axis == kAnyAxis);
    const bool ordinary =
        (carried_.contains(result) && op.code != Opcode::matmul) || (tile.stored && regroups(kernel_, op));
    if (ordinary || (axis != kAnyAxis && shape(result)[axis] == 1 && op.code != Opcode::matmul)) axis = kAnyAxis;
    tile.lane_axis = tile.stored && axis == kAnyAxis ? innermost_axis(shape(result)) : axis;
  }

  int cost(const Op& op) {
    const auto listed = static_cast<int>(info_of(op.code).cost);
    int total = is_arithmetic(op.code) && listed > 1 ? kInstructionsPerCost * listed : 1;
    if (op.code == Opcode::matmul) return total;
    if (op.code == Opcode::gather && contiguous_axis(kernel_, op) == kAnyAxis) total = kElementGatherCost;
    if (op.rounding || (op.code == Opcode::cast && is_float8(kernel_.type(op.result()).dtype))) total = kRoundingCost;
    for (const Value operand : op.operands)
      if (kernel_.is_tile(operand)) total += schedule(operand).reading_cost() * (op.code == Opcode::concat ? 2 : 1);
    return total;
  }

  int preferred_axis(const Op& op) {
    switch (kind_of(op.code)) {
      case Kind::access:
      case Kind::indexed: return contiguous_axis(kernel_, op);
      case Kind::matmul: return orient(op);
      case Kind::elementwise: return agree(op);
      case Kind::shape: return op.code == Opcode::broadcast || op.code == Opcode::concat ? agree(op) : inherit(op);
      case Kind::along_axis: return op.code == Opcode::sort ? op.axis : inherit(op);
      case Kind::lowered: return inherit(op);
      case Kind::query:
      case Kind::declaration:
      case Kind::control:
      case Kind::diagnostic: break;
    }
    return kAnyAxis;
  }

  /// What becomes of the axis of its one operand.
  int inherit(const Op& op) {
    const Value source = op.operands[0];
    const int axis = kernel_.is_tile(source) ? schedule(source).lane_axis : kAnyAxis;
    if (works_along_axis(op.code)) return axis == kAnyAxis ? innermost_axis(shape(source)) : axis;
    if (regroups(kernel_, op)) return axis == kAnyAxis || axis == rank(source) - 1 ? rank(op.result()) - 1 : kAnyAxis;
    return axis == kAnyAxis ? kAnyAxis : axis_after(kernel_, op, axis);
  }

  /// Picks one axis for operands that are read together, and transposes those that would have to be gathered.
  int agree(const Op& op) {
    const Value result = op.result();
    const auto aligned = [&](Value operand) { return schedule(operand).lane_axis + rank(result) - rank(operand); };
    Values voters;
    for (const Value operand : op.operands) {
      if (!kernel_.is_tile(operand) || schedule(operand).lane_axis == kAnyAxis) continue;
      if (op.code == Opcode::concat || element_count(shape(operand)) == element_count(shape(result)))
        voters.push_back(operand);
    }
    if (voters.empty()) return kAnyAxis;
    // A stored tile's layout is settled, so it wins.
    const int axis = aligned(*std::ranges::max_element(
        voters, {}, [&](Value voter) { return std::pair(schedule(voter).stored, aligned(voter)); }));
    for (const Value voter : voters) {
      TileSchedule& tile = schedule(voter);
      const int own = axis - rank(result) + rank(voter);
      if (aligned(voter) == axis || tile.stored || own < 0 || shape(voter)[own] == 1) continue;
      if (regroups(kernel_, *nests_.definition(voter))) continue;  // its buffer could only be row-major
      if (!nests_.is_defined_by(voter, Opcode::matmul)) {
        tile.stored = true;
        tile.lane_axis = own;
      } else if (own >= rank(voter) - 2) {
        tile.lane_axis = tile.compute_axis = own;
      }
    }
    return axis;
  }

  MatmulShape matmul_shape(const Op& op, int vector_operand) const {
    const Shape& sizes = shape(op.result());
    return {kernel_.type(op.operands[0]).dtype, sizes.end()[-1 - vector_operand], sizes.end()[vector_operand - 2],
            shape(op.operands[0]).back()};
  }

  bool lies_along_k(const Op& op, int operand) {
    return schedule(op.operands[operand]).lane_axis == rank(op.operands[operand]) - 1 - operand;
  }

  MatmulForm form(const Op& op, int vector_operand) {
    const MatmulShape sizes = matmul_shape(op, vector_operand);
    const bool has_many_columns = lies_along_k(op, vector_operand) && sizes.columns >= kLongDot / 2;
    if (sizes.rows > (has_many_columns ? most_rows_of_dot_gemv(target_, sizes.input, sizes.k) : kFewRows) ||
        sizes.columns < sizes.rows || nests_.is_defined_by(op.operands[vector_operand], Opcode::pack))
      return MatmulForm::packed;
    if (!lies_along_k(op, vector_operand))
      return sizes.columns >= target_.vector.lanes ? MatmulForm::axpy_gemv : MatmulForm::packed;
    // Adding up the lanes of a short dot product would take longer than the product.
    return sizes.k >= int64_t{4} * target_.vector.lanes ? MatmulForm::dot_gemv : MatmulForm::packed;
  }

  /// The result's axis that the microkernel's vectors run along: whichever costs less in packing and idle lanes.
  int orient(const Op& op) {
    const int last = rank(op.result()) - 1;
    for (const int vector_operand : {1, 0})
      if (form(op, vector_operand) != MatmulForm::packed) return last - 1 + vector_operand;
    if (op.operands.size() > 2) {
      const int axis = schedule(op.operands[2]).lane_axis;
      if (axis >= last - 1 && shape(op.result())[axis] >= target_.vector.lanes) return axis;
    }
    const auto rows = static_cast<double>(shape(op.result())[last - 1]);
    const auto columns = static_cast<double>(shape(op.result())[last]);
    const auto k = static_cast<double>(shape(op.operands[0]).back());
    const auto work = [&](int vector_operand) {
      const Value operand = op.operands[vector_operand];
      const bool along_k = lies_along_k(op, vector_operand);
      const int64_t width = shape(op.result())[last - 1 + vector_operand];
      const double height = vector_operand == 1 ? rows : columns;
      const double transposing = along_k && !nests_.is_defined_by(operand, Opcode::pack) ? kTransposeCost - 1 : 0;
      return k * (static_cast<double>(round_up(width, target_.vector.lanes)) * height / 2 +
                  static_cast<double>(width) * transposing);
    };
    // A swapped matmul comes out transposed, which something later may have to undo.
    return work(0) + kTransposeCost * rows * columns < work(1) ? last - 1 : last;
  }

  /// A microkernel cannot transpose as it stores.
  void store_matmul_if_transposed(const Op& root) {
    const Op* matmul = nests_.matmul_of(root);
    if (matmul == nullptr) return;
    const int written_along = is_write(root.code) ? contiguous_axis(kernel_, root) : schedule(root.result()).lane_axis;
    TileSchedule& result = schedule(matmul->result());
    result.stored = result.stored || (written_along != kAnyAxis && written_along != result.compute_axis);
  }

  MatmulBlocking blocking(const Op& op) {
    const int vector_operand = schedule(op.result()).compute_axis == rank(op.result()) - 1 ? 1 : 0;
    const Value rows = op.operands[1 - vector_operand];
    MatmulShape sizes = matmul_shape(op, vector_operand);
    sizes.columns_along_k = lies_along_k(op, vector_operand);
    const Op* load = nests_.fused_load(rows);
    sizes.rows_are_gathered = load != nullptr && load->code == Opcode::gather;
    sizes.rows_are_in_memory = nests_.is_in_memory(rows, rank(rows) - 2 + vector_operand);
    MatmulBlocking blocking = block_matmul(target_, tunables_, form(op, vector_operand), sizes);
    blocking.vector_operand = vector_operand;
    const bool along_rows = schedule(rows).lane_axis == rank(rows) - 1 - vector_operand;
    blocking.rows_along_k = !along_rows || blocking.on_amx || blocking.form != MatmulForm::packed;
    return blocking;
  }

  ir::Kernel& kernel_;
  const TargetInfo& target_;
  const Tunables& tunables_;
  const ir::Nests nests_;
  analysis::ValueSet carried_;
};

}  // namespace

void choose_layouts(ir::Kernel& kernel, PassContext& context) {
  passes::require_pass(kernel.scheduled, "fuse", kernel);
  LayoutChooser(kernel, context).run();
}

}  // namespace kw::cpu
