// Cuts the tiles of each stage until its program fits the target's memories with double buffers. It halves one axis at
// a time, and asks the footprint model again. An axis that nothing combines is cut into more tasks, and any other into
// a serial loop.
//
//   parallel %i in 0 to %m step 8 {               parallel %i in 0 to %m step 8, %j in 0 to 8 step 1 {
//     %t = load @x[%i, 0] : <8x7168>       ->       %t = load @x[%i + %j, 0] : <1x8192>[1, 7168]
//
// Capacities become powers of two. It stands last, after `expand_shapes`, which lets any axis be cut.
#include "backend/triton/fit.h"

#include <bit>

#include "analysis/cost.h"
#include "backend/triton/footprint.h"
#include "backend/triton/program.h"
#include "passes/spiller.h"

namespace kw::triton {
namespace {

/// Transfers shorter than this, or sides of a matmul, are cut only once nothing else helps.
constexpr int64_t kShortestGoodRun = 128, kShortestGoodSide = 64;
/// Less work than this is not worth a core of its own.
constexpr double kLeastTask = 16384;

int64_t power_of_two_for(int64_t length) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(length))); }

ir::Op& stage_of(ir::Kernel& kernel, size_t number) { return const_cast<ir::Op&>(*stages_in(kernel)[number]); }

/// Gives each use of a value that `picks` chooses a copy of its own, so that the axes of its users are not tied.
void unshare(ir::Kernel& kernel, ir::Block& body, const passes::ValueFilter& picks, bool may_spill) {
  if (may_spill) passes::Spiller(kernel, body).demote([](const ir::Op&) { return true; }, picks);
  passes::Spiller spiller(kernel, body);
  const auto stays = [&](ir::Value value) { return !picks(value); };
  passes::rewrite(kernel, body, [&](ir::Op& op, ir::Builder out) {
    for (ir::Value& operand : op.operands)
      if (may_spill || spiller.is_cheap(operand, stays)) operand = spiller.again(out, operand, stays, nullptr);
    return true;
  });
  spiller.finish();
  passes::remove_dead_code(kernel);
}

/// The model shares the work on a matmul's result between two vector cores. Huawei's compilers fail to do so for some
/// kernels that reduce it or multiply it again, and then need up to 1.6 times as much. A 950 may need twice as much.
bool may_keep_one_vector_core(const ir::Kernel& program, const TargetInfo& target) {
  int matmuls = 0;
  ir::walk(program.body, [&](const ir::Op& op) { matmuls += op.code == ir::Opcode::matmul ? 1 : 0; });
  return matmuls > 1 || (matmuls == 1 && (target.architecture == Architecture::ascend_950 ||
                                          contains(program.body, ir::Opcode::reduce)));
}

class Fitter {
 public:
  Fitter(const ir::Kernel& kernel, size_t number, const TargetInfo& target)
      : kernel_(kernel), number_(number), target_(target), groups_(kernel_, stage().blocks[0]), axes_(groups_.size()) {
    for (int group = 0; group < groups_.size(); ++group) axes_[group].capacity = groups_[group].capacity;
    ir::walk(stage().blocks[0], [&](const ir::Op& op) { note(op); });
    for (const analysis::SeparableAxis& axis : analysis::separable_axes(kernel_, stage().blocks[0])) {
      const auto [tile, position] = *axis.position.begin();
      axes_[groups_.of(tile, position).value()].is_separable = true;
    }
    for (int group = 0; group < groups_.size(); ++group) {
      Axis& axis = axes_[group];
      axis.capacity = std::max(power_of_two_for(axis.capacity), axis.shortest);
      chunks_.push_back(axis.is_batch && !groups_[group].meets_itself ? 1 : axis.capacity);
      for (const auto& [tile, position] : groups_.axis(group).position) resize(tile, group);
    }
  }

  /// Nothing if no cut helps. `overflow` then says what is left.
  std::optional<ir::Kernel> search() {
    std::vector<int> halved;
    Trial trial = attempt();
    for (; trial.overflow; trial = attempt()) {
      const std::optional<int> group = best_to_halve(trial);
      if (!group) {
        overflow = *trial.overflow;
        return std::nullopt;
      }
      chunks_[*group] /= 2;
      halved.push_back(*group);
    }
    fitted_ = std::move(trial.kernel);
    // A later cut may have made an earlier one needless.
    std::set<int> settled;
    if (!halved.empty()) settled.insert(halved.back());
    std::ranges::stable_partition(halved, [&](int group) { return axes_[group].is_cheap(); });
    for (auto group = halved.rbegin(); group != halved.rend(); ++group)
      if (!settled.contains(*group) && !try_chunk(*group, chunks_[*group] * 2)) settled.insert(*group);
    spread();
    return std::move(fitted_);
  }

  /// The tiles of the groups that could not be cut because some tile has one twice.
  analysis::ValueSet tangled() const {
    analysis::ValueSet tiles;
    for (int group = 0; group < groups_.size(); ++group)
      if (groups_[group].meets_itself)
        for (const auto& [tile, position] : groups_.axis(group).position) tiles.insert(tile);
    return tiles;
  }

