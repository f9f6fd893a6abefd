#pragma once

#include <cstdint>
#include <string>

namespace kw::fuzz {

struct Outcome {
  std::string difference;  ///< Empty if the back ends agree.
  bool raised = false;     ///< Whether the interpreter reported an error.
  int64_t changed = 0;     ///< Elements that the kernel changed.
};

/// Runs the kernel of `seed` in the interpreter, and compiled for a random target with random layouts and threads.
/// `verbose` prints the kernel before and after the passes.
Outcome compare_back_ends(uint64_t seed, bool verbose = false);

}  // namespace kw::fuzz
