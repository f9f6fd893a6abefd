#pragma once

#include "emitter.h"
#include "tiles.h"
#include "variables.h"

namespace npu::tile_fwk::detail {

/// One call of an operation, while it is checked and recorded.
class Call {
 public:
  Call(const char* name, Place place) : name(name), place(place) { recording(place); }

  template <typename... Args>
  void require(bool holds, fmt::format_string<Args...> format, Args&&... args) const {
    if (!holds) fail_at(place, "{}: {}", name, fmt::format(format, std::forward<Args>(args)...));
  }

  /// An operand of any shape, or of a static one.
  VariablePtr any(const Tensor& tensor);
  VariablePtr tile(const Tensor& tensor);
  /// A static one whose elements are of that kind.
  VariablePtr numbers(const Tensor& tensor);
  VariablePtr floats(const Tensor& tensor);
  int axis(int axis, int rank) const { return resolve_axis(name, axis, rank, place); }
  /// One scalar for each of `rank` axes.
  Nodes scalars(const std::vector<SymbolicScalar>& values, int rank, std::string_view what) const;
  /// The same, or none.
  Nodes valid_shape(const std::vector<SymbolicScalar>& values, int rank);
  Shape broadcast(const Shape& a, const Shape& b) const;
  void require_tile_shape(const Shape& shape) const;
  /// `holds` says whether the operand's type is one of `kinds`.
  void require_type(bool holds, const Variable& operand, std::string_view kinds) const;

  /// A result that a step will define.
  VariablePtr result(Type type);
  void record(std::function<void(Emitter&)> emit) const { recording(place).record(place, std::move(emit)); }
  /// Notes the operands and results so far for the fit report, with the vector tile or with `hint`.
  void runs_on_vector_core(const Shape& hint = {}) const;
  /// An operation that needs no room of its own on a chip, and one that a vector core computes.
  Tensor rearrange(Type type, std::function<kw::Value(Emitter&)> make);
  Tensor compute(Type type, std::function<kw::Value(Emitter&)> make, const Shape& hint = {});

  const char* name;
  Place place;
  /// Whether results are known to be valid everywhere. It starts as that of all the operands.
  bool is_full = true;

 private:
  std::vector<Type> tensors_;
};

/// A Tensor or an Element, as an operand.
class Term {
 public:
  Term(Call& call, const Operand& operand);

  /// Null for an Element.
  const VariablePtr& variable() const { return variable_; }
  DataType dtype() const { return dtype_; }
  Shape shape() const { return variable_ != nullptr ? variable_->type.shape : Shape(); }
  /// As stored. An Element is converted to `dtype`.
  kw::Value get(Emitter& e, DataType dtype) const;

 private:
  VariablePtr variable_;
  DataType dtype_;
  std::variant<int64_t, double> value_;
};

/// The type of whichever of two operands is a tensor. Two tensors must agree.
DataType common_type(const Call& call, const Term& a, const Term& b);

}  // namespace npu::tile_fwk::detail