  BufferUse overflow{};

 private:
  struct Axis {
    int64_t capacity = 1;
    int64_t shortest = 1;  // that a `tl.dot` takes
    bool is_separable = false, is_contiguous = false, is_batch = false;
    bool is_reduced = false;     // by something other than a matmul
    bool repeats_a_dot = false;  // some matmul lacks it

    /// Whether a cut has nothing computed again, or spilled.
    bool is_cheap() const { return !repeats_a_dot && (is_separable || !is_reduced); }
  };
  struct Trial {
    ir::Kernel kernel;
    analysis::AxisGroups groups;
    std::vector<ir::Values> origins{};
    std::optional<BufferUse> overflow{};
  };

  ir::Op& stage() { return stage_of(kernel_, number_); }

  void resize(ir::Value tile, int group) {
    Shape& shape = kernel_[tile].type.shape;
    for (int axis = 0; axis < std::ssize(shape); ++axis)
      if (groups_.of(tile, axis) == group) shape[axis] = axes_[group].capacity;
  }

  Axis* axis_of(ir::Value tile, int from_end) {
    const int axis = kernel_.type(tile).rank() - from_end;
    const std::optional<int> group = axis < 0 ? std::nullopt : groups_.of(tile, axis);
    return group ? &axes_[*group] : nullptr;
  }

  void note(const ir::Op& op) {
    if (is_access(op.code)) {
      const ir::TensorInfo& tensor = kernel_.tensors[op.tensor];
      Axis* axis = axis_of(ir::Kernel::accessed(op), tensor.unit_axis < 0 ? 1 : tensor.rank - tensor.unit_axis);
      if (axis != nullptr) axis->is_contiguous = true;
    }
    if (works_along_axis(op.code))
      if (Axis* axis = axis_of(op.operands[0], kernel_.type(op.operands[0]).rank() - op.axis)) axis->is_reduced = true;
    if (op.code != ir::Opcode::matmul) return;
    const DType input = kernel_.type(op.operands[0]).dtype;
    const std::array sides{axis_of(op.result(), 2), axis_of(op.result(), 1), axis_of(op.operands[0], 1)};
    for (Axis& axis : axes_) axis.repeats_a_dot |= std::ranges::count(sides, &axis) == 0;
    if (!has_dot(input) || std::ranges::count(sides, nullptr) > 0) return;
    for (size_t side = 0; side < sides.size(); ++side)
      sides[side]->shortest = std::max(sides[side]->shortest, shortest_dot_side(input, side == 2));
    for (int from_end = 3; from_end <= kernel_.type(op.result()).rank(); ++from_end)
      if (Axis* axis = axis_of(op.result(), from_end)) axis->is_batch = true;
  }

  Trial attempt() {
    Trial trial{kernel_, groups_};
    ir::Kernel& kernel = trial.kernel;
    const auto is_cut = [&](int group) { return chunks_[group] < axes_[group].capacity; };
    for (int group = 0; group < groups_.size(); ++group) {
      if (!is_cut(group) || !axes_[group].is_separable) continue;
      analysis::SeparableAxis axis = groups_.axis(group);
      axis.capacity = axes_[group].capacity;
      passes::cut_into_tasks(kernel, stage_of(kernel, number_).blocks[0].arguments[0], axis, chunks_[group]);
    }
    for (int group = 0; group < groups_.size(); ++group)
      if (is_cut(group) && !axes_[group].is_separable)
        passes::strip_mine(kernel, stage_of(kernel, number_), trial.groups, group, chunks_[group]);
    passes::simplify(kernel);
    passes::prove_comparisons(kernel);
    if (stages_in(kernel).size() < stages_in(kernel_).size()) return trial;  // it has been found to do nothing
    passes::sink_loads(kernel, stage_of(kernel, number_).blocks[0]);

    Program program = program_of(kernel, stage_of(kernel, number_), target_);
    trial.origins = std::move(program.origins);
    // The last memory holds the results of matmuls, and to cut those shrinks the others too.
    for (BufferUse& use : footprint(program.code, target_)) {
      if (use.memory == "ub" && may_keep_one_vector_core(program.code, target_))
        use.doubled_bytes +=
            target_.architecture == Architecture::ascend_950 ? use.doubled_bytes : use.doubled_bytes * 3 / 5;
      if (use.doubled_bytes > use.capacity) trial.overflow = std::move(use);
    }
    return trial;
  }

  /// Changes the length of a group's chunks, unless the stage would then overflow.
  bool try_chunk(int group, int64_t length) {
    const int64_t before = std::exchange(chunks_[group], length);
    Trial trial = attempt();
    if (trial.overflow)
      chunks_[group] = before;
    else
      fitted_ = std::move(trial.kernel);
    return !trial.overflow;
  }

