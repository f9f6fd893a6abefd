// The arithmetic of a grid config. It has Python's precedence and rounding, and integers of 64 bits that may not wrap.
#pragma once

#include <span>
#include <string>
#include <variant>
#include <vector>

namespace kw::perfdb {

class Expression {
 public:
  /// `names` are the variables, in the order of their values later.
  static Expression parse(std::string_view text, const std::vector<std::string>& names);
  /// "(a, b + 1)", "(a,)" or "()".
  static std::vector<Expression> parse_shape(std::string_view text, const std::vector<std::string>& names);

  bool holds(std::span<const int64_t> values) const;
  /// A real number is truncated.
  int64_t integer(std::span<const int64_t> values) const;

 private:
  friend class ExpressionParser;
  using Number = std::variant<int64_t, double>;
  enum class Kind : uint8_t { literal, variable, choice, either, both, negation, chain, arithmetic, call };

  Number evaluate(std::span<const int64_t> values) const;
  Number call(std::span<const int64_t> values) const;

  Kind kind_ = Kind::literal;
  int64_t value_ = 0;  // or a variable's place
  std::vector<std::string_view> symbols_;
  std::vector<Expression> operands_;
};

}  // namespace kw::perfdb
