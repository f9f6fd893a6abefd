#pragma once

#include "ir/ir.h"

namespace kw::ir {

/// Appends checked operations to a list.
class Writer {
 public:
  Writer(Kernel& kernel, std::vector<Op>& ops, Location location)
      : kernel_(kernel), ops_(ops), location_(std::move(location)) {}

  /// An operation with one result. `requested` is as for result_type.
  Value value(Op op, const Type& requested = {});
  /// An operation without results or blocks.
  void statement(Op op);

  /// A tile of a lowered kernel.
  Value tile(Op op, const Type& requested, Values extents);
  Value slice(Value source, const Shape& offsets, Shape capacities, Values extents);

  Value map(Opcode code, Values operands) { return value({code, std::move(operands)}); }
  Value cast(Value source, DType dtype);
  /// `value`, held between 0 and `limit`.
  Value clamp(Value value, Value limit);
  /// Whether any of `extents` is 0.
  Value is_empty(const Values& extents);
  void check(Value condition, std::string message, Values shown);

 private:
  Kernel& kernel_;
  std::vector<Op>& ops_;
  Location location_;
};

}  // namespace kw::ir
