#pragma once

#include "backend/cpu/generate.h"
#include "runtime/binding.h"

namespace kw {

/// Runs the IR-to-IR passes for tensors with these layouts.
ir::Kernel lower(ir::Kernel kernel, const Layouts& layouts, const CpuTarget& target,
                 std::vector<std::string>* remarks = nullptr);
/// The schedule refers to `lowered`, which must outlive it.
passes::Schedule make_schedule(const ir::Kernel& lowered, const CpuTarget& target);
/// The whole way from a kernel as written to code.
std::string generate_code(const ir::Kernel& kernel, const Layouts& layouts, const CpuTarget& target,
                          cpu::Format format);

}  // namespace kw
