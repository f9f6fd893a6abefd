#include "target/cpu_target.h"

#include <unistd.h>

#include <array>

#include "numeric/fail.h"

namespace kw {
namespace {

#if defined(__x86_64__)
constexpr InstructionSet kGeneric{"generic", Architecture::x86_64, "x86-64", "", 4, 4, 2, 0, false};
#elif defined(__aarch64__)
constexpr InstructionSet kGeneric{"generic", Architecture::aarch64, "generic", "", 4, 4, 2, 0, false};
#else
#error "Kernwright runs on x86-64 and AArch64"
#endif

// The AVX-512 microkernel is tall because its vector operand streams from L2: each row reuses the same loads.
constexpr InstructionSet kAvx2{"avx2", Architecture::x86_64, "x86-64-v3", "", 8, 6, 2, 4, false};
constexpr InstructionSet kAvx512{"avx512", Architecture::x86_64, "x86-64-v4", "", 16, 12, 2, 1, false};
constexpr InstructionSet kAvx512Bf16{"avx512_bf16", Architecture::x86_64, "x86-64-v4", "+avx512bf16", 16, 12, 2, 1,
                                     true};
constexpr InstructionSet kNeon{"neon", Architecture::aarch64, "generic", "+neon", 4, 6, 4, 0, false};
constexpr std::array kInstructionSets{kGeneric, kAvx2, kAvx512, kAvx512Bf16, kNeon};

#if defined(__x86_64__)
bool host_runs(const InstructionSet& isa) {
  if (isa.name == kAvx2.name) return __builtin_cpu_supports("x86-64-v3");
  if (isa.name == kAvx512.name) return __builtin_cpu_supports("x86-64-v4");
  if (isa.name == kAvx512Bf16.name) return host_runs(kAvx512) && __builtin_cpu_supports("avx512bf16");
  return isa.name == kGeneric.name;
}

InstructionSet best_for_host() {
  // Published throughputs put vdpbf16ps at twice FMA on AMD, and at no more than FMA on Intel.
  if (host_runs(kAvx512Bf16) && __builtin_cpu_is("amd")) return kAvx512Bf16;
  if (host_runs(kAvx512)) return kAvx512;
  return host_runs(kAvx2) ? kAvx2 : kGeneric;
}
#else
bool host_runs(const InstructionSet& isa) { return isa.architecture == Architecture::aarch64; }
InstructionSet best_for_host() { return kNeon; }
#endif

/// The C library does not know the caches of most Arm CPUs.
int64_t cache_bytes(int name, int64_t typical) {
  const int64_t bytes = sysconf(name);
  return bytes > 0 ? bytes : typical;
}

InstructionSet instruction_set(std::string_view name) {
  if (name.empty()) return best_for_host();
  for (const InstructionSet& isa : kInstructionSets)
    if (isa.name == name) return isa;
  fail("there is no instruction set `{}`; choose from {}", name, fmt::join(instruction_set_names(), ", "));
}

}  // namespace

std::vector<std::string_view> instruction_set_names() {
  std::vector<std::string_view> names;
  names.reserve(kInstructionSets.size());
  for (const InstructionSet& isa : kInstructionSets) names.push_back(isa.name);
  return names;
}

CpuTarget cross_target(std::string_view isa) {
  static const int64_t l1 = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, 32 << 10);
  static const int64_t l2 = cache_bytes(_SC_LEVEL2_CACHE_SIZE, 1 << 20);
  return {instruction_set(isa), instruction_set(isa), l1, l2};
}

CpuTarget host_target(std::string_view isa) {
  CpuTarget target = cross_target(isa);
  if (!host_runs(target.isa)) target.machine = best_for_host();
  return target;
}

}  // namespace kw