  /// The bytes at the peak that have each group.
  std::vector<double> weights(const Trial& trial) const {
    std::vector<double> bytes(axes_.size());
    for (const LiveTile& live : trial.overflow.value().at_peak) {
      const ir::Values& tiles = trial.origins[static_cast<size_t>(live.value)];
      for (int group = 0; group < groups_.size(); ++group)
        if (std::ranges::any_of(tiles, [&](ir::Value tile) { return trial.groups.position(tile, group).has_value(); }))
          bytes[group] += static_cast<double>(live.bytes);
    }
    return bytes;
  }

  std::optional<int> best_to_halve(const Trial& trial) const {
    const std::vector<double> bytes = weights(trial);
    double most = 0;
    for (int group = 0; group < groups_.size(); ++group)
      if (chunks_[group] > 1) most = std::max(most, bytes[group]);
    std::optional<int> best;
    std::pair<int, double> best_rank;
    for (int group = 0; group < groups_.size(); ++group) {
      const Axis& axis = axes_[group];
      if (chunks_[group] == 1 || bytes[group] == 0 || groups_[group].meets_itself) continue;
      const bool is_side = axis.shortest > 1;
      const int64_t good = axis.is_contiguous ? kShortestGoodRun : is_side ? kShortestGoodSide : 1;
      const bool helps = 4 * bytes[group] >= most;
      int tier = chunks_[group] > axis.shortest ? 1 : 0;
      if (helps && chunks_[group] > good)
        tier = axis.is_cheap() ? 4 : 2;
      else if (helps && axis.is_cheap() && !axis.is_contiguous && chunks_[group] > 2 * axis.shortest)
        tier = 3;
      const double length = static_cast<double>(chunks_[group]) * (good == 1 && tier > 1 ? 1 << 20 : 1);
      const std::pair rank(tier, bytes[group] * length);
      if (!best || rank > best_rank) std::tie(best, best_rank) = std::pair(group, rank);
    }
    return best;
  }

  /// Where the number of tasks is known, and leaves cores idle.
  void spread() {
    double tasks = 1;
    for (const auto& [index, begin, end, step] : analysis::ranges_of(kernel_, stage())) {
      const std::optional<int64_t> first = kernel_.known(begin), last = kernel_.known(end),
                                   stride = kernel_.known(step);
      if (!first || !last || !stride || *stride < 1) return;
      tasks *= std::ceil((static_cast<double>(*last) - static_cast<double>(*first)) / static_cast<double>(*stride));
    }
    const auto cores =
        static_cast<double>(contains(stage().blocks[0], ir::Opcode::matmul) ? target_.matrix_cores : target_.cores);
    const double work = tasks * analysis::estimate_work(kernel_, stage().blocks[0]);
    for (int group = 0; group < groups_.size(); ++group)
      if (axes_[group].is_separable) tasks *= static_cast<double>(ceil_div(axes_[group].capacity, chunks_[group]));
    for (int group = 0; group < groups_.size(); ++group) {
      const Axis& axis = axes_[group];
      const int64_t least = std::max(axis.shortest, axis.is_contiguous ? kShortestGoodRun : 1);
      while (axis.is_separable && axis.is_cheap() && chunks_[group] > least && tasks < cores &&
             work >= 2 * tasks * kLeastTask && try_chunk(group, chunks_[group] / 2))
        tasks *= 2;
    }
  }

  ir::Kernel kernel_;
  ir::Kernel fitted_;  // cut into `chunks_`, once those fit
  size_t number_;
  const TargetInfo& target_;
  analysis::AxisGroups groups_;
  std::vector<Axis> axes_;
  std::vector<int64_t> chunks_;
};

}  // namespace

void fit(ir::Kernel& kernel, PassContext& context) {
  // From the last, since a stage that is found to do nothing is dropped.
  for (size_t number = stages_in(kernel).size(); number-- > 0;) {
    if (number >= stages_in(kernel).size()) continue;
    const analysis::ValueSet indices = index_values(kernel, stage_of(kernel, number).blocks[0]);
    const auto is_index_tile = [&](ir::Value value) { return kernel.is_tile(value) && indices.contains(value); };
    unshare(kernel, stage_of(kernel, number).blocks[0], is_index_tile, false);
    Fitter first(kernel, number, context.target);
    std::optional<ir::Kernel> fitted = first.search();
    BufferUse overflow = first.overflow;
    if (const analysis::ValueSet tangled = first.tangled(); !fitted && !tangled.empty()) {
      unshare(kernel, stage_of(kernel, number).blocks[0], [&](ir::Value tile) { return tangled.contains(tile); }, true);
      Fitter second(kernel, number, context.target);
      fitted = second.search();
      overflow = second.overflow;
    }
    if (!fitted)
      ir::fail_at(overflow.at_peak.empty() ? kernel.location : overflow.at_peak[0].location,
                  "no tiling fits {}: the smallest needs {} bytes of {}, which has {}", context.target.name,
                  overflow.doubled_bytes, overflow.memory, overflow.capacity);
    kernel = std::move(*fitted);
  }
}

}  // namespace kw::triton
