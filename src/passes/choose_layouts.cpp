// Chooses the axis along which each tile is computed and stored. Any choice is correct: a tile that is read across its
// layout is gathered element by element. The aim is to transpose seldom, and then in whole blocks.
#include <algorithm>

#include "analysis/queries.h"
#include "passes/schedule.h"

namespace kw::passes {
namespace {

using namespace ir;
using ir::Kernel;  // not the public one

constexpr int kTranscendentalCost = 16;
constexpr int kRoundingCost = 10;
constexpr int kElementGatherCost = 64;
/// In passes over the elements.
constexpr double kTransposeCost = 3;

class Layouts {
 public:
  Layouts(const Kernel& kernel, const TargetInfo& target, const Tunables& tunables, Schedule& schedule)
      : kernel_(kernel), target_(target), tunables_(tunables), schedule_(schedule) {}

  void run() {
    walk(kernel_.body, [&](const Op& op) {
      if (!is_control(op.code)) return;
      note_carried(op.operands);
      note_carried(op.results);
      for (const Block& block : op.blocks) {
        note_carried(block.arguments);
        note_carried(block.yields);
      }
    });
    walk(kernel_.body, [&](const Op& op) {
      if (!is_control(op.code) && !op.results.empty() && kernel_.is_tile(op.result())) choose(op);
    });
    walk(kernel_.body, [&](const Op& op) { fuse_matmul(op); });
    // A later nest may have stored a product that an earlier one meant to compute.
    std::erase_if(schedule_.fused_matmuls, [&](const auto& entry) {
      return entry.first != entry.second && plan(entry.second->result()).stored;
    });
    walk(kernel_.body, [&](const Op& op) {
      if (op.code == Opcode::matmul) plan_matmul(op);
    });
  }

 private:
  TilePlan& plan(Value tile) { return schedule_.tiles.at(tile); }
  const Shape& shape(Value value) const { return kernel_.type(value).shape; }
  int rank(Value value) const { return kernel_.type(value).rank(); }
  bool defined_by(Value value, Opcode code) const {
    const Op* op = schedule_.order.definition(value);
    return op != nullptr && op->code == code;
  }

  /// Tiles that cross a block's edge share a buffer, so they all take the ordinary layout.
  void note_carried(const Values& values) {
    for (const Value value : values) {
      if (!kernel_.is_tile(value)) continue;
      carried_.insert(value);
      plan(value).lane_axis = innermost_axis(shape(value));
    }
  }

  void choose(const Op& op) {
    const Value result = op.result();
    int axis = preferred_axis(op);
    TilePlan& tile = plan(result);
    tile.compute_axis = axis;
    tile.cost = cost(op);
    tile.stored = tile.stored || tile.cost > kMaxCost || (regroups(kernel_, op) && axis == kAnyAxis);
    // A microkernel cannot transpose as it stores.
    const bool ordinary =
        (carried_.contains(result) && op.code != Opcode::matmul) || (tile.stored && regroups(kernel_, op));
    if (ordinary || (axis != kAnyAxis && shape(result)[axis] == 1 && op.code != Opcode::matmul)) axis = kAnyAxis;
    tile.lane_axis = tile.stored && axis == kAnyAxis ? innermost_axis(shape(result)) : axis;
  }

  int cost(const Op& op) {
    int total = op.code >= Opcode::exp && op.code <= Opcode::tanh ? kTranscendentalCost : 1;
    if (op.code == Opcode::matmul) return total;
    if (op.code == Opcode::gather && contiguous_axis(kernel_, op) == kAnyAxis) total = kElementGatherCost;
    if (op.rounding || (op.code == Opcode::cast && is_float8(kernel_.type(op.result()).dtype))) total = kRoundingCost;
    for (const Value operand : op.operands)
      if (kernel_.is_tile(operand)) total += plan(operand).reading_cost() * (op.code == Opcode::concat ? 2 : 1);
    return total;
  }

  int preferred_axis(const Op& op) {
    if (is_access(op.code)) return contiguous_axis(kernel_, op);
    if (op.code == Opcode::sort) return op.axis;
    if (op.code == Opcode::matmul) return orient(op);
    if (is_map(op.code) || op.code == Opcode::broadcast || op.code == Opcode::concat) return agree(op);
    const Value source = op.operands[0];
    const int axis = kernel_.is_tile(source) ? plan(source).lane_axis : kAnyAxis;
    if (works_along_axis(op.code)) return axis == kAnyAxis ? innermost_axis(shape(source)) : axis;
    if (regroups(kernel_, op)) return axis == kAnyAxis || axis == rank(source) - 1 ? rank(op.result()) - 1 : kAnyAxis;
    return axis == kAnyAxis ? kAnyAxis : axis_after(kernel_, op, axis);
  }

  /// Picks one axis for operands that are read together, and transposes those that would have to be gathered.
  int agree(const Op& op) {
    const Value result = op.result();
    const auto aligned = [&](Value operand) { return plan(operand).lane_axis + rank(result) - rank(operand); };
    Values voters;
    for (const Value operand : op.operands) {
      if (!kernel_.is_tile(operand) || plan(operand).lane_axis == kAnyAxis) continue;
      if (op.code == Opcode::concat || element_count(shape(operand)) == element_count(shape(result)))
        voters.push_back(operand);
    }
    if (voters.empty()) return kAnyAxis;
    // A stored tile's layout is settled, so it wins.
    const int axis = aligned(*std::ranges::max_element(
        voters, {}, [&](Value voter) { return std::pair(plan(voter).stored, aligned(voter)); }));
    for (const Value voter : voters) {
      TilePlan& tile = plan(voter);
      const int own = axis - rank(result) + rank(voter);
      if (aligned(voter) == axis || tile.stored || own < 0 || shape(voter)[own] == 1) continue;
      if (regroups(kernel_, *schedule_.order.definition(voter))) continue;  // its buffer could only be row-major
      if (!defined_by(voter, Opcode::matmul)) {
        tile.stored = true;
        tile.lane_axis = own;
      } else if (own >= rank(voter) - 2) {
        tile.lane_axis = tile.compute_axis = own;
      }
    }
    return axis;
  }

