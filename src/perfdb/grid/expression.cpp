#include "perfdb/grid/expression.h"

#include <cmath>

#include "support/fail.h"
#include "support/ranges.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

using Number = std::variant<int64_t, double>;
using Values = std::span<const int64_t>;
using Evaluate = std::function<Number(Values)>;
using Symbols = std::initializer_list<std::string_view>;

constexpr size_t kLongestText = 4096;
constexpr int kMostNesting = 64;

double real(const Number& number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

std::partial_ordering compare(const Number& a, const Number& b) {
  return a.index() == b.index() ? a <=> b : real(a) <=> real(b);
}

bool satisfies(std::string_view symbol, std::partial_ordering order) {
  if (symbol == "!=") return order != 0;
  return (order < 0 && symbol[0] == '<') || (order > 0 && symbol[0] == '>') || (order == 0 && symbol.ends_with('='));
}

int64_t on_integers(std::string_view symbol, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflows = false;
  if (symbol == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (symbol == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (symbol == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (symbol == "**") {
    // Beyond 64 factors the result has overflowed, or only changes its sign.
    for (int64_t i = std::min(b, 64 + b % 2); i > 0; --i) overflows |= __builtin_mul_overflow(result, a, &result);
  } else if (b == -1) {
    result = symbol == "%" ? 0 : on_integers("-", 0, a);
  } else {
    const bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
    result = symbol == "%" ? a % b + (rounds_down ? b : 0) : a / b - (rounds_down ? 1 : 0);
  }
  if (overflows) fail("{} {} {} does not fit 64 bits", a, symbol, b);
  return result;
}

Number arithmetic(std::string_view symbol, const Number& left, const Number& right) {
  const double a = real(left), b = real(right);
  if ((symbol[0] == '/' || symbol == "%") && b == 0) fail("it divides by zero");
  if (left.index() + right.index() == 0 && symbol != "/" && (symbol != "**" || b >= 0))
    return on_integers(symbol, std::get<int64_t>(left), std::get<int64_t>(right));
  const double result = symbol == "+"    ? a + b
                        : symbol == "-"  ? a - b
                        : symbol == "*"  ? a * b
                        : symbol == "/"  ? a / b
                        : symbol == "//" ? std::floor(a / b)
                        : symbol == "%"  ? a - b * std::floor(a / b)
                                         : std::pow(a, b);
  if (!std::isfinite(result)) fail("{} {} {} is not a finite number", a, symbol, b);
  return result;
}

Number call_function(std::string_view function, const std::vector<Evaluate>& arguments, Values values) {
  Number result = arguments[0](values);
  if (function == "abs") return real(result) < 0 ? arithmetic("-", int64_t{0}, result) : result;
  for (const Evaluate& argument : std::span(arguments).subspan(1)) {
    const Number next = argument(values);
    if (function == "align")
      return arithmetic("*", arithmetic("//", arithmetic("+", result, arithmetic("-", next, int64_t{1})), next), next);
    if (satisfies(function == "max" ? ">" : "<", compare(next, result))) result = next;
  }
  return result;
}

/// Each rule of the grammar gives the function that evaluates what it has read.
class ExpressionParser {
 public:
  ExpressionParser(std::string_view text, const std::vector<std::string>& names) : text_(text), names_(names) {
    if (text.size() > kLongestText) fail("an expression may have at most {} characters", kLongestText);
    advance();
  }

  Evaluate choice() {
    const Nesting nesting(*this);
    Evaluate first = disjunction();
    if (!take("if")) return first;
    const Evaluate condition = disjunction();
    expect("else");
    return [=, second = choice()](Values values) { return (real(condition(values)) != 0 ? first : second)(values); };
  }

  std::vector<Evaluate> list() {
    std::vector<Evaluate> items;
    expect("(");
    while (!take(")")) {
      items.push_back(choice());
      if (token_ != ")") expect(",", "`,` or `)`");
    }
    return items;
  }

  void finish() { expect("", "the end"); }

 private:
  struct Nesting {
    explicit Nesting(ExpressionParser& parser) : depth(++parser.depth_) {
      if (depth > kMostNesting) fail("an expression may nest at most {} deep", kMostNesting);
    }
    Nesting(const Nesting&) = delete;
    ~Nesting() { --depth; }
    int& depth;
  };

  void advance() {
    const auto is_in_word = [](unsigned char letter) {
      return std::isalnum(letter) != 0 || letter == '_' || letter > 127;
    };
    text_ = trimmed(text_);
    size_t length = std::ranges::find_if_not(text_, is_in_word) - text_.begin();
    if (length == 0) length = std::ranges::count(Symbols{"**", "//", "<=", ">=", "==", "!="}, text_.substr(0, 2)) + 1;
    token_ = text_.substr(0, length);
    text_.remove_prefix(token_.size());
  }

  bool take(std::string_view token) {
    if (token_ != token) return false;
    advance();
    return true;
  }

  void expect(std::string_view token, const std::string& wanted = "") {
    if (!take(token)) refuse(wanted.empty() ? fmt::format("`{}`", token) : wanted);
  }

  [[noreturn]] void refuse(std::string_view wanted) const {
    fail("expected {}, but found {}", wanted, token_.empty() ? "the end" : fmt::format("`{}`", token_));
  }

  /// Operands with any of the symbols between them. It is flat, so that a long sum does not nest.
  Evaluate run(Symbols symbols, Evaluate (ExpressionParser::*operand)()) {
    Evaluate first = (this->*operand)();
    std::vector<std::pair<std::string_view, Evaluate>> rest;
    while (const std::string_view* symbol = find_by(symbols, std::identity(), token_)) {
      advance();
      rest.emplace_back(*symbol, (this->*operand)());
    }
    if (rest.empty()) return first;
    const bool is_logic = symbols.size() == 1, is_comparison = *symbols.begin() == "<";
    return [=](Values values) -> Number {
      Number result = first(values);
      for (const auto& [symbol, evaluate] : rest) {
        if (symbol == (real(result) != 0 ? "or" : "and")) return result;
        const Number next = evaluate(values);
        if (is_comparison && !satisfies(symbol, compare(result, next))) return int64_t{0};
        result = is_logic || is_comparison ? next : arithmetic(symbol, result, next);
      }
      return is_comparison ? int64_t{1} : result;
    };
  }

  Evaluate disjunction() { return run({"or"}, &ExpressionParser::conjunction); }
  Evaluate conjunction() { return run({"and"}, &ExpressionParser::negation); }
  Evaluate negation() {
    if (!take("not")) return run({"<", "<=", ">", ">=", "==", "!="}, &ExpressionParser::sum);
    const Nesting nesting(*this);
    return [operand = negation()](Values values) { return int64_t{real(operand(values)) == 0}; };
  }
  Evaluate sum() { return run({"+", "-"}, &ExpressionParser::product); }
  Evaluate product() { return run({"*", "//", "%", "/"}, &ExpressionParser::power); }
  Evaluate power() {
    const Nesting nesting(*this);
    if (take("-")) return [operand = power()](Values values) { return arithmetic("-", int64_t{0}, operand(values)); };
    if (take("+")) return power();
    Evaluate base = atom();
    if (!take("**")) return base;
    return [=, exponent = power()](Values values) {
      const Number left = base(values);
      return arithmetic("**", left, exponent(values));
    };
  }

  Evaluate atom() {
    if (take("(")) {
      Evaluate inner = choice();
      expect(")");
      return inner;
    }
    const std::string_view word = token_;
    if (word.empty() || (std::ispunct(static_cast<unsigned char>(word[0])) != 0 && word[0] != '_'))
      refuse("a number, a name or `(`");
    advance();
    if (token_ == "(") return call(word);
    if (std::isdigit(static_cast<unsigned char>(word[0])) != 0) {
      const std::optional<int64_t> value = number_in<int64_t>(word);
      if (!value) fail("`{}` is not a decimal integer of 64 bits", word);
      return [number = *value](Values /*values*/) { return number; };
    }
    const size_t place = std::ranges::find(names_, word) - names_.begin();
    if (place == names_.size()) fail("there is no variable `{}`; there are {}", word, fmt::join(names_, ", "));
    return [=](Values values) { return values[place]; };
  }

  Evaluate call(std::string_view name) {
    const Symbols functions{"max", "min", "abs", "align"};
    const auto* function = std::ranges::find(functions, name);
    if (function == functions.end()) fail("there is no function `{}`; there are {}", name, fmt::join(functions, ", "));
    const std::vector<Evaluate> arguments = list();
    const size_t count = arguments.size();
    if (name == "abs" ? count != 1 : name == "align" ? count != 2 : count < 2)
      fail("`{}` cannot take {} arguments", name, count);
    return [arguments, function = *function](Values values) { return call_function(function, arguments, values); };
  }

  std::string_view text_;
  std::string_view token_;
  const std::vector<std::string>& names_;
  int depth_ = 0;
};

}  // namespace

Expression Expression::parse(std::string_view text, const std::vector<std::string>& names) {
  ExpressionParser parser(text, names);
  Expression whole{parser.choice()};
  parser.finish();
  return whole;
}

std::vector<Expression> Expression::parse_shape(std::string_view text, const std::vector<std::string>& names) {
  ExpressionParser parser(text, names);
  std::vector<Expression> sizes = mapped(parser.list(), [](const Evaluate& size) { return Expression{size}; });
  parser.finish();
  return sizes;
}

bool Expression::holds(std::span<const int64_t> values) const { return real(evaluate(values)) != 0; }

int64_t Expression::integer(std::span<const int64_t> values) const {
  const Number result = evaluate(values);
  if (const auto* whole = std::get_if<int64_t>(&result)) return *whole;
  if (std::abs(real(result)) >= 0x1p63) fail("{} does not fit 64 bits", real(result));
  return static_cast<int64_t>(real(result));
}

}  // namespace kw::perfdb
