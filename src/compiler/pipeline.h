#pragma once

#include <functional>

#include "backend/cpu/generate.h"
#include "backend/cuda/generate.h"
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
ir::Kernel lower(ir::Kernel kernel, const Layouts& layouts, const GpuTarget& target, PassLog* log = nullptr);
/// The schedule refers to `lowered`, which must outlive it.
passes::Schedule make_schedule(const ir::Kernel& lowered, const CpuTarget& target);
/// The whole way from a kernel as written to code.
std::string generate_code(const ir::Kernel& kernel, const Layouts& layouts, const CpuTarget& target,
                          cpu::Format format);
/// The same, and into this process.
std::shared_ptr<const Executable> load_code(const ir::Kernel& kernel, const Layouts& layouts, const CpuTarget& target);
cuda::Module generate_code(const ir::Kernel& kernel, const Layouts& layouts, const GpuTarget& target);
/// A kernel as text, at one of these stages: "ir", "passes", "lowered", "llvm", "asm", "cuda" or "ptx". `isa` is an
/// instruction set or a GPU's architecture.
std::string show_code(const ir::Kernel& kernel, const Layouts& layouts, std::string_view isa, std::string_view stage);

}  // namespace kw
