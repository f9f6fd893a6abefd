// What the tiles of a stage hold beyond their extents, where that is known. A reduction or a matmul then need not
// replace those elements.
#pragma once

#include "ir/nests.h"

namespace kw::triton {

class Tails {
 public:
  using Numbers = std::vector<std::optional<Number>>;

  Tails(const ir::Kernel& kernel, const ir::Nests& nests, const ir::Op& stage) : kernel_(kernel), nests_(nests) {
    ir::walk(stage.blocks[0], [&](const ir::Op& op) { ask_for_fill(op); });
  }

  /// One for each axis.
  Numbers of(ir::Value tile) const;
  /// Works them out for an operation's result.
  void follow(const ir::Op& op);
  /// Chooses what a load gives where it is masked off, which is what its reader wants there.
  Number fill_of(ir::Value loaded) {
    tails_[loaded] = Numbers(shape(loaded).size(), fills_[loaded]);
    return fills_[loaded];
  }

 private:
  DType dtype(ir::Value value) const { return kernel_.type(value).dtype; }
  const Shape& shape(ir::Value value) const { return kernel_.type(value).shape; }
  void ask_for_fill(const ir::Op& reader);

  const ir::Kernel& kernel_;
  const ir::Nests& nests_;
  ir::ValueMap<Numbers> tails_;
  ir::ValueMap<Number> fills_;
};

}  // namespace kw::triton
