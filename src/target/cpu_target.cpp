#include "target/cpu_target.h"

#include <algorithm>
#include <array>

#include "support/fail.h"
#include "target/host_cpu.h"

namespace kw {
namespace {

#if defined(__x86_64__)
constexpr InstructionSet kGeneric{"generic", Architecture::x86_64, "x86-64", "", 4, 4, 2, 0};
#elif defined(__aarch64__)
constexpr InstructionSet kGeneric{"generic", Architecture::aarch64, "generic", "", 4, 4, 2, 0};
#else
#error "Kernwright runs on x86-64 and AArch64"
#endif

/// `base` with more instructions.
constexpr InstructionSet extended(InstructionSet base, std::string_view name, std::string_view features, int extras) {
  base.name = name;
  base.llvm_features = features;
  base.extras = extras;
  return base;
}

constexpr InstructionSet kAvx2{"avx2", Architecture::x86_64, "x86-64-v3", "", 8, 6, 2, 4};
constexpr InstructionSet kAvx512{"avx512", Architecture::x86_64, "x86-64-v4", "", 16, 6, 4, 1};
constexpr InstructionSet kNeon{"neon", Architecture::aarch64, "generic", "+neon", 4, 6, 4, 0};
constexpr InstructionSet kAvxVnni = extended(kAvx2, "avx_vnni", "+avxvnni", kOffsetQuads);
constexpr InstructionSet kAvx512Vnni = extended(kAvx512, "avx512_vnni", "+avx512vnni", kOffsetQuads);
constexpr InstructionSet kAvx512Bf16 =
    extended(kAvx512, "avx512_bf16", "+avx512vnni,+avx512bf16", kOffsetQuads | kBf16Pairs);
constexpr InstructionSet kAmx =
    extended(kAvx512, "amx", "+avx512vnni,+avx512bf16,+amx-tile,+amx-int8,+amx-bf16", kOffsetQuads | kTiles);
constexpr InstructionSet kNeonDot = extended(kNeon, "neon_dot", "+neon,+dotprod", kInt8Quads);
constexpr InstructionSet kNeonBf16 = extended(kNeon, "neon_bf16", "+neon,+dotprod,+bf16", kInt8Quads | kBf16Pairs);
constexpr InstructionSet kNeonMmla =
    extended(kNeon, "neon_mmla", "+neon,+dotprod,+bf16,+i8mm", kInt8Quads | kBf16Pairs | kTwoByTwo);
/// Of those that a CPU runs, the last is the best.
constexpr std::array kInstructionSets{kGeneric, kAvx2, kAvxVnni, kAvx512,   kAvx512Vnni, kAvx512Bf16,
                                      kAmx,     kNeon, kNeonDot, kNeonBf16, kNeonMmla};

bool runs(const HostCpu& cpu, const InstructionSet& isa) {
  return isa.name == kGeneric.name ||
         (isa.architecture == cpu.architecture && (required_features(isa) & ~cpu.features) == 0);
}

/// Published throughputs put vdpbf16ps at twice FMA on AMD, and at no more than FMA on Intel.
bool is_worthwhile(const HostCpu& cpu, const InstructionSet& isa) { return isa.name != kAvx512Bf16.name || cpu.is_amd; }

InstructionSet best_for(const HostCpu& cpu) {
  return *std::find_if(kInstructionSets.rbegin(), kInstructionSets.rend(),
                       [&](const InstructionSet& isa) { return runs(cpu, isa) && is_worthwhile(cpu, isa); });
}

InstructionSet instruction_set(std::string_view name) {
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

CpuFeatures required_features(const InstructionSet& isa) {
  constexpr CpuFeatures kLevel3 = cpu_features("avx,avx2,fma,f16c,bmi,bmi2,lzcnt,movbe,popcnt");
  constexpr CpuFeatures kLevel4 = kLevel3 | cpu_features("avx512f,avx512bw,avx512cd,avx512dq,avx512vl");
  const CpuFeatures level = isa.llvm_cpu == kAvx512.llvm_cpu ? kLevel4 : isa.llvm_cpu == kAvx2.llvm_cpu ? kLevel3 : 0;
  return level | cpu_features(isa.llvm_features);
}

CpuTarget target_for(const HostCpu& cpu, std::string_view isa) {
  const InstructionSet chosen = isa.empty() ? best_for(cpu) : instruction_set(isa);
  CpuTarget target{chosen, runs(cpu, chosen) ? chosen : best_for(cpu), cpu.l1_bytes, cpu.l2_bytes};
  // Measured on Skylake, whose mesh the other two share: a core fills memory half as fast again through its caches.
  if (cpu.is_skylake_server) {
    target.prefetches_outputs = true;
    target.large_output_bytes = 2 * cpu.l2_bytes;
  }
  return target;
}

const InstructionSet& host_instruction_set() {
  static const InstructionSet best = best_for(host_cpu());
  return best;
}

int64_t bytes_beyond_caches() { return std::clamp(3 * host_cpu().l3_bytes, int64_t{64} << 20, int64_t{512} << 20); }

CpuTarget host_target(std::string_view isa) { return target_for(host_cpu(), isa); }

CpuTarget cross_target(std::string_view isa) {
  CpuTarget target = host_target(isa);
  target.machine = target.isa;
  return target;
}

}  // namespace kw
