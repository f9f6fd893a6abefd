#include "target/host_cpu.h"

#include <cpuinfo.h>

#if defined(__x86_64__)
#ifndef _Bool
#define _Bool bool  // which this header uses, and Clang defines only for GNU C++
#endif
#include <sys/platform/x86.h>
#else
#include <sys/auxv.h>
#endif

#include <fstream>

#include "target/tile_permission.h"

namespace kw {
namespace {

/// From the C library. The cpuinfo of Debian 12 does not know AMX, AVX-VNNI or i8mm. It also keeps features in a struct
/// that changes between versions, and a program that links PyTorch gets PyTorch's in its place.
CpuFeatures detect_features() {
  CpuFeatures features = 0;
  const auto note = [&](std::string_view name, bool is_present) {
    if (is_present) features |= cpu_features(name);
  };
#if defined(__x86_64__)
  note("avx", CPU_FEATURE_ACTIVE(AVX));
  note("avx2", CPU_FEATURE_ACTIVE(AVX2));
  note("fma", CPU_FEATURE_ACTIVE(FMA));
  note("f16c", CPU_FEATURE_ACTIVE(F16C));
  note("bmi", CPU_FEATURE_ACTIVE(BMI1));
  note("bmi2", CPU_FEATURE_ACTIVE(BMI2));
  note("lzcnt", CPU_FEATURE_ACTIVE(LZCNT));
  note("movbe", CPU_FEATURE_ACTIVE(MOVBE));
  note("popcnt", CPU_FEATURE_ACTIVE(POPCNT));
  note("avx512f", CPU_FEATURE_ACTIVE(AVX512F));
  note("avx512bw", CPU_FEATURE_ACTIVE(AVX512BW));
  note("avx512cd", CPU_FEATURE_ACTIVE(AVX512CD));
  note("avx512dq", CPU_FEATURE_ACTIVE(AVX512DQ));
  note("avx512vl", CPU_FEATURE_ACTIVE(AVX512VL));
  note("avx512vnni", CPU_FEATURE_ACTIVE(AVX512_VNNI));
  note("avx512bf16", CPU_FEATURE_ACTIVE(AVX512_BF16));
  note("avxvnni", CPU_FEATURE_ACTIVE(AVX_VNNI));
  const bool has_tiles = CPU_FEATURE_ACTIVE(AMX_TILE) && may_use_tiles();
  note("amx-tile", has_tiles);
  note("amx-int8", has_tiles && CPU_FEATURE_ACTIVE(AMX_INT8));
  note("amx-bf16", has_tiles && CPU_FEATURE_ACTIVE(AMX_BF16));
#else
  note("neon", true);
  note("dotprod", (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0);
  note("bf16", (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0);
  note("i8mm", (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0);
#endif
  return features;
}

HostCpu detect_cpu() {
#if defined(__x86_64__)
  HostCpu cpu{Architecture::x86_64, detect_features()};
#else
  HostCpu cpu{Architecture::aarch64, detect_features()};
#endif
  if (!cpuinfo_initialize()) return cpu;  // as without /proc
  const cpuinfo_processor& first = *cpuinfo_get_processor(0);
  cpu.is_amd = first.core->vendor == cpuinfo_vendor_amd;
  cpu.is_skylake_server = first.core->uarch == cpuinfo_uarch_sky_lake && (cpu.features & cpu_features("avx512f")) != 0;
  const auto take_size = [](const cpuinfo_cache* cache, int64_t& bytes) {
    if (cache != nullptr && cache->size > 0) bytes = cache->size;
  };
  take_size(first.cache.l1d, cpu.l1_bytes);
  take_size(first.cache.l2, cpu.l2_bytes);
  // Every die's: the threads of a launch are spread over them.
  if (first.cache.l3 != nullptr) cpu.l3_bytes = int64_t{first.cache.l3->size} * cpuinfo_get_l3_caches_count();
  return cpu;
}

}  // namespace

const HostCpu& host_cpu() {
  static const HostCpu cpu = detect_cpu();
  return cpu;
}

// Performance databases name a device by this, so it is the system's name, and not cpuinfo's shortened one.
const std::string& this_cpu() {
  static const std::string name = [] {
    std::ifstream file("/proc/cpuinfo");
    // Arm's kernels give a number in place of a name.
    for (std::string line; std::getline(file, line);)
      if (const size_t colon = line.find(": ");
          colon != std::string::npos && (line.starts_with("model name") || line.starts_with("CPU part")))
        return (line[0] == 'C' ? "Arm CPU " : "") + line.substr(colon + 2);
    return std::string("CPU");
  }();
  return name;
}

}  // namespace kw
