// What the compiler made of a kernel, and where its time goes.
#pragma once

#include "compiler/profile.h"
#include "ir/ir.h"

namespace kw {

struct Explanation {
  Explanation(const Program& program, std::span<const Argument> arguments);
  std::string text() const;

  /// One loop nest: an operation whose result goes to memory, with all that is computed on the way.
  struct Nest {
    ir::Location location;
    std::string result;
    std::vector<std::string> fused;
    std::string matmul;
  };

  std::string name;
  std::string isa;
  int threads;
  Profile profile;
  std::vector<Nest> nests;
  std::vector<ir::Location> parallel_loops;
  std::vector<std::string> remarks, gathers;
};

}  // namespace kw
