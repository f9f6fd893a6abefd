#pragma once

#include "ir/ir.h"

namespace kw::ir {

/// Reads the words, strings and punctuation of IR text, skipping white space and // comments.
class Scanner {
 public:
  Scanner(std::string_view text, std::string_view file) : rest_(text), location_{std::string(file), 1} { skip_space(); }

  const Location& location() const { return location_; }
  bool at_end() const { return rest_.empty(); }
  char peek() const { return rest_.empty() ? '\0' : rest_.front(); }
  /// The name or number that comes next; empty before punctuation.
  std::string_view peek_word() const;

  /// Takes `token`, a word or one mark, if it comes next.
  bool accept(std::string_view token);
  void expect(std::string_view token);
  std::string_view word(std::string_view what);
  std::string string();
  /// What is between the quotes, with its escapes as they are.
  std::string_view raw_string();
  int64_t integer();
  uint64_t unsigned_integer();
  double real();

  [[noreturn]] void expected(std::string_view what) const;

 private:
  void advance(size_t count);
  void skip_space();

  std::string_view rest_;
  Location location_;
};

}  // namespace kw::ir
