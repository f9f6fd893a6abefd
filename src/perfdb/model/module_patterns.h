// The lists by which a quantised checkpoint names the modules that it leaves in floats.
#pragma once

#include <regex.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace kw::perfdb {

/// Each is some whole parts of a dotted name, perhaps with `*`; or, after `re:`, an expression for a name's start.
class ModulePatterns {
 public:
  ModulePatterns(const std::vector<std::string>& patterns, std::string place);

  /// `module` is without the model's prefix, as in layers.3.mlp.up_proj.
  bool match(const std::string& module);
  /// Throws if a pattern has matched nothing and may be another name for a matrix of one of the layers.
  void refuse_unmatched(int64_t layers) const;

 private:
  struct Pattern {
    std::string text;
    std::string glob{};
    std::shared_ptr<regex_t> expression{};
    bool has_matched = false;
  };

  std::string place_;
  std::map<std::string, Pattern, std::less<>> names_;
  std::vector<Pattern> wildcards_;
};

}  // namespace kw::perfdb
