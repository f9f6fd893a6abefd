// Chooses the axis along which each tile is computed and stored, and how each matmul is blocked. Any axis is correct: a
// tile that is read across its layout is gathered element by element. The aim is to transpose seldom, in whole blocks.
//
//   %t = transpose %x [1, 0]          %t = transpose %x [1, 0] : ... stored along 1 computed 0
//   %s = add %t, %y             ->    %s = add %t, %y : ... along 1
//
// It stands after `fuse`, whose choices it can only add to.
#include <algorithm>

#include "analysis/queries.h"
#include "backend/cpu/scaled_layout.h"
#include "ir/store_groups.h"
#include "target/matmul_blocking.h"

namespace kw::cpu {
namespace {

using ir::innermost_axis, ir::kAnyAxis, ir::Kind, ir::Op, ir::Opcode, ir::TileSchedule, ir::Value, ir::Values;

/// For each unit of a function's cost in the table of opcodes.
constexpr int kInstructionsPerCost = 4;
constexpr int kMostElementsInWord = 4;
constexpr int kRoundingCost = 10;
constexpr int kElementGatherCost = 64;
/// That of a load, a transposition and a cast.
constexpr int kMostCostOfRereading = 3;
/// In passes over the elements.
constexpr double kTransposeCost = 3;

class LayoutChooser {
 public:
  LayoutChooser(ir::Kernel& kernel, const PassContext& context)
      : kernel_(kernel), target_(context.target), tunables_(context.tunables), nests_(kernel) {}

  void run() {
    const ir::StoreGroups groups(kernel_);
    find_short_rows(groups);
    walk(kernel_.body, [&](const Op& op) {
      // Tiles that cross a block's edge share a buffer, so they all take the ordinary layout.
      for (const Value tile : carried_tiles(kernel_, op)) {
        carried_.insert(tile);
        schedule(tile).lane_axis = schedule(tile).compute_axis = ordinary_axis(tile);
      }
    });
    walk(kernel_.body, [&](const Op& op) {
      if (makes_tile(kernel_, op)) choose(op);
    });
    walk(kernel_.body, [&](const Op& op) {
      if (is_tile_root(kernel_, op)) store_matmul_if_transposed(op);
      if (const auto group = groups.of(op); group.size() > 1 && !common_axis(kernel_, group))
        for (const Op* store : group) store_as_it_is(store->operands[0]);
    });
    walk(kernel_.body, [&](Op& op) {
      if (op.code == Opcode::matmul) op.schedule.blocking = blocking(op);
      if (op.code == Opcode::scaled_matmul) op.schedule.blocking = block_scaled_matmul(kernel_, nests_, op, target_);
    });
  }

 private:
  TileSchedule& schedule(Value tile) { return kernel_[tile].schedule; }
  const Shape& shape(Value value) const { return kernel_.type(value).shape; }
  int rank(Value value) const { return kernel_.type(value).rank(); }

  /// The innermost, unless it would leave half of the lanes idle and another would not.
  int ordinary_axis(Value tile) const {
    const int innermost = innermost_axis(shape(tile)), lanes = target_.vector.lanes;
    if (has_matmul_ || 2 * shape(tile)[innermost] > lanes) return innermost;
    for (int axis = innermost; axis-- > 0;)
      if (shape(tile)[axis] >= lanes) return axis;
    return innermost;
  }

  /// The tiles that are worth transposing as they are loaded, if their rows are short.
  void find_short_rows(const ir::StoreGroups& groups) {
    std::set<const Op*> straight;
    walk(kernel_.body, [&](const Op& op) {
      if (op.code != Opcode::store ||
          accesses_of_short_rows(kernel_, nests_, groups.of(op), target_.vector.lanes).empty())
        return;
      for (const Op* member : nests_.members(op)) straight.insert(member);
    });
    walk(kernel_.body, [&](const Op& op) {
      if ((is_map(op.code) || works_along_axis(op.code) || op.code == Opcode::slice) && !straight.contains(&op))
        computed_on_.insert(op.operands.begin(), op.operands.end());
    });
  }

  void store_as_it_is(Value tile) {
    schedule(tile).stored = true;
    if (schedule(tile).lane_axis == kAnyAxis) schedule(tile).lane_axis = innermost_axis(shape(tile));
  }

  void choose(const Op& op) {
    const Value result = op.result();
    TileSchedule& tile = schedule(result);
    if (nests_.unpacks(op)) return;
    int axis = preferred_axis(op);
    tile.compute_axis = axis;
    tile.cost = cost(op);
    tile.stored = tile.stored || tile.cost > passes::kMaxFusedCost || (regroups(kernel_, op) && axis == kAnyAxis);
    const bool ordinary =
        (carried_.contains(result) && op.code != Opcode::matmul) || (tile.stored && regroups(kernel_, op));
    if (ordinary || (axis != kAnyAxis && shape(result)[axis] == 1 && op.code != Opcode::matmul)) axis = kAnyAxis;
    if (op.code == Opcode::load && computed_on_.contains(result) && axis == innermost_axis(shape(result)) &&
        axis != ordinary_axis(result)) {
      tile.stored = true;
      axis = kAnyAxis;
    }
    if (tile.stored && axis == kAnyAxis)
      axis = regroups(kernel_, op) ? innermost_axis(shape(result)) : ordinary_axis(result);
    tile.lane_axis = axis;
  }

