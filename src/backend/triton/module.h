// A Python module of Triton kernels, which needs only Triton and PyTorch.
#pragma once

#include "backend/triton/source/kernel_source.h"

namespace kw::triton {

class Module {
 public:
  explicit Module(const TargetInfo& target) : target_(target) {}

  /// `lowered` has been through the back end's passes. Gives the name of a function of the module that takes the
  /// kernel's parameters by position, launches it, and raises if a check fails.
  std::string add(const ir::Kernel& lowered);
  /// `launch_source` defines launch(**inputs). It may call the functions of source/support.py.in.
  std::string text(std::string_view summary, std::string_view launch_source) const;

 private:
  const TargetInfo& target_;
  Shared shared_;
  std::string functions_, entries_;
};

}  // namespace kw::triton
