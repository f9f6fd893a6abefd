// Writes the IR of one Triton program, in which each operation is one of Triton's. It folds constants and shares equal
// operations, as Triton's own compiler will, so that the footprint model sees what the chip's compiler sees.
#pragma once

#include <concepts>

#include "backend/triton/program.h"
#include "ir/builder.h"

namespace kw::triton {

class Code;

inline constexpr int64_t kExactInFloat32 = int64_t{1} << 24;

/// A value of the program. A number beside one takes its type, and tiles broadcast.
struct Term {
  Code* code = nullptr;
  ir::Value value{};

  DType dtype() const;
  Shape shape() const;
  bool is_tile() const { return !shape().empty(); }
  std::optional<Number> constant() const;
  /// Whether the target has no vector instructions for it. halves.h has what to do instead.
  bool is_too_wide() const;
  /// Of a bool or an integer.
  std::optional<int64_t> known() const;

  /// Triton's `.to`, which neither saturates nor takes a rounding mode.
  Term to(DType dtype) const;
  Term bitcast(DType dtype) const;
  /// With axes of 1 added.
  Term reshaped(const Shape& shape) const;
  Term broadcast(const Shape& shape) const;
  /// Gives it a name in the source, unless it has one.
  Term named(const std::string& label) const;

  Term like(Term other) const { return other; }
  Term like(std::integral auto number) const { return like(Number::of_integer(number), i64); }
  Term like(double number) const { return like(Number::of_real(number), f64); }
  Term like(Number number, DType from) const;
};
using Terms = std::vector<Term>;

class Code {
 public:
  Code(Program& program, const TargetInfo& target);

  ir::Kernel& kernel() { return program_.code; }
  ir::Builder& builder() { return builder_; }
  Term term(ir::Value value) { return {this, value}; }
  Term constant(DType dtype, Number number) { return term(kernel().constant(dtype, number)); }
  Term integer(int64_t number, DType dtype = i64) { return constant(dtype, number_from_integer(number, dtype)); }
  Term truth(bool holds) { return integer(holds ? 1 : 0, boolean); }

  /// An operation without effects.
  Term pure(ir::Op op, const ir::Type& requested = {});
  Term map(ir::Opcode code, const Terms& operands);
  /// 0, 1, 2 and so on, in int32.
  Term arange(int64_t length);
  /// Without the axis.
  Term reduce(ir::Opcode combiner, Term tile, int axis);

  void check(Term holds, const std::string& message, const Terms& shown);

  using Body = std::function<Terms(Term index, const Terms& carried)>;
  Terms loop(Term begin, Term end, Term step, const Terms& initial, const Body& body, bool is_while = false);
  Terms branch(Term condition, const std::function<Terms()>& then, const std::function<Terms()>& otherwise);
  /// What `body` writes is printed as a function of its own. It may use no value but `arguments`, and no control flow.
  /// Those and the name must settle what it does.
  Term function(const std::string& name, const Terms& arguments, const std::function<Term()>& body);

  /// The operation that made a value, if that is `code`.
  const ir::Op* producer(Term term, ir::Opcode code) const;
  /// Remembers the smaller values that one was put together from.
  void note_parts(Term whole, Terms parts) { parts_[whole.value] = std::move(parts); }
  std::optional<Terms> parts_of(Term whole) const {
    return !in_function_ && parts_.contains(whole.value) ? std::optional(parts_.at(whole.value)) : std::nullopt;
  }
  const TargetInfo& target;

 private:
  using Key = std::tuple<ir::Opcode, ir::Values, DType, Shape, int, ir::Opcode, std::vector<int>>;
  ir::Values scoped(const std::function<Terms()>& body);
  Terms terms(const ir::Values& values);

  Program& program_;
  ir::Builder builder_;
  std::vector<std::map<Key, ir::Value>> computed_{1};
  ir::ValueMap<ir::Op> definitions_;
  ir::ValueMap<Terms> parts_;
  bool in_function_ = false;
};

template <typename Operand>
Term apply(ir::Opcode code, Term a, Operand b) {
  return a.code->map(code, {a, a.like(b)});
}
inline Term apply(ir::Opcode code, Term a) { return a.code->map(code, {a}); }

// `/` and `%` of integers round toward zero, as Triton's do. `>>` is arithmetic.
Term operator+(Term a, auto b) { return apply(ir::Opcode::add, a, b); }
Term operator-(Term a, auto b) { return apply(ir::Opcode::sub, a, b); }
Term operator*(Term a, auto b) { return apply(ir::Opcode::mul, a, b); }
Term operator/(Term a, auto b) { return apply(is_float(a.dtype()) ? ir::Opcode::div : ir::Opcode::quot, a, b); }
Term operator%(Term a, auto b) { return apply(ir::Opcode::rem, a, b); }
Term operator&(Term a, auto b) { return apply(ir::Opcode::bit_and, a, b); }
Term operator|(Term a, auto b) { return apply(ir::Opcode::bit_or, a, b); }
Term operator^(Term a, auto b) { return apply(ir::Opcode::bit_xor, a, b); }
Term operator<<(Term a, auto b) { return apply(ir::Opcode::shl, a, b); }
Term operator>>(Term a, auto b) { return apply(ir::Opcode::shr, a, b); }
Term operator<(Term a, auto b) { return apply(ir::Opcode::lt, a, b); }
Term operator<=(Term a, auto b) { return apply(ir::Opcode::le, a, b); }
Term operator>(Term a, auto b) { return a.like(b) < a; }
Term operator>=(Term a, auto b) { return a.like(b) <= a; }
Term equal(Term a, auto b) { return apply(ir::Opcode::eq, a, b); }
Term differs(Term a, auto b) { return apply(ir::Opcode::ne, a, b); }
/// These two keep a NaN.
Term minimum(Term a, auto b) { return apply(ir::Opcode::min, a, b); }
Term maximum(Term a, auto b) { return apply(ir::Opcode::max, a, b); }
inline Term operator~(Term a) { return apply(ir::Opcode::bit_not, a); }
/// Triton's own subtracts from 0, which loses the sign of a zero.
inline Term operator-(Term a) { return is_float(a.dtype()) ? a * -1 : apply(ir::Opcode::neg, a); }
inline Term magnitude(Term a) { return apply(ir::Opcode::abs, a); }
inline Term floor_of(Term a) { return apply(ir::Opcode::floor, a); }
inline Term is_nan(Term a) { return differs(a, a); }

template <typename A, typename B>
Term where(Term condition, A a, B b) {
  Term typed;
  if constexpr (std::is_same_v<A, Term>)
    typed = a;
  else
    typed = b;
  return condition.code->map(ir::Opcode::select, {condition, typed.like(a), typed.like(b)});
}

}  // namespace kw::triton
