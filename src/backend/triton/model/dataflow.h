// What each value of a Triton program is needed for. That decides whether it takes a buffer, and in which memory.
#pragma once

#include "backend/triton/model/addresses.h"

namespace kw::triton::model {

enum class Use : uint8_t {
  scalars,  ///< It is a scalar, or it only forms an address or a range mask.
  vector,   ///< It must be held by a vector core.
  operand,  ///< It goes from memory straight into a matmul.
  product,  ///< It goes from a matmul straight into memory, or into the next matmul's sum.
};

class Dataflow {
 public:
  Dataflow(const ir::Kernel& kernel, const ttir::Constructs& constructs);

  const ir::Kernel& kernel;
  const Addresses addresses;

  bool is_needed(ir::Value value) const { return uses_[static_cast<size_t>(value)] != 0; }
  /// Whether it writes to memory, or gives or holds something that is needed.
  bool is_needed(const ir::Op& op) const;
  bool has(ir::Value value, Use use) const {
    return (uses_[static_cast<size_t>(value)] >> static_cast<int>(use) & 1) != 0;
  }
  /// Null for a constant or a parameter. For the argument of a block, the operation that has the block.
  const ir::Op* definition(ir::Value value) const { return definitions_[static_cast<size_t>(value)]; }
  /// What `value` is the expansion of, or null.
  const ttir::Construct* expansion(ir::Value value) const;
  /// Whether it is a sum of products that stays in the matrix unit's memory.
  bool is_product(ir::Value value) const { return products_.contains(value); }
  /// Whether it is one constant in every lane.
  bool is_constant(ir::Value value) const;

 private:
  void find_products(const ir::Block& block, const std::vector<int>& users);
  bool can_leave_directly(ir::Value value) const;
  void need(ir::Value value, Use use);
  void need_operands_of_access(const ir::Op& op);
  void need_carried(const ir::Op& op, ir::Value value, Use use);
  void propagate(ir::Value value, Use use);

  const ttir::Constructs& constructs_;
  std::vector<const ir::Op*> definitions_;
  std::vector<uint8_t> uses_;
  std::unordered_set<ir::Value> products_;
  std::vector<std::pair<ir::Value, Use>> pending_;
};

}  // namespace kw::triton::model
