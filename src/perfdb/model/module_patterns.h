// The lists by which a quantised checkpoint names the modules that it leaves in floats.
#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ops/framework/settings.h"
#include "perfdb/rows/regex.h"
#include "support/fail.h"
#include "support/text.h"

namespace kw::perfdb {

/// Each is some whole parts of a dotted name, perhaps with `*`; or, after `re:`, an expression for a name's start.
class ModulePatterns {
 public:
  ModulePatterns(const std::vector<std::string>& patterns, std::string place) : place_(std::move(place)) {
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

  /// `module` is without the model's prefix, as in layers.3.mlp.up_proj.
  bool match(const std::string& module) {
    bool is_matched = false;
    const std::vector<std::string_view> parts = ops::split(module, ".");
    for (auto first = parts.begin(); first != parts.end(); ++first)
      for (auto last = first; last != parts.end(); ++last)
        if (const auto found = names_.find(std::string_view(first->begin(), last->end())); found != names_.end())
          is_matched = found->second.has_matched = true;
    const std::string dotted = ".model." + module + ".";
    for (Pattern& pattern : wildcards_) {
      const auto matches_after = [&](std::string_view prefix) {
        return pattern.expression->matches(std::string(prefix) + module);
      };
      if (pattern.expression ? std::ranges::any_of(kPrefixes, matches_after)
                             : fnmatch(pattern.glob.c_str(), dotted.c_str(), 0) == 0)
        is_matched = pattern.has_matched = true;
    }
    return is_matched;
  }

  /// Throws if a pattern has matched nothing and may be another name for a matrix of one of the layers.
  void refuse_unmatched(int64_t layers) const {
    const auto check = [&](const Pattern& pattern) {
      if (!pattern.has_matched && !is_of_no_matrix(pattern.text, layers))
        fail("{}: it names `{}`, but we know no such module of this model", place_, pattern.text);
    };
    for (const auto& [name, pattern] : names_) check(pattern);
    std::ranges::for_each(wildcards_, check);
  }

 private:
  struct Pattern {
    std::string text;
    std::string glob{};
    std::shared_ptr<Regex> expression{};
    bool has_matched = false;
  };

  static constexpr size_t kMostWildcards = 1000, kLongestPattern = 300;
  /// Where checkpoints keep a language model's layers, and its logits.
  static constexpr std::array<std::string_view, 7> kPrefixes{
      "model.language_model.", "language_model.model.", "language_model.", "model.", "gpt_neox.", "backbone.", ""};

  /// Python's syntax as POSIX's. Null for what the two do not share.
  static std::shared_ptr<Regex> compiled(std::string_view python) {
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
    if (std::ranges::count(posix, '+') > kMostRepeats) return nullptr;
    auto expression = std::make_shared<Regex>(posix + ")");
    return expression->is_valid() ? expression : nullptr;
  }

  /// Whether it is about what is never quantised, is small, or is left out: norms, routers, other towers, draft layers.
  static bool is_of_no_matrix(const std::string& pattern, int64_t layers) {
    const auto has = [&](const char* word) { return pattern.find(word) != std::string::npos; };
    if (std::ranges::any_of(
            std::array{"norm", "bias", "embed", "router", "weights_proj", "indexers_proj", "mtp", "vision", "visual",
                       "audio", "projector", "merge", "conv1d", "in_proj_a", "in_proj_b"},
            has))
      return true;
    if (trimmed(pattern, "$*.").ends_with("gate")) return true;
    const size_t number = pattern.find("layers.");
    return number != std::string::npos && std::strtol(pattern.c_str() + number + 7, nullptr, 10) >= layers;
  }

  std::string place_;
  std::map<std::string, Pattern, std::less<>> names_;
  std::vector<Pattern> wildcards_;
};

}  // namespace kw::perfdb
