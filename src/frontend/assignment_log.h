#pragma once

#include <memory>
#include <unordered_set>
#include <utility>
#include <vector>

namespace kw::frontend {

/// The variables from outside that one loop or branch has touched. A front end records both arms of a branch, one
/// after the other, so each arm needs a state of its own for them. `Pointer` points to a variable's current state.
template <typename Pointer>
class AssignmentLog {
 public:
  using State = typename std::pointer_traits<Pointer>::element_type;
  struct Entry {
    Pointer variable;
    State before;
    State other;  ///< In the arm that is not being recorded.
  };

  bool contains(const Pointer& variable) const { return noted_.contains(std::to_address(variable)); }
  /// Call it before the variable changes.
  void note(const Pointer& variable) {
    if (noted_.insert(std::to_address(variable)).second) entries.push_back({variable, *variable, *variable});
  }
  /// For a variable that is destroyed while the log is open.
  void forget(const Pointer& variable) {
    if (noted_.erase(std::to_address(variable)) > 0)
      std::erase_if(entries, [&](const Entry& entry) { return entry.variable == variable; });
  }
  void switch_arm() {
    for (Entry& entry : entries) std::swap(*entry.variable, entry.other);
  }

  std::vector<Entry> entries;  ///< In the order of first use.

 private:
  std::unordered_set<const State*> noted_;
};

}  // namespace kw::frontend
