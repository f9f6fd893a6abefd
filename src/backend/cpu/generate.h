// What backend.cpp makes the CPU back end from. Nothing here needs LLVM's headers.
#pragma once

#include <memory>
#include <string>

#include "backend/device.h"
#include "runtime/cpu/threads.h"
#include "target/matmul_blocking.h"

namespace kw::cpu {

enum class Format : uint8_t { llvm, assembly, object };

/// With a `symbol`, the object exports that with _entry and _scratch after it, in place of the ABI's names.
std::string generate(const ir::Kernel& lowered, const CompileOptions& options, Format format,
                     const std::string& symbol = "");

/// An object whose entry runs `arguments[0]` rounds of independent multiply-adds in registers, one for each accumulator
/// of the instruction set's microkernel, or for each of four tiles. It needs no frame, and overwrites up to 8 KiB from
/// `arguments`.
std::string generate_peak_probe(const TargetInfo& target, MultiplyAdd instruction, bool on_amx);

/// Links an object from `generate` into this process. The code lives as long as the pointer. Linux's `perf` is
/// told `perf_name`, unless that is empty.
std::shared_ptr<const Executable> load_object(const std::string& object, const std::string& perf_name = "");

std::string llvm_version();

/// For a program that has no compiler: an object, its C header, and the C++ source that every such object links with.
Artifact compile_ahead_of_time(const ir::Kernel& lowered, const CompileOptions& options);

/// A rough model of a CPU, by which autotuning skips what is hopeless.
CostEstimate estimate_cost(const ir::Kernel& lowered, const CompileOptions& options, const Binding& binding);

// The two roofs of the host's roofline. They leave out the time for which other processes had the cores.
double measure_peak_flops(DType dtype, int threads);
/// Of reading.
double measure_bandwidth(const Device& host, int threads);

}  // namespace kw::cpu
