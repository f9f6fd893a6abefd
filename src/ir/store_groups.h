// The stores that a CPU makes in one loop nest: at each position it computes all their values, and then stores them.
#pragma once

#include "ir/ir.h"

namespace kw::ir {

inline constexpr size_t kMostJoinedStores = 6;

/// Whether two loads or stores are sure to touch different elements.
bool are_apart(const Kernel& kernel, const Op& a, const Op& b);
/// Whether two stores through strided views, which are declared by the operations given, write every other element of
/// the same rows: the first at the even places, and the second at the odd ones.
bool alternate(const Kernel& kernel, const Op& even, const Op* even_view, const Op& odd, const Op* odd_view);

/// A group is a run of stores with nothing but scalar arithmetic between them. They have the same capacities and
/// extents, and are apart or alternate.
class StoreGroups {
 public:
  StoreGroups() = default;
  explicit StoreGroups(const Kernel& kernel) { find(kernel, kernel.body); }

  /// The group of a store, in order. Any other operation is alone in its own.
  std::vector<const Op*> of(const Op& op) const { return groups_.contains(&op) ? groups_.at(&op) : std::vector{&op}; }

 private:
  void find(const Kernel& kernel, const Block& block);

  std::unordered_map<const Op*, std::vector<const Op*>> groups_;
  std::map<int, const Op*> views_;
};

}  // namespace kw::ir
