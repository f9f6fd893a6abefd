// What tuning may change about a kernel's code, and what the changes should cost.
#pragma once

#include <functional>
#include <map>

#include "runtime/binding.h"
#include "target/cpu_target.h"

namespace kw {

/// The same computation, with the same parameters, over other tiles.
struct Alternative {
  std::string name;
  std::function<Kernel()> kernel;
};
using Alternatives = std::vector<Alternative>;

/// A value for each knob that is not at its default.
using Choices = std::map<std::string, std::string>;
/// "depth=x2 tiles=half_width"
std::string to_string(const Choices& choices);

struct Variant {
  Kernel kernel;
  CpuTarget target;
};

class SearchSpace {
 public:
  SearchSpace(Variant usual, const Alternatives& alternatives);

  struct Knob {
    std::string name;
    std::map<std::string, std::function<void(Variant&)>> settings;
  };
  const std::vector<Knob>& knobs() const { return knobs_; }
  /// A choice that no knob has is left out.
  Choices parse(std::string_view text) const;
  Variant variant(const Choices& choices) const;

 private:
  Variant usual_;
  std::vector<Knob> knobs_;
};

/// What can be told of a variant without making its machine code.
struct Forecast {
  Forecast(const Variant& variant, const Layouts& layouts, const Binding& binding);

  std::string fingerprint;  ///< Equal for variants that would run alike.
  double cost;              ///< Of one unit of work. Only its ratio to another variant's means anything.
};

}  // namespace kw
