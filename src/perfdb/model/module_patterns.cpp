#include "perfdb/model/module_patterns.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "ops/framework/settings.h"
#include "perfdb/rows/text.h"
#include "support/fail.h"

namespace kw::perfdb {
namespace {

constexpr size_t kMostWildcards = 1000, kLongestPattern = 300;
/// Where checkpoints keep a language model's layers, and its logits.
constexpr std::array<std::string_view, 6> kPrefixes{
    "model.language_model.", "language_model.model.", "language_model.", "model.", "gpt_neox.", ""};

/// Python's syntax as POSIX's, whose matching does not backtrack. Null for what the two do not share.
std::shared_ptr<regex_t> compiled(std::string_view python) {
  std::string posix = "^(";
  for (size_t i = 0; i < python.size(); ++i) {
    const std::string_view rest = python.substr(i);
    if (rest.starts_with("(?:")) {
      posix += '(';
      i += 2;
    } else if (rest.starts_with("\\d") || rest.starts_with("\\.")) {
      posix += python[++i] == 'd' ? "[0-9]" : "\\.";
    } else if (rest.starts_with("(?") || rest[0] == '\\' || rest[0] == '{') {
      return nullptr;
    } else {
      posix += rest[0];
    }
  }
  // Each + doubles what it repeats.
  constexpr int kMostRepeats = 8;
  auto expression = std::make_unique<regex_t>();
  if (std::ranges::count(posix, '+') > kMostRepeats ||
      regcomp(expression.get(), (posix + ")").c_str(), REG_EXTENDED | REG_NOSUB) != 0)
    return nullptr;
  return {expression.release(), [](regex_t* done) {
            regfree(done);
            delete done;
          }};
}

/// Whether it is about what is never quantised, is small, or is left out: norms, routers, other towers, draft layers.
bool is_of_no_matrix(const std::string& pattern, int64_t layers) {
  const auto has = [&](const char* word) { return pattern.find(word) != std::string::npos; };
  if (std::ranges::any_of(std::array{"norm", "bias", "embed", "router", "weights_proj", "indexers_proj", "mtp",
                                     "vision", "visual", "audio", "projector", "merger"},
                          has))
    return true;
  if (trimmed(pattern, "$*.").ends_with("gate")) return true;
  const size_t number = pattern.find("layers.");
  return number != std::string::npos && std::strtol(pattern.c_str() + number + 7, nullptr, 10) >= layers;
}

}  // namespace

ModulePatterns::ModulePatterns(const std::vector<std::string>& patterns, std::string place) : place_(std::move(place)) {
  for (const std::string& text : patterns) {
    if (text.size() > kLongestPattern || wildcards_.size() >= kMostWildcards)
      fail("{}: a module's pattern may have {} letters, and {} may have wildcards", place_, kLongestPattern,
           kMostWildcards);
    if (text.starts_with("re:")) {
      wildcards_.push_back({.text = text, .expression = compiled(text.substr(3))});
      if (!wildcards_.back().expression) fail("{}: the regular expression `{}` is not understood", place_, text);
      continue;
    }
    const std::string bare = text.substr(
        std::ranges::find_if(kPrefixes, [&](std::string_view each) { return text.starts_with(each); })->size());
    if (bare.find_first_of("*?[") == std::string::npos)
      names_.emplace(bare, Pattern{text});
    else
      wildcards_.push_back({.text = text, .glob = "*." + bare + ".*"});
  }
}

bool ModulePatterns::match(const std::string& module) {
  bool is_matched = false;
  const std::vector<std::string_view> parts = ops::split(module, ".");
  for (auto first = parts.begin(); first != parts.end(); ++first)
    for (auto last = first; last != parts.end(); ++last)
      if (const auto found = names_.find(std::string_view(first->begin(), last->end())); found != names_.end())
        is_matched = found->second.has_matched = true;
  const std::string dotted = ".model." + module + ".";
  for (Pattern& pattern : wildcards_) {
    const auto matches_after = [&](std::string_view prefix) {
      return regexec(pattern.expression.get(), (std::string(prefix) + module).c_str(), 0, nullptr, 0) == 0;
    };
    if (pattern.expression ? std::ranges::any_of(kPrefixes, matches_after)
                           : fnmatch(pattern.glob.c_str(), dotted.c_str(), 0) == 0)
      is_matched = pattern.has_matched = true;
  }
  return is_matched;
}

void ModulePatterns::refuse_unmatched(int64_t layers) const {
  const auto check = [&](const Pattern& pattern) {
    if (!pattern.has_matched && !is_of_no_matrix(pattern.text, layers))
      fail("{}: it leaves `{}` unquantised, but we know no such module of this model", place_, pattern.text);
  };
  for (const auto& [name, pattern] : names_) check(pattern);
  std::ranges::for_each(wildcards_, check);
}

}  // namespace kw::perfdb
