// The state behind a Builder: the kernel so far, the open loops and branches, and the variables that cross them.
#pragma once

#include <utility>

#include "ir/writer.h"
#include "kernwright/language.h"

namespace kw::lang {

/// What a kw::Value object names.
struct Variable {
  std::shared_ptr<Trace> trace;
  ir::Value value;
  size_t depth;    ///< Of the scope that declared it.
  int scope;       ///< That scope's serial number.
  size_t tracked;  ///< The deepest open scope that has an entry for it.
  Here origin;     ///< Where its value was made.
};

class Trace : public std::enable_shared_from_this<Trace> {
 public:
  Trace(const std::string& name, Here here);

  /// The trace that the non-literal operands belong to.
  static Trace& of(std::span<const Operand> operands, Here here);
  static Here here(const Operand& operand) { return operand.here_; }
  static bool is_literal(const Operand& operand) { return operand.snapshot_ == nullptr; }
  static ir::Location locate(Here here) { return {here.file, here.line}; }
  /// The same, unless a front end has named a place of its own.
  ir::Location place(Here here) const { return foreign_place_.value_or(locate(here)); }
  /// Gives the one before.
  std::optional<ir::Location> record_at(std::optional<ir::Location> place) {
    return std::exchange(foreign_place_, std::move(place));
  }

  ir::Kernel& kernel() { return kernel_; }
  ir::Writer writer(Here here);
  /// Throws unless the trace is at its outermost level, where parameters are declared.
  void require_top_level(Here here);
  ir::Kernel finish(Here here);

  // From the author's objects to IR values. A literal becomes a constant of `literal_type`, or else of its own type.
  ir::Value read(const Operand& operand, std::optional<DType> literal_type = std::nullopt);
  static DType dtype(const Operand& operand);
  /// Like `read`, with narrower integer scalars widened to int64.
  ir::Value index(const Operand& operand);
  void append_indices(ir::Values& operands, const Indices& indices);
  /// Appends the extents, and gives the capacities.
  Shape append_dims(ir::Values& operands, const Dims& dims);

  /// Declares a parameter, a local tensor or a view. Only a parameter must have a name of its own.
  TensorRef declare_tensor(ir::TensorInfo tensor, const Indices& shape, Here here);

  // And back.
  Value wrap(ir::Value value, Here here) { return Value(declare(value, here)); }
  TensorRef wrap_tensor(int index) { return {shared_from_this(), index}; }

  /// A new variable, in the innermost scope, that holds what `variable` holds now.
  std::shared_ptr<Variable> snapshot(const std::shared_ptr<Variable>& variable, Here here);
  void assign(const std::shared_ptr<Variable>& variable, const Operand& operand);

  /// A variable of the scope around the innermost one, which starts full of `fill`. It lets a value leave a branch.
  Value declare_outside(const ir::Type& type, const Operand& fill);

  /// A scalar parameter, which a front end may find that it needs while a loop or branch is open.
  Value declare_parameter(const std::string& name, DType dtype, Here here);

  /// Opens a loop, parallel loop or branch, whose operands are already set.
  void open(ir::Op op, Here here);
  ir::Value loop_index() const { return scopes_.back().block.arguments[0]; }
  void begin_else();
  /// After `begin_else`, goes on recording at the end of the other arm. The second must be current at `close`.
  void switch_arm();
  void close();
  /// Forgets the innermost loop or branch, and all that it did.
  void discard();
  /// Marks the trace as unusable, because C++ control flow left a scope open.
  void abandon(Here here) noexcept;

 private:
  /// An outer variable that a scope has touched.
  struct Crossing {
    std::shared_ptr<Variable> variable;
    ir::Value before;
    ir::Value inside;                       ///< In a loop, a stand-in that becomes a carried value if need be.
    std::optional<ir::Value> after_then{};  ///< In the second arm of a branch.
  };
  struct Scope {
    int serial;
    ir::Op op{};
    ir::Block block{};
    std::vector<Crossing> crossings{};
    int other_serial = -1;  ///< Of the arm that is not being recorded.
    size_t tensors_before = 0;
  };

  std::shared_ptr<Variable> declare(ir::Value value, Here here);
  void require_usable(Here here) const;
  bool in_scope(const Variable& variable) const;
  void require_in_scope(const Variable& variable, Here here) const;
  void track(const std::shared_ptr<Variable>& variable);
  void merge(Scope& scope, const Crossing& crossing);

  ir::Kernel kernel_;
  std::vector<Scope> scopes_;
  int next_serial_ = 0;
  ir::ValueMap<ir::Value> unchanged_;  ///< Stand-ins for variables that their loop never assigned.
  std::optional<Here> abandoned_;
  std::optional<ir::Location> foreign_place_;
};

}  // namespace kw::lang
