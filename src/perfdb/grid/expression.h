// The arithmetic of a grid config. It has Python's precedence and rounding, and integers of 64 bits that may not wrap.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace kw::perfdb {

struct Expression {
  /// `names` are the variables, in the order of their values later.
  static Expression parse(std::string_view text, const std::vector<std::string>& names);
  /// "(a, b + 1)", "(a,)" or "()".
  static std::vector<Expression> parse_shape(std::string_view text, const std::vector<std::string>& names);

  bool holds(std::span<const int64_t> values) const;
  /// A real number is truncated.
  int64_t integer(std::span<const int64_t> values) const;

  /// From the values of the variables.
  std::function<std::variant<int64_t, double>(std::span<const int64_t>)> evaluate;
};

}  // namespace kw::perfdb
