// POSIX's extended regular expressions. Unlike std::regex they do not backtrack, and take no time to build.
#pragma once

#include <regex.h>

#include <string>

namespace kw::perfdb {

class Regex {
 public:
  explicit Regex(const std::string& text)
      : is_valid_(regcomp(&compiled_, text.c_str(), REG_EXTENDED | REG_NOSUB) == 0) {}
  Regex(const Regex&) = delete;
  ~Regex() {
    if (is_valid_) regfree(&compiled_);
  }

  bool is_valid() const { return is_valid_; }
  bool matches(const std::string& text) const { return regexec(&compiled_, text.c_str(), 0, nullptr, 0) == 0; }

 private:
  regex_t compiled_{};
  bool is_valid_;
};

}  // namespace kw::perfdb
