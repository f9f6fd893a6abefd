#include "analysis/axis_groups.h"

#include <utility>

#include "analysis/axes.h"
#include "analysis/queries.h"

namespace kw::analysis {
namespace {

using TileAxis = std::pair<ir::Value, int>;

/// A union-find over the axes of tiles.
class AxisTies {
 public:
  AxisTies(const ir::Kernel& kernel, const ir::Block& block) : kernel_(kernel), inside_(defined_in(block)) {
    ir::walk(block, [&](const ir::Op& op) { relate(op); });
  }

  const ValueSet& inside() const { return inside_; }
  const std::vector<TileAxis>& combined() const { return combined_; }

  TileAxis find(TileAxis axis) {
    TileAxis root = axis;
    while (parents_.contains(root)) root = parents_[root];
    while (axis != root) axis = std::exchange(parents_[axis], root);
    return root;
  }

 private:
  int rank(ir::Value value) const { return kernel_.type(value).rank(); }

  void unite(TileAxis a, TileAxis b) {
    if (const TileAxis from = find(a), to = find(b); from != to) parents_[from] = to;
  }
  void tie(ir::Value a, ir::Value b) {
    for (int axis = 0; axis < rank(a); ++axis) unite({a, axis}, {b, axis});
  }

  void note_outsiders(const ir::Values& values) {
    for (const ir::Value value : values)
      for (int axis = 0; axis < rank(value) && !inside_.contains(value); ++axis) combined_.emplace_back(value, axis);
  }

  void relate_control(const ir::Op& op) {
    for (const ir::Block& block : op.blocks) note_outsiders(block.yields);
    for (size_t i = 0; i < op.results.size(); ++i) {
      for (const ir::Block& block : op.blocks) tie(block.yields[i], op.results[i]);
      if (op.code != ir::Opcode::loop) continue;
      tie(op.operands[ir::kRangeOperands + i], op.results[i]);
      tie(op.blocks[0].arguments[1 + i], op.results[i]);
    }
  }

  void relate(const ir::Op& op) {
    note_outsiders(op.operands);
    if (is_control(op.code)) return relate_control(op);
    if (!is_write(op.code) && !has_one_result(op.code)) return;
    const ir::Value tile = ir::Kernel::accessed(op);
    if (op.code == ir::Opcode::scan || op.code == ir::Opcode::atomic) tie(op.operands[0], op.result());
    if (op.code == ir::Opcode::matmul)
      unite({op.operands[0], rank(op.operands[0]) - 1}, {op.operands[1], rank(op.operands[1]) - 2});
    for (int axis = 0; axis < rank(tile); ++axis)
      if (!is_positionwise(kernel_, op, axis)) combined_.emplace_back(tile, axis);
    for (size_t i = 0; i < op.operands.size(); ++i)
      for (int axis = 0; axis < rank(op.operands[i]); ++axis) {
        if (const std::optional<int> same = axis_in_result(kernel_, op, i, axis))
          unite({op.operands[i], axis}, {tile, *same});
        else
          combined_.emplace_back(op.operands[i], axis);
      }
  }

  const ir::Kernel& kernel_;
  ValueSet inside_;
  std::map<TileAxis, TileAxis> parents_;
  std::vector<TileAxis> combined_;
};

}  // namespace

AxisGroups::AxisGroups(const ir::Kernel& kernel, const ir::Block& block) {
  AxisTies ties(kernel, block);
  std::map<TileAxis, int> numbers;
  for (const ir::Value tile : std::set(ties.inside().begin(), ties.inside().end())) {
    const Shape& shape = kernel.type(tile).shape;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      std::optional<int> group;
      if (shape[axis] > 1) group = numbers.try_emplace(ties.find({tile, axis}), size()).first->second;
      if (group == size()) groups_.push_back({shape[axis]});
      if (group && position(tile, *group)) groups_[*group].is_combined = groups_[*group].meets_itself = true;
      members_[tile].push_back(group);
    }
  }
  for (const TileAxis& axis : ties.combined())
    if (const auto found = numbers.find(ties.find(axis)); found != numbers.end())
      groups_[found->second].is_combined = true;
}

std::optional<int> AxisGroups::of(ir::Value tile, int axis) const {
  const auto found = members_.find(tile);
  return found == members_.end() ? std::nullopt : found->second[axis];
}

std::optional<int> AxisGroups::position(ir::Value tile, int group) const {
  const auto found = members_.find(tile);
  if (found == members_.end()) return std::nullopt;
  const auto axis = std::ranges::find(found->second, group);
  return axis == found->second.end() ? std::nullopt : std::optional(static_cast<int>(axis - found->second.begin()));
}

SeparableAxis AxisGroups::axis(int group) const {
  SeparableAxis axis{groups_[group].capacity, {}};
  for (const auto& [tile, groups] : members_)
    if (const std::optional<int> found = position(tile, group)) axis.position[tile] = *found;
  return axis;
}

void AxisGroups::copy(ir::Value original, ir::Value copy) {
  if (members_.contains(original)) members_[copy] = std::vector(members_[original]);
}

}  // namespace kw::analysis
