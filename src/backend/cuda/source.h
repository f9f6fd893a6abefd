// Writes indented C++. Expressions are plain strings.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace kw::cuda {

using Expressions = std::vector<std::string>;

inline bool is_zero(std::string_view expression) { return expression == "0" || expression == "0LL"; }

inline bool is_number(std::string_view expression) {
  return expression.find_first_not_of("0123456789") == expression.npos;
}

inline std::string plus(const std::string& a, const std::string& b) {
  return is_zero(a) ? b : is_zero(b) ? a : a + " + " + b;
}

inline std::string grouped(const std::string& expression) {
  return expression.find(' ') == std::string::npos ? expression : "(" + expression + ")";
}

inline std::string times(const std::string& a, const std::string& b) {
  if (is_zero(a) || is_zero(b)) return "0";
  return b == "1" ? a : grouped(a) + " * " + b;
}

/// A condition that always holds is empty.
inline std::string both(const std::string& a, const std::string& b) {
  return a.empty() || b.empty() ? a + b : a + " && " + b;
}

enum class Unroll : uint8_t { never, by_eights, wholly };

class Source {
 public:
  using Body = std::function<void()>;

  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_.append(2 * level_, ' ').append(fmt::format(format, std::forward<Args>(args)...)).push_back('\n');
  }

  void scope(const std::string& head, const Body& body) {
    line("{}{}{{", head, head.empty() ? "" : " ");
    indented(body);
    line("}}");
  }

  void when(const std::string& condition, const Body& then, const Body& otherwise = {}) {
    if (condition.empty()) return then();
    line("if ({}) {{", condition);
    indented(then);
    if (otherwise) {
      line("}} else {{");
      indented(otherwise);
    }
    line("}}");
  }

  /// Over an int from 0. Registers can be indexed only in a loop that is unrolled.
  void repeat(const std::string& count, Unroll unroll, const std::function<void(const std::string&)>& body) {
    if (count == "1") return body("0");
    const std::string counter = fresh('k');
    const char* pragma = unroll == Unroll::wholly  ? "KW_UNROLL"
                         : unroll == Unroll::never ? "KW_ROLLED"
                                                   : "KW_BY_EIGHTS";
    scope(fmt::format("{0} for (int {1} = 0; {1} < {2}; ++{1})", pragma, counter, count), [&] { body(counter); });
  }

  /// Writes `body` for the usual case, in which all that it `assumes` holds, and then again for any other.
  void versions(const Body& body) {
    const size_t start = text_.size();
    assumed_.emplace();
    indented(body);
    const std::string usual = text_.substr(start);
    const std::string condition = fmt::to_string(fmt::join(assumed_.value(), " && "));
    assumed_.reset();
    text_.resize(start);
    condition.empty() ? body() : when(condition, [&] { text_ += usual; }, body);
  }

  /// Whether the code at hand may count on a condition, which all threads can tell before that code, and agree on.
  bool assumes(const std::string& condition) {
    if (assumed_) assumed_->insert(condition);
    return is_usual();
  }

  bool is_usual() const { return assumed_.has_value(); }

  std::string fresh(char letter) { return fmt::format("{}{}", letter, next_++); }

  /// Names an int, unless it is one word already.
  std::string index(const std::string& expression) {
    if (expression.find(' ') == std::string::npos) return expression;
    std::string name = fresh('i');
    line("const int {} = {};", name, expression);
    return name;
  }

  const std::string& text() const { return text_; }

 private:
  void indented(const Body& body) {
    ++level_;
    body();
    --level_;
  }

  std::string text_;
  size_t level_ = 0;
  int next_ = 0;
  std::optional<std::set<std::string>> assumed_;
};

}  // namespace kw::cuda
