// What is detected of the CPU, apart from what is chosen for it, so that a test can make one up.
#pragma once

#include "target/cpu_features.h"
#include "target/cpu_target.h"

namespace kw {

struct HostCpu {
  Architecture architecture;
  CpuFeatures features = 0;  ///< Those that the system lets a process use.
  bool is_amd = false;
  bool is_skylake_server = false;  ///< Or Cascade Lake or Cooper Lake.
  // Typical sizes stand for those that are unknown.
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 1 << 20;
  int64_t l3_bytes = 32 << 20;
};

const HostCpu& host_cpu();
CpuFeatures required_features(const InstructionSet& isa);
/// As host_target, for any CPU.
CpuTarget target_for(const HostCpu& cpu, std::string_view isa = "");

}  // namespace kw