  MatmulShape product_shape(const Op& op, int vector_operand) const {
    const Shape& product = shape(op.result());
    return {kernel_.type(op.operands[0]).dtype, product.end()[-1 - vector_operand], product.end()[vector_operand - 2],
            shape(op.operands[0]).back()};
  }

  bool lies_along_k(const Op& op, int operand) {
    return plan(op.operands[operand]).lane_axis == rank(op.operands[operand]) - 1 - operand;
  }

  MatmulForm form(const Op& op, int vector_operand) {
    const MatmulShape product = product_shape(op, vector_operand);
    const bool has_many_dots = lies_along_k(op, vector_operand) && product.columns >= kLongDot / 2;
    if (product.rows > (has_many_dots ? most_rows_of_dots(target_, product.input, product.k) : kFewRows) ||
        product.columns < product.rows || defined_by(op.operands[vector_operand], Opcode::pack))
      return MatmulForm::packed;
    if (!lies_along_k(op, vector_operand))
      return product.columns >= target_.vector.lanes ? MatmulForm::axpy_gemv : MatmulForm::packed;
    // Adding up the lanes of a short dot product would take longer than the product.
    return product.k >= int64_t{4} * target_.vector.lanes ? MatmulForm::dot_gemv : MatmulForm::packed;
  }

  /// The result's axis that the microkernel's vectors run along: whichever costs less in packing and idle lanes.
  int orient(const Op& op) {
    const int last = rank(op.result()) - 1;
    for (const int vector_operand : {1, 0})
      if (form(op, vector_operand) != MatmulForm::packed) return last - 1 + vector_operand;
    if (op.operands.size() > 2) {
      const int axis = plan(op.operands[2]).lane_axis;
      if (axis >= last - 1 && shape(op.result())[axis] >= target_.vector.lanes) return axis;
    }
    const auto rows = static_cast<double>(shape(op.result())[last - 1]);
    const auto columns = static_cast<double>(shape(op.result())[last]);
    const auto depth = static_cast<double>(shape(op.operands[0]).back());
    const auto work = [&](int vector_operand) {
      const Value operand = op.operands[vector_operand];
      const bool along_k = lies_along_k(op, vector_operand);
      const int64_t width = shape(op.result())[last - 1 + vector_operand];
      const double height = vector_operand == 1 ? rows : columns;
      const double transposing = along_k && !defined_by(operand, Opcode::pack) ? kTransposeCost - 1 : 0;
      return depth * (static_cast<double>(round_up(width, target_.vector.lanes)) * height / 2 +
                      static_cast<double>(width) * transposing);
    };
    // A swapped product comes out transposed, which something later may have to undo.
    return work(0) + kTransposeCost * rows * columns < work(1) ? last - 1 : last;
  }

  void fuse_matmul(const Op& root) {
    const bool is_store = root.code == Opcode::store;
    if (!is_store && (is_control(root.code) || root.results.empty() || !kernel_.is_tile(root.result()) ||
                      !plan(root.result()).stored))
      return;
    const Op* matmul = matmul_of(kernel_, schedule_, root);
    if (matmul == nullptr) return;
    const int written_along = is_store ? contiguous_axis(kernel_, root) : plan(root.result()).lane_axis;
    if (written_along == kAnyAxis || written_along == plan(matmul->result()).compute_axis) {
      schedule_.fused_matmuls[&root] = matmul;
    } else {
      plan(matmul->result()).stored = true;
      schedule_.fused_matmuls[matmul] = matmul;
    }
  }

  void plan_matmul(const Op& op) {
    const int vector_operand = plan(op.result()).compute_axis == rank(op.result()) - 1 ? 1 : 0;
    for (const Value operand : op.operands)
      if (defined_by(operand, Opcode::pack)) schedule_.packed_for[operand] = &op;
    const Value rows = op.operands[1 - vector_operand];
    const bool along_rows = plan(rows).lane_axis == rank(rows) - 1 - vector_operand;
    MatmulShape product = product_shape(op, vector_operand);
    product.columns_along_k = lies_along_k(op, vector_operand);
    const Op* load = fused_load(schedule_, rows);
    product.rows_are_gathered = load != nullptr && load->code == Opcode::gather;
    product.rows_are_in_memory = is_in_memory(kernel_, schedule_, rows, rank(rows) - 2 + vector_operand);
    MatmulBlocking blocking = block_matmul(target_, tunables_, form(op, vector_operand), product);
    blocking.vector_operand = vector_operand;
    blocking.rows_along_k = !along_rows || blocking.on_amx || blocking.form != MatmulForm::packed;
    schedule_.matmuls.emplace(&op, MatmulPlan{blocking, vector_operand,
                                              !along_rows || blocking.on_amx || blocking.form != MatmulForm::packed});
  }

  const Kernel& kernel_;
  const TargetInfo& target_;
  const Tunables& tunables_;
  Schedule& schedule_;
  analysis::ValueSet carried_;
};

}  // namespace

void choose_layouts(const Kernel& kernel, const TargetInfo& target, const Tunables& tunables, Schedule& schedule) {
  Layouts(kernel, target, tunables, schedule).run();
}

}  // namespace kw::passes
