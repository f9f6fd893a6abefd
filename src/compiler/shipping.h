// A kernel as files for a program that has no compiler.
#pragma once

#include "runtime/binding.h"
#include "target/cpu_target.h"

namespace kw {

struct Shipment {
  std::string object;
  std::string header;        ///< In C. Its function is `name`.
  std::string_view runtime;  ///< The C++ source that every shipped kernel links with.
};

/// Calls with a size above its entry in `most_sizes`, if there are any, are refused.
Shipment ship(const ir::Kernel& kernel, const Layouts& layouts, const CpuTarget& target, const std::string& name,
              const Shape& most_sizes);

}  // namespace kw
