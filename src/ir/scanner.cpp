#include "ir/scanner.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace kw::ir {
namespace {

bool in_word(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '_' || letter == '.' || letter == '-' || letter == '+';
}

template <typename T>
T number(Scanner& scanner, std::string_view what) {
  const std::string_view word = scanner.peek_word();
  T value{};
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  if (error != std::errc() || end != word.end()) scanner.expected(what);
  scanner.word(what);
  return value;
}

}  // namespace

std::string_view Scanner::peek_word() const { return {rest_.begin(), std::ranges::find_if_not(rest_, in_word)}; }

bool Scanner::accept(std::string_view token) {
  if (in_word(token.front()) ? peek_word() != token : !rest_.starts_with(token)) return false;
  advance(token.size());
  skip_space();
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) expected(fmt::format("`{}`", token));
}

std::string_view Scanner::word(std::string_view what) {
  const std::string_view word = peek_word();
  if (word.empty()) expected(what);
  accept(word);
  return word;
}

std::string_view Scanner::raw_string() {
  if (peek() != '"') expected("a string");
  size_t end = 1;
  while (end < rest_.size() && rest_[end] != '"') end += rest_[end] == '\\' ? 2 : 1;
  if (end >= rest_.size()) fail_at(location_, "the string has no closing quote");
  const std::string_view raw = rest_.substr(1, end - 1);
  advance(end + 1);
  skip_space();
  return raw;
}

std::string Scanner::string() {
  const std::string_view raw = raw_string();
  std::string text;
  for (size_t i = 0; i < raw.size(); ++i) text += raw[raw[i] == '\\' ? ++i : i];
  return text;
}

int64_t Scanner::integer() { return number<int64_t>(*this, "an integer"); }
uint64_t Scanner::unsigned_integer() { return number<uint64_t>(*this, "an integer"); }
double Scanner::real() { return number<double>(*this, "a number"); }

void Scanner::expected(std::string_view what) const {
  if (at_end()) fail_at(location_, "expected {}, but the text ends", what);
  if (std::isprint(static_cast<unsigned char>(peek())) == 0)
    fail_at(location_, "expected {}, but found the byte {:#04x}", what, static_cast<unsigned char>(peek()));
  fail_at(location_, "expected {}, but found `{}`", what,
          rest_.substr(0, std::clamp<size_t>(peek_word().size(), 1, 40)));
}

void Scanner::advance(size_t count) {
  location_.line += static_cast<int>(std::ranges::count(rest_.substr(0, count), '\n'));
  rest_.remove_prefix(std::min(count, rest_.size()));
}

void Scanner::skip_space() {
  advance(rest_.find_first_not_of(" \t\r\n"));
  while (rest_.starts_with("//")) {
    advance(rest_.find('\n'));
    advance(rest_.find_first_not_of(" \t\r\n"));
  }
}

}  // namespace kw::ir
