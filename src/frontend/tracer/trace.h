// The state behind a kw::Builder: the kernel so far, and the way from the author's objects to its IR values.
#pragma once

#include <utility>

#include "frontend/variables.h"
#include "kernwright/language.h"

namespace kw::lang {

/// What a kw::Value object names.
struct Variable : frontend::Variable {
  std::shared_ptr<Trace> trace;
  Here origin;  ///< Where its value was made.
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
  /// These throw if the trace is finished or abandoned. What they make next stands at `here`.
  ir::Builder& builder(Here here);
  frontend::Variables& variables(Here here);
  /// Throws unless the trace is at its outermost level, where parameters are declared.
  void require_top_level(Here here);
  ir::Kernel finish(Here here);
  /// Marks the trace as unusable, because C++ control flow left a scope open.
  void abandon(Here here) noexcept;

  // From the author's objects to IR values. A literal becomes a constant of `literal_type`, or else of its own type.
  ir::Value read(const Operand& operand, std::optional<DType> literal_type = std::nullopt);
  static DType dtype(const Operand& operand);
  /// Like `read`, with narrower integer scalars widened to int64. Appends them to `operands`.
  ir::Values indices(const Indices& indices, ir::Values operands = {});

  // And back.
  Value wrap(ir::Value value, Here here) { return wrap(value, builder_.depth(), here); }
  /// A variable of the open scope at `depth`.
  Value wrap(ir::Value value, size_t depth, Here here) { return Value(declare(value, depth, here)); }
  /// Records an operation that has one result.
  Value record(ir::Op op, Here here, const ir::Type& requested = {}) {
    return wrap(builder(here).value(std::move(op), requested), here);
  }
  /// The same for one whose last operands are the extents of `dims`.
  Value record(ir::Op op, Here here, DType dtype, const Dims& dims);
  /// Gives the type to request for them.
  ir::Type append_extents(ir::Values& operands, DType dtype, const Dims& dims);
  /// Only a parameter must have a name of its own. The operands are as for ir::Builder::declare.
  TensorRef declare_tensor(ir::TensorInfo tensor, const Indices& operands, Here here);
  static int index_of(const TensorRef& tensor) { return tensor.index_; }

  /// Notes the author's name for what `value` holds now.
  static void label(const Value& value, std::string_view name);
  /// A new variable, in the innermost scope, that holds what `variable` holds now.
  std::shared_ptr<Variable> snapshot(const std::shared_ptr<Variable>& variable, Here here);
  void assign(const std::shared_ptr<Variable>& variable, const Operand& operand);
  /// Opens a loop or a parallel loop, and gives its index.
  ir::Value open_loop(ir::Op op, const Indices& range, Here here);
  /// Opens a loop that runs only if `condition` holds. Before it is closed, `go_on_if` must give the next condition.
  ir::Value open_while(Indices range, const Operand& condition, Here here);
  void go_on_if(const Operand& condition, Here here);

 private:
  std::shared_ptr<Variable> declare(ir::Value value, size_t depth, Here here);
  ir::Value index(const Operand& operand);
  void require_usable(Here here) const;
  void require_in_scope(const Variable& variable, Here here) const;

  ir::Kernel kernel_;
  ir::Builder builder_{kernel_, kernel_.body.ops, {}};
  frontend::Variables variables_{builder_};
  bool finished_ = false;
  std::optional<Here> abandoned_;
  std::optional<ir::Location> foreign_place_;
};

/// Makes each automatic load and slice exact or clipped.
void choose_bounds(ir::Kernel& kernel);

}  // namespace kw::lang
