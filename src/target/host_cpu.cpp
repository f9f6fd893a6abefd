#include <cpuinfo.h>
#include <unistd.h>

#include <fstream>

#include "target/cpu.h"
#include "target/tile_permission.h"

namespace kw {
namespace {

/// Performance databases name a device by this, so it is the system's name, and not cpuinfo's shortened one.
std::string model_name() {
  std::ifstream file("/proc/cpuinfo");
  // Arm's kernels give a number in place of a name.
  for (std::string line; std::getline(file, line);)
    if (const size_t colon = line.find(": ");
        colon != std::string::npos && (line.starts_with("model name") || line.starts_with("CPU part")))
      return (line[0] == 'C' ? "Arm CPU " : "") + line.substr(colon + 2);
  return "CPU";
}

HostCpu detect_cpu() {
  HostCpu cpu{.architecture = instruction_set("generic").architecture,
              .features = detect_cpu_features(),
              .memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
              .cores = sysconf(_SC_NPROCESSORS_ONLN),
              .name = model_name()};
  constexpr CpuFeatures kAmx = cpu_features("amx-tile,amx-int8,amx-bf16,amx-fp16");
  if ((cpu.features & kAmx) != 0 && !may_use_tiles()) cpu.features &= ~kAmx;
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

}  // namespace kw
