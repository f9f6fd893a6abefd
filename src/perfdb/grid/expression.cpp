#include "perfdb/grid/expression.h"

#include <cmath>

#include "perfdb/rows/text.h"
#include "support/fail.h"

namespace kw::perfdb {
namespace {

using Number = std::variant<int64_t, double>;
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

}  // namespace

class ExpressionParser {
 public:
  ExpressionParser(std::string_view text, const std::vector<std::string>& names) : text_(text), names_(names) {
    if (text.size() > kLongestText) fail("an expression may have at most {} characters", kLongestText);
    advance();
  }

  Expression choice() {
    const Nesting nesting(*this);
    Expression first = run(Kind::either, {"or"}, &ExpressionParser::conjunction);
    if (!take("if")) return first;
    Expression condition = run(Kind::either, {"or"}, &ExpressionParser::conjunction);
    expect("else");
    return node(Kind::choice, {}, std::move(condition), std::move(first), choice());
  }

  std::vector<Expression> list() {
    std::vector<Expression> items;
    expect("(");
    while (!take(")")) {
      items.push_back(choice());
      if (token_ != ")") expect(",", "`,` or `)`");
    }
    return items;
  }

  void finish() { expect("", "the end"); }

 private:
  using Kind = Expression::Kind;

  struct Nesting {
    explicit Nesting(ExpressionParser& parser) : depth(++parser.depth_) {
      if (depth > kMostNesting) fail("an expression may nest at most {} deep", kMostNesting);
    }
    Nesting(const Nesting&) = delete;
    ~Nesting() { --depth; }
    int& depth;
  };

  template <typename... Operands>
  static Expression node(Kind kind, std::vector<std::string_view> symbols, Operands&&... operands) {
    Expression made;
    made.kind_ = kind;
    made.symbols_ = std::move(symbols);
    (made.operands_.push_back(std::forward<Operands>(operands)), ...);
    return made;
  }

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
  Expression run(Kind kind, Symbols symbols, Expression (ExpressionParser::*operand)()) {
    Expression all = node(kind, {}, (this->*operand)());
    for (const auto* symbol = std::ranges::find(symbols, token_); symbol != symbols.end();
         symbol = std::ranges::find(symbols, token_)) {
      advance();
      all.symbols_.push_back(*symbol);
      all.operands_.push_back((this->*operand)());
    }
    return all.symbols_.empty() ? std::move(all.operands_[0]) : std::move(all);
  }

  Expression conjunction() { return run(Kind::both, {"and"}, &ExpressionParser::negation); }
  Expression negation() {
    if (!take("not")) return run(Kind::chain, {"<", "<=", ">", ">=", "==", "!="}, &ExpressionParser::sum);
    const Nesting nesting(*this);
    return node(Kind::negation, {}, negation());
  }
  Expression sum() { return run(Kind::arithmetic, {"+", "-"}, &ExpressionParser::product); }
  Expression product() { return run(Kind::arithmetic, {"*", "//", "%", "/"}, &ExpressionParser::power); }
  Expression power() {
    const Nesting nesting(*this);
    if (take("-")) return node(Kind::arithmetic, {"-"}, Expression(), power());
    if (take("+")) return power();
    Expression base = atom();
    return take("**") ? node(Kind::arithmetic, {"**"}, std::move(base), power()) : std::move(base);
  }

  Expression atom() {
    if (take("(")) {
      Expression inner = choice();
      expect(")");
      return inner;
    }
    const std::string_view word = token_;
    if (word.empty() || (std::ispunct(static_cast<unsigned char>(word[0])) != 0 && word[0] != '_'))
      refuse("a number, a name or `(`");
    advance();
    if (token_ == "(") return call(word);
    Expression leaf;
    if (std::isdigit(static_cast<unsigned char>(word[0])) != 0) {
      const std::optional<int64_t> value = number_in<int64_t>(word);
      if (!value) fail("`{}` is not a decimal integer of 64 bits", word);
      leaf.value_ = *value;
      return leaf;
    }
    leaf.kind_ = Kind::variable;
    leaf.value_ = std::ranges::find(names_, word) - names_.begin();
    if (leaf.value_ == std::ssize(names_))
      fail("there is no variable `{}`; there are {}", word, fmt::join(names_, ", "));
    return leaf;
  }

  Expression call(std::string_view name) {
    const Symbols functions{"max", "min", "abs", "align"};
    const auto* function = std::ranges::find(functions, name);
    if (function == functions.end()) fail("there is no function `{}`; there are {}", name, fmt::join(functions, ", "));
    Expression made = node(Kind::call, {*function});
    made.operands_ = list();
    const size_t count = made.operands_.size();
    if (name == "abs" ? count != 1 : name == "align" ? count != 2 : count < 2)
      fail("`{}` cannot take {} arguments", name, count);
    return made;
  }

  std::string_view text_;
  std::string_view token_;
  const std::vector<std::string>& names_;
  int depth_ = 0;
};

Expression Expression::parse(std::string_view text, const std::vector<std::string>& names) {
  ExpressionParser parser(text, names);
  Expression whole = parser.choice();
  parser.finish();
  return whole;
}

std::vector<Expression> Expression::parse_shape(std::string_view text, const std::vector<std::string>& names) {
  ExpressionParser parser(text, names);
  std::vector<Expression> sizes = parser.list();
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

Number Expression::evaluate(std::span<const int64_t> values) const {
  if (kind_ == Kind::literal) return value_;
  if (kind_ == Kind::variable) return values[value_];
  if (kind_ == Kind::call) return call(values);
  Number result = operands_[0].evaluate(values);
  if (kind_ == Kind::negation) return int64_t{real(result) == 0};
  if (kind_ == Kind::choice) return operands_[real(result) != 0 ? 1 : 2].evaluate(values);
  for (size_t i = 0; i < symbols_.size(); ++i) {
    if (kind_ == (real(result) != 0 ? Kind::either : Kind::both)) return result;
    const Number next = operands_[i + 1].evaluate(values);
    if (kind_ == Kind::chain && !satisfies(symbols_[i], compare(result, next))) return int64_t{0};
    result = kind_ == Kind::arithmetic ? arithmetic(symbols_[i], result, next) : next;
  }
  return kind_ == Kind::chain ? int64_t{1} : result;
}

Number Expression::call(std::span<const int64_t> values) const {
  const std::string_view name = symbols_[0];
  Number result = operands_[0].evaluate(values);
  if (name == "abs") return real(result) < 0 ? arithmetic("-", int64_t{0}, result) : result;
  for (const Expression& operand : std::span(operands_).subspan(1)) {
    const Number next = operand.evaluate(values);
    if (name == "align")
      return arithmetic("*", arithmetic("//", arithmetic("+", result, arithmetic("-", next, int64_t{1})), next), next);
    if (satisfies(name == "max" ? ">" : "<", compare(next, result))) result = next;
  }
  return result;
}

}  // namespace kw::perfdb
