// The sizes of an operator's inputs that can change by themselves, and the axes that change with each.
#pragma once

#include "ops/module/dry_run.h"

namespace kw::ops {

/// An operator with its attributes, on a target.
struct Dispatcher {
  const Operator& op;
  const Settings& settings;
  const TargetInfo& target;

  DryRun run(const InputTypes& inputs) const { return {op, inputs, settings, target}; }
};

class SizeVariables {
 public:
  /// `inputs` have one axis for the "..." of their signatures, and `own` is their run.
  SizeVariables(const Dispatcher& dispatcher, InputTypes inputs, const DryRun& own);

  /// The inputs for some values of the variables.
  InputTypes inputs_at(const Shape& values) const;

  /// As the signatures have them, or else as in "x_dim0".
  std::vector<std::string> names;
  /// The values that give the inputs themselves.
  Shape own_values;

 private:
  using Ratio = std::pair<int64_t, int64_t>;

  /// An axis that no signature names. It follows a variable in some ratio, rounded up, or else it stays as it is.
  struct Axis {
    std::string input;
    size_t index;
    std::optional<size_t> variable{};
    Ratio ratio{1, 1};
  };

  void add_named(const DryRun& own);
  void tie(size_t variable, const DryRun& own);
  bool can_change(size_t variable, const DryRun& own) const;
  int64_t size_of(const Axis& axis) const { return inputs_.at(axis.input).shape[axis.index]; }

  Dispatcher dispatcher_;
  InputTypes inputs_;
  std::map<std::string, const Declaration*> declared_;  ///< Of the inputs whose signatures give their shapes.
  std::map<std::string, int64_t> attributes_;           ///< The sizes in those that attributes settle.
  size_t named_count_ = 0;
  std::vector<Axis> axes_;
};

}  // namespace kw::ops
