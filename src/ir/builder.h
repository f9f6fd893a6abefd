// The one way to make IR: the parser, the passes and the front ends all go through it.
#pragma once

#include <functional>

#include "ir/ir.h"

namespace kw::ir {

/// Appends operations at an insertion point, and checks the types of each. An error names the current location.
///
///   const Values sums = b.loop({zero, n, one}, {start}, [&](Value i, const Values& carried) {
///     return Values{b.map(Opcode::add, {carried[0], i})};
///   });
class Builder {
 public:
  struct Range {
    Value begin, end, step;
  };

  /// Inserts at the end of `ops`, which is or will be a block of `kernel`.
  Builder(Kernel& kernel, std::vector<Op>& ops, Location location)
      : kernel_(kernel), ops_(ops), location_(std::move(location)) {}

  Kernel& kernel() const { return kernel_; }
  const Location& location() const { return location_; }
  Builder& at(Location location);

  // Declarations. Sizes and parameters belong to the whole kernel, wherever the insertion point is.
  Value size(const std::string& name);
  Value scalar(const std::string& name, DType dtype);
  /// A parameter or a local tensor. Gives its index, for Op::tensor.
  int tensor(std::string name, DType dtype, Role role, Values sizes);
  /// Any tensor. `operands` are its sizes; for a list, its length; for an item of a list, its index.
  int declare(TensorInfo tensor, Values operands);

  /// An operation with one result. `requested` is as for result_type.
  Value value(Op op, const Type& requested = {});
  /// An operation that has no results, or already has them.
  void statement(Op op);
  Value map(Opcode code, Values operands) { return value({code, std::move(operands)}); }
  /// A map, unless its constant operands show a value that equals it.
  Value fold(Op op, const Type& requested = {});
  Value fold(Opcode code, Values operands) { return fold(Op{code, std::move(operands)}); }
  Value cast(Value source, DType dtype);
  /// To a scalar.
  Value reduce_all(Opcode combiner, Value source);
  void check(Value condition, std::string message, Values shown);

  // Control flow. Each body gets its block's arguments, and returns what the block yields.
  Values loop(Range range, const Values& initial, const std::function<Values(Value, const Values&)>& body);
  void parallel(Range range, const std::function<void(Value)>& body);
  Values branch(Value condition, const std::function<Values()>& then, const std::function<Values()>& otherwise);

  // The same in steps, for a caller that does not have the body as a function.
  /// Moves the insertion point into the operation's first block, which it makes if need be. Gives its arguments.
  Values open(Op op);
  /// Moves it to the end of the other arm of the innermost branch.
  void switch_arm();
  /// Appends the innermost open operation, with a result for each value that it yields.
  Values close();
  /// Takes it out instead.
  Op take();
  /// The number of open operations.
  size_t depth() const { return open_.size(); }
  /// One of them; the outermost is 0.
  Op& open_op(size_t level) { return open_[level].op; }
  /// The block of the innermost one that holds the insertion point.
  Block& block() { return open_.back().block(); }
  /// A builder that inserts just before the innermost one.
  Builder outside();

  // For lowered kernels, whose tiles carry their extents.
  Value tile(Op op, const Type& requested, Values extents);
  Value slice(Value source, const Shape& offsets, Shape capacities, Values extents);
  Value extreme(Opcode combiner, Value offsets, std::optional<Value> mask);
  /// `value`, held between 0 and `limit`.
  Value clamp(Value value, Value limit);
  /// Whether any of `extents` is 0.
  Value is_empty(const Values& extents);

 private:
  struct Open {
    Op op;
    size_t arm = 0;

    Block& block() { return op.blocks[arm]; }
  };

  std::vector<Op>& ops_at(size_t depth) { return depth == 0 ? ops_ : open_[depth - 1].block().ops; }
  Value named(const std::string& name, DType dtype);

  Kernel& kernel_;
  std::vector<Op>& ops_;
  Location location_;
  std::vector<Open> open_;
};

}  // namespace kw::ir
