// Prints what the host does for a kernel, as Python.
#pragma once

#include "backend/triton/source/kernel_source.h"

namespace kw::triton {

struct HostSource {
  /// The stages' functions, and then one that takes the kernel's parameters by position and launches those.
  std::string text;
  std::string function;
  /// An item of KERNELS for each stage.
  std::string entries;
};

HostSource host_source(ir::Kernel kernel, const TargetInfo& target, Shared& shared);
/// `launch(**inputs)` for a module of one kernel, which calls `function`.
std::string launch_source(const ir::Kernel& kernel, const std::string& function);

/// The statements that check a tensor, and name those of its sizes that `sizes` lacks. Its variable is `variable`.
std::vector<std::string> take_sizes(const ir::Kernel& kernel, const ir::TensorInfo& tensor, const std::string& variable,
                                    Names& names, ir::ValueMap<std::string>& sizes);

}  // namespace kw::triton
