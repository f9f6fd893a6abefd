// CPUs: the instruction sets that have names, and the host.
#pragma once

#include <span>

#include "target/cpu_features.h"
#include "target/target_info.h"

namespace kw {

struct InstructionSet {
  std::string_view name;
  Architecture architecture;
  std::string_view llvm_cpu;
  std::string_view llvm_features;
  VectorUnit vector;
  int64_t l1_kib, l2_kib;  ///< Of a typical CPU that has it.

  CpuFeatures features() const;
  bool has_amx() const { return (features() & cpu_features("amx-tile")) != 0; }
};

std::vector<std::string_view> instruction_set_names();
const InstructionSet& instruction_set(std::string_view name);
/// What code for a CPU may execute: the target's own instructions, unless it is emulated.
const InstructionSet& executed_instructions(const TargetInfo& target);
/// With that instruction set's real instructions and typical caches, whatever the host.
TargetInfo cpu_target(std::string_view isa);

/// What is detected of a CPU, apart from what is chosen for it, so that a test can make one up.
struct HostCpu {
  Architecture architecture;
  CpuFeatures features = 0;  ///< Those that the system lets a process use.
  bool is_amd = false;
  bool is_skylake_server = false;  ///< Or Cascade Lake or Cooper Lake.
  // Typical sizes stand for those that are unknown.
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 1 << 20;
  int64_t l3_bytes = 32 << 20;
  int64_t memory_bytes = 0;
  int64_t cores = 0;
  std::string name = "CPU";  ///< Such as "AMD EPYC 7763 64-Core Processor".
};
/// The only place where the host is examined.
const HostCpu& host_cpu();

/// A target that runs on `cpu`, and has its caches. An empty name picks the best; one that it lacks is emulated.
TargetInfo target_on(const HostCpu& cpu, std::string_view isa = "");
/// The same for the host.
const TargetInfo& host_target(std::string_view isa = "");

}  // namespace kw
