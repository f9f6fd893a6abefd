// How each operation of a program is written in Triton.
#pragma once

#include "backend/triton/program.h"

namespace kw::triton {

/// Python's order of operators, from the loosest.
enum class Binds : uint8_t { negation, comparison, bit_or, bit_xor, bit_and, shift, sum, product, unary, atom };

struct Expression {
  std::string text;
  Binds binds = Binds::atom;
  /// Whether Triton may give it a narrower type than the IR has, as it does a literal. It takes the right one from an
  /// operand beside it.
  bool is_weak = false;
  /// Whether it is one of Python's own numbers, at least in Triton's interpreter, and so lacks a tensor's methods.
  bool is_plain = false;
  /// Whether it is weak only in the interpreter, where an index is not going to overflow.
  bool is_index = false;

  std::string within(Binds context) const { return binds < context ? "(" + text + ")" : text; }
};

Expression infix(const Expression& a, std::string_view sign, const Expression& b, Binds binds);
std::string triton_dtype(DType dtype);
Expression constant_expression(Number number, DType dtype);
/// With the type stated, if it is weak.
Expression typed(const Expression& expression, DType dtype);
/// Of any operation that gives one value. `pointer` is the name of the tensor that it accesses.
Expression spelled(const ir::Kernel& code, const ir::Op& op, std::vector<Expression> operands,
                   const std::string& pointer, const TargetInfo& target);
/// The name and the arguments of the call that makes an access.
std::pair<std::string, std::vector<std::string>> access_call(const ir::Kernel& code, const ir::Op& op,
                                                             const std::vector<Expression>& operands,
                                                             const std::string& pointer);

}  // namespace kw::triton
