// The CPU back end's front door. Nothing here needs LLVM's headers.
#pragma once

#include <memory>
#include <string>

#include "passes/schedule.h"
#include "runtime/cpu/launch.h"

namespace kw::cpu {

enum class Format : uint8_t { llvm, assembly, object };

/// With a `symbol`, the object exports that with _entry and _scratch after it, in place of the ABI's names.
std::string generate(const ir::Kernel& kernel, const passes::Schedule& schedule, const CpuTarget& target, Format format,
                     const std::string& symbol = "");

/// An object whose entry runs `words[0]` rounds of independent multiply-adds in registers, one for each accumulator
/// of the instruction set's microkernel, or for each of four tiles. It needs no frame, and overwrites up to 8 KiB from
/// `words`.
std::string generate_peak_probe(const CpuTarget& target, MultiplyAdd instruction, bool on_amx);

/// Links an object from `generate` into this process. The code lives as long as the pointer. With KERNWRIGHT_PERF=1
/// in the environment, `perf` shows it under `name`.
std::shared_ptr<const Executable> load_object(const std::string& object, const std::string& name = "kernel");

std::string llvm_version();

}  // namespace kw::cpu
