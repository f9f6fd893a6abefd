// Prints a program as a function of Triton's.
#pragma once

#include "backend/triton/program.h"
#include "backend/triton/python.h"

namespace kw::triton {

/// What the functions of one module share.
struct Shared {
  Names names;
  /// The small functions that kernels call, by their text without a name, and in the order of their first use.
  std::map<std::string, std::string> helper_names;
  std::string helpers;
  /// The messages of checks, each with its place. They are numbered from 1.
  std::vector<std::string> errors;

  size_t number_of(const ir::Op& check);
};

struct KernelSource {
  std::string text;
  /// The name of each of the program's parameters, or nothing for one that is not passed.
  std::vector<std::string> parameters;
};

KernelSource kernel_source(const Program& program, const std::string& name, const TargetInfo& target, Shared& shared);

}  // namespace kw::triton
