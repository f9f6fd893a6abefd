#include "target/cpu_target.h"

#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "numeric/fail.h"
#include "target/tile_permission.h"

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

#if defined(__x86_64__)
bool host_runs(const InstructionSet& isa) {
  if (isa.architecture != Architecture::x86_64) return false;
  if (isa.name == kGeneric.name) return true;
  if (isa.lanes == kAvx2.lanes)
    return __builtin_cpu_supports("x86-64-v3") && (!isa.has(kOffsetQuads) || __builtin_cpu_supports("avxvnni"));
  return __builtin_cpu_supports("x86-64-v4") && (!isa.has(kOffsetQuads) || __builtin_cpu_supports("avx512vnni")) &&
         (!(isa.has(kBf16Pairs) || isa.has(kTiles)) || __builtin_cpu_supports("avx512bf16")) &&
         (!isa.has(kTiles) ||
          (__builtin_cpu_supports("amx-int8") && __builtin_cpu_supports("amx-bf16") && may_use_tiles()));
}

/// Published throughputs put vdpbf16ps at twice FMA on AMD, and at no more than FMA on Intel.
bool is_worthwhile(const InstructionSet& isa) { return !isa.has(kBf16Pairs) || __builtin_cpu_is("amd"); }

/// Measured on Skylake, whose mesh the other two share: a core fills memory half as fast again through its caches.
bool streams_slowly() {
  return __builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake") || __builtin_cpu_is("cooperlake");
}
#else
bool host_runs(const InstructionSet& isa) {
  return isa.architecture == Architecture::aarch64 &&
         (!isa.has(kInt8Quads) || (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) &&
         (!isa.has(kBf16Pairs) || (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0) &&
         (!isa.has(kTwoByTwo) || (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0);
}
bool is_worthwhile(const InstructionSet& /*isa*/) { return true; }
bool streams_slowly() { return false; }
#endif

InstructionSet best_for_host() {
  return *std::find_if(kInstructionSets.rbegin(), kInstructionSets.rend(),
                       [](const InstructionSet& isa) { return host_runs(isa) && is_worthwhile(isa); });
}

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

const InstructionSet& host_instruction_set() {
  static const InstructionSet best = best_for_host();
  return best;
}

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

int64_t bytes_beyond_caches() {
  return std::clamp<int64_t>(3 * cache_bytes(_SC_LEVEL3_CACHE_SIZE, 32 << 20), int64_t{64} << 20, int64_t{512} << 20);
}

CpuTarget cross_target(std::string_view isa) {
  static const int64_t l1 = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, 32 << 10);
  static const int64_t l2 = cache_bytes(_SC_LEVEL2_CACHE_SIZE, 1 << 20);
  CpuTarget target{instruction_set(isa), instruction_set(isa), l1, l2};
  if (streams_slowly()) {
    target.prefetches_outputs = true;
    target.large_output_bytes = 2 * l2;
  }
  return target;
}

CpuTarget host_target(std::string_view isa) {
  CpuTarget target = cross_target(isa);
  if (!host_runs(target.isa)) target.machine = best_for_host();
  return target;
}

}  // namespace kw
