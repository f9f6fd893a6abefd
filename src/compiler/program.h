// What the command line and the tests may know of a Program beyond its public interface.
#pragma once

#include "autotune/search_space.h"
#include "kernwright/program.h"
#include "runtime/cpu/launch.h"

namespace kw {

/// Arguments that keep their tensors alive.
using HeldArguments = std::vector<std::variant<Tensor, std::vector<Tensor>, int64_t, double>>;
std::vector<Argument> borrow(const HeldArguments& arguments);

struct ProgramReport {
  std::string isa;  ///< "interp" for the interpreter.
  bool emulated = false;
  int threads = 1;
  int compiled = 0;           ///< Pieces of machine code, one for each combination of layouts, that were generated ...
  int loaded = 0;             ///< ... or found on disk.
  int64_t scratch_bytes = 0;  ///< The most that one thread needs.
  const Device* device = nullptr;  ///< Where it runs on tensors in the host's memory.
};

struct ProgramAccess {
  /// Compiles nothing until it is launched.
  static Program create(const Kernel& kernel, const Options& options, Alternatives alternatives = {});
  static Program compile_for(const Kernel& kernel, const Options& options, const Layouts& layouts,
                             Alternatives alternatives = {});
  /// What a launch with these arguments would run.
  static Variant variant(const Program& program, std::span<const Argument> arguments);
  static void launch(const Program& program, std::span<const Argument> arguments, const Stream& stream);
  static ProgramReport report(const Program& program);
};

}  // namespace kw
