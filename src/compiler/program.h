// What the command line and the tests may know of a Program beyond its public interface.
#pragma once

#include "autotune/search_space.h"
#include "kernwright/program.h"
#include "runtime/cpu/launch.h"
#include "runtime/held_arguments.h"

namespace kw {

struct ProgramReport {
  std::string isa;  ///< "interp" for the interpreter.
  bool emulated = false;
  int threads = 1;
  int compiled = 0;           ///< Pieces of machine code, one for each combination of layouts, that were generated ...
  int loaded = 0;             ///< ... or found on disk.
  int64_t scratch_bytes = 0;  ///< The most that one thread needs.
  const Device* device = nullptr;  ///< Where it runs on tensors in the host's memory.
};

/// A kernel under other values of its own constants, and what a call would pass to it.
struct Rival {
  std::string constants;  ///< "rows=8 width=256"
  Program program;
  std::span<const Argument> arguments{};
};
/// Every combination with its text, the usual one first.
std::vector<std::pair<std::string, Constants>> combinations(const Candidates& candidates);

struct ProgramAccess {
  /// Compiles nothing until it is launched.
  static Program create(const Kernel& kernel, const Options& options, Alternatives alternatives = {});
  static Program compile_for(const Kernel& kernel, const Options& options, const Layouts& layouts,
                             Alternatives alternatives = {});
  /// What a launch with these arguments would run.
  static Variant variant(const Program& program, std::span<const Argument> arguments);
  static void launch(const Program& program, std::span<const Argument> arguments, const Stream& stream);
  /// Chooses between `program` and its rivals, and then tunes the winner. The choice is kept with `program`.
  static Tuning tune(const Program& program, std::span<const Argument> arguments, std::span<const Rival> rivals);
  /// The constants of the rival that such a launch should go to, if any.
  static std::string chosen_rival(const Program& program, std::span<const Argument> arguments);
  /// For a program that passes its launches on by itself.
  static void set_rivals(const Program& program, std::vector<Rival> rivals);
  /// Which accesses are not raised, and why.
  static std::vector<std::string> gathers(const Program& program);
  static ProgramReport report(const Program& program);
};

}  // namespace kw