  int cost(const Op& op) {
    const auto listed = static_cast<int>(info_of(op.code).cost);
    int total = is_arithmetic(op.code) && listed > 1 ? kInstructionsPerCost * listed : 1;
    if (kind_of(op.code) == Kind::matmul) return total;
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
      case Kind::matmul: return op.code == Opcode::matmul ? orient(op) : 1;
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
    if (works_along_axis(op.code)) return axis == kAnyAxis ? ordinary_axis(source) : axis;
    if (nests_.interleaves(op)) return rank(op.result()) - 1;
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

  int64_t most_rows_of_gemv(const Op& op, int vector_operand, const MatmulShape& sizes) {
    if (lies_along_k(op, vector_operand))
      return sizes.columns >= kLongDot / 2 ? most_rows_of_dot_gemv(target_, sizes.input, sizes.k) : kFewRows;
    // Each group of rows reads the columns again, which repays only where that streams them from a tensor.
    const Op* load = nests_.fused_load(op.operands[vector_operand]);
    const bool is_streamed = load != nullptr && load->code == Opcode::load &&
                             schedule(op.operands[vector_operand]).reading_cost() <= kMostCostOfRereading;
    const int64_t most = most_rows_of_axpy_gemv(target_, sizes.input, sizes.columns, sizes.k);
    return is_streamed ? most : std::min(most, 2 * kFewRows);
  }

  MatmulForm form(const Op& op, int vector_operand) {
    const MatmulShape sizes = matmul_shape(op, vector_operand);
    if (sizes.rows > most_rows_of_gemv(op, vector_operand, sizes) || sizes.columns < sizes.rows ||
        nests_.is_defined_by(op.operands[vector_operand], Opcode::pack))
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
    const int k_axis = rank(rows) - 2 + vector_operand;
    const Shape seams = nests_.seams(rows, k_axis);
    sizes.rows_have_seams = !seams.empty();
    sizes.rows_are_in_memory = nests_.is_in_memory(rows, k_axis) &&
                               std::ranges::all_of(seams, [](int64_t seam) { return seam % kMostElementsInWord == 0; });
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
  // Their operands and results have needs of their own.
  const bool has_matmul_ = contains(kernel_.body, Opcode::matmul) || contains(kernel_.body, Opcode::scaled_matmul);
  analysis::ValueSet carried_, computed_on_;
};

}  // namespace

std::optional<int> common_axis(const ir::Kernel& kernel, const std::vector<const Op*>& stores) {
  const Shape& shape = kernel.type(stores[0]->operands[0]).shape;
  std::set<int> axes;
  for (const Op* store : stores)
    for (const int axis : {contiguous_axis(kernel, *store), kernel[store->operands[0]].schedule.lane_axis})
      if (axis != kAnyAxis && shape[axis] > 1) axes.insert(axis);
  if (axes.size() > 1) return std::nullopt;
  return axes.empty() ? innermost_axis(shape) : *axes.begin();
}

std::vector<const Op*> accesses_of_short_rows(const ir::Kernel& kernel, const ir::Nests& nests,
                                              const std::vector<const Op*>& stores, int lanes) {
  constexpr int64_t kVectorsInLongRow = 8;
  const Shape& shape = kernel.type(stores[0]->operands[0]).shape;
  if (shape.empty() || shape.back() % lanes == 0 || shape.back() >= kVectorsInLongRow * lanes ||
      element_count(shape) < std::max<int64_t>(2 * shape.back(), lanes))
    return {};
  std::vector<const Op*> accesses;
  for (const Op* store : stores) {
    for (const Op* op : nests.members(*store)) {
      const auto is_in_step = [&](Value operand) {
        return !kernel.is_tile(operand) || (nests.fused(operand) != nullptr && reads_in_place(kernel, *op, operand));
      };
      if (!std::ranges::all_of(op->operands, is_in_step)) return {};
      if (is_map(op->code) || op->code == Opcode::broadcast) continue;
      if (kind_of(op->code) != Kind::access || contiguous_axis(kernel, *op) != std::ssize(shape) - 1 ||
          kernel.tensors[op->tensor].block > 0)
        return {};
      accesses.push_back(op);
    }
  }
  return accesses;
}

void choose_layouts(ir::Kernel& kernel, PassContext& context) {
  passes::require_pass(kernel.scheduled, "fuse", kernel);
  LayoutChooser(kernel, context).run();
}

}  // namespace kw::cpu
