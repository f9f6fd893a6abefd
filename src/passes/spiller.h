// Gives a value again at another place, or a window of it. It is recomputed there if that is cheap, and otherwise
// spilled: stored to a local tensor where it is defined, and loaded where it is wanted.
#pragma once

#include "passes/rewrite.h"

namespace kw::passes {

using ValueFilter = std::function<bool(Value)>;
using OpFilter = std::function<bool(const Op&)>;

/// The name of the value that was spilled to a tensor, if one was.
std::optional<std::string> spilled_value(const TensorInfo& tensor);

struct Window {
  Values offsets;
  Shape capacities;
  Values extents;

  /// All of a tile.
  static Window of(Kernel& kernel, Value tile);
};

Value load_window(Builder& out, int tensor, const Window& window);
void store_window(Builder& out, int tensor, Value tile, const Values& offsets);

/// Whether it is a slice or a pad that does more than change extents.
bool shifts(const Kernel& kernel, const Op& op);

class Spiller {
 public:
  /// Told of each value that is made in the likeness of another.
  using OnCopy = std::function<void(Value original, Value copy)>;

  /// It serves the operations under `scope`, and declares its local tensors at the head of that block.
  Spiller(Kernel& kernel, Block& scope, OnCopy on_copy = {});

  /// Uses only values that are `at_hand`, or among `copies`, to which it adds. Without those, nothing is shared.
  Value again(Builder& out, Value value, const ValueFilter& at_hand, ValueMap<Value>* copies);
  /// Whether that would recompute it.
  bool is_cheap(Value value, const ValueFilter& at_hand) const;
  /// As `again`, but never recomputed.
  Value reloaded(Builder& out, Value value, const ValueFilter& at_hand, ValueMap<Value>* copies);
  Value window(Builder& out, Value tile, const Window& part);
  /// The local tensor that a value is stored to, whose sizes are its capacities.
  int home(Value value);
  /// A new local tensor. It is named after a value's label.
  int local(Value like, const Shape& sizes);
  Kernel& kernel() const { return kernel_; }
  const Op* definition(Value value) const { return definitions_[value]; }

  /// Has the loops and branches that `picks` pass those of their values that `moves` through local tensors. It looks
  /// only inside those that it picks. Then it finishes.
  void demote(const OpFilter& picks, const ValueFilter& moves);

  /// Calls `visit(op, out)` for each operation, as `rewrite` does. That gives the values that replace its results, or
  /// nothing if it stays. Then it finishes.
  void replace(const std::function<std::optional<Values>(Op&, Builder&)>& visit);
  /// Writes the declarations, and the stores of what was spilled.
  void finish();

 private:
  bool fits_budget(Value value, const ValueFilter& at_hand, double& budget) const;
  Value like(Value original, Value copy);
  Value moved(Builder& out, Op op, const Window& part);
  std::optional<Value> part_of_concat(Builder& out, const Op& concat, Window part);
  void demote_in(Block& block, const OpFilter& picks, const ValueFilter& moves);
  /// Gives the operation's new position.
  size_t demote_at(Block& block, size_t position, const ValueFilter& moves);
  void replace_in(Block& block, const std::function<std::optional<Values>(Op&, Builder&)>& visit);
  void store_spilled(Block& block, const Location& location);

  Kernel& kernel_;
  Block& scope_;
  OnCopy on_copy_;
  Definitions definitions_;
  ValueSet overwritten_;  // loads whose tensor may be written after them
  ValueMap<int> homes_;
  ValueMap<Value> replacements_;
  std::vector<Op> declarations_;
};

/// Gives a block its own copies of the values that it uses and that are not `at_hand`.
void supply(Block& block, Spiller& spiller, const ValueFilter& at_hand, const Location& location);

}  // namespace kw::passes
