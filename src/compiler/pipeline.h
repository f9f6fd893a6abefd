#pragma once

#include <functional>

#include "backend/cpu/generate.h"
#include "runtime/binding.h"

namespace kw {

/// What the passes have to say.
struct PassLog {
  std::vector<std::string> remarks{};
  /// Called after each pass, if it is set.
  std::function<void(std::string_view pass, const ir::Kernel&)> observe{};
};

/// Runs the IR-to-IR passes for tensors with these layouts.
ir::Kernel lower(ir::Kernel kernel, const Layouts& layouts, const CpuTarget& target, PassLog* log = nullptr);
/// The schedule refers to `lowered`, which must outlive it.
passes::Schedule make_schedule(const ir::Kernel& lowered, const CpuTarget& target);
/// The whole way from a kernel as written to code.
std::string generate_code(const ir::Kernel& kernel, const Layouts& layouts, const CpuTarget& target,
                          cpu::Format format);
/// A kernel as text, at one of these stages: "ir", "passes", "lowered", "llvm" or "asm".
std::string show_code(const ir::Kernel& kernel, const Layouts& layouts, const CpuTarget& target,
                      std::string_view stage);

}  // namespace kw
