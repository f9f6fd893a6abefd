// Groups the axes of a block's tiles that must be cut alike, because operations line them up with one another.
#pragma once

#include "ir/ir.h"

namespace kw::analysis {

/// One axis as it runs through a block, from loads to stores.
struct SeparableAxis {
  int64_t capacity;
  /// Where it stands in each tile that has it.
  ir::ValueMap<int> position;
};

class AxisGroups {
 public:
  struct Group {
    int64_t capacity;
    /// Whether anything combines or moves its positions, or a tile from outside the block has it.
    bool is_combined = false;
    bool meets_itself = false;  ///< Whether some tile has it twice.
  };

  AxisGroups(const ir::Kernel& kernel, const ir::Block& block);

  int size() const { return static_cast<int>(groups_.size()); }
  const Group& operator[](int group) const { return groups_[group]; }
  /// An axis of capacity 1 has none.
  std::optional<int> of(ir::Value tile, int axis) const;
  /// Where a tile has that group.
  std::optional<int> position(ir::Value tile, int group) const;
  SeparableAxis axis(int group) const;
  /// Gives a new tile the groups of another.
  void copy(ir::Value original, ir::Value copy);

 private:
  std::vector<Group> groups_;
  ir::ValueMap<std::vector<std::optional<int>>> members_;
};

}  // namespace kw::analysis
