// An operator as a Python module of Triton kernels.
#pragma once

#include "backend/backend.h"
#include "ops/module/general_call.h"

namespace kw::ops {

/// One launch of a module.
struct ModuleStep {
  /// Sizes that are always equal have become one, and those that are fixed have become constants.
  ir::Kernel kernel;
  Layouts layouts;
  /// For each of the kernel's parameters.
  std::vector<PlannedArgument> arguments;
};

class OperatorModule {
 public:
  /// For inputs of these types. It takes other sizes too, as far as the same kernels serve them.
  OperatorModule(const Operator& op, const NamedTensors& inputs, const Settings& settings, const TargetInfo& target);

  const Operator& op() const { return dispatcher_.op; }
  const TargetInfo& target() const { return dispatcher_.target; }
  /// Whether an input is the storage of an NZ tensor.
  bool reads_as_nz(const std::string& input) const;
  const std::vector<ModuleStep>& steps() const { return steps_; }
  std::string text() const;

 private:
  Dispatcher dispatcher_;
  GeneralCall call_;
  std::vector<ModuleStep> steps_;
};

}  // namespace kw::ops
