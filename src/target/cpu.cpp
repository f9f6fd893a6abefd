#include "target/cpu.h"

#include <algorithm>
#include <array>

#include "support/fail.h"

namespace kw {
namespace {

#if defined(__x86_64__)
constexpr InstructionSet kGeneric{"generic", Architecture::x86_64, "x86-64", "", {4, 4, 2, 0}, 32, 512};
#elif defined(__aarch64__)
constexpr InstructionSet kGeneric{"generic", Architecture::aarch64, "generic", "", {4, 4, 2, 0}, 32, 512};
#else
#error "Kernwright runs on x86-64 and AArch64"
#endif

/// `base` with more instructions.
constexpr InstructionSet extended(InstructionSet base, std::string_view name, std::string_view features,
                                  int dot_products) {
  base.name = name;
  base.llvm_features = features;
  base.vector.dot_products = dot_products;
  return base;
}

// The caches are those of Zen 3, Skylake-SP, Sapphire Rapids and Neoverse N1.
constexpr InstructionSet kAvx2{"avx2", Architecture::x86_64, "x86-64-v3", "", {8, 6, 2, 4}, 32, 512};
constexpr InstructionSet kAvx512{"avx512", Architecture::x86_64, "x86-64-v4", "", {16, 6, 4, 1}, 32, 1024};
constexpr InstructionSet kRapids{"", Architecture::x86_64, "x86-64-v4", "", kAvx512.vector, 48, 2048};
constexpr InstructionSet kNeon{"neon", Architecture::aarch64, "generic", "+neon", {4, 6, 4, 0}, 64, 1024};

/// Of those that a CPU runs, the last is the best.
constexpr std::array kInstructionSets{
    kGeneric,
    kAvx2,
    extended(kAvx2, "avx_vnni", "+avxvnni", kOffsetQuads),
    kAvx512,
    extended(kAvx512, "avx512_vnni", "+avx512vnni", kOffsetQuads),
    extended(kAvx512, "avx512_bf16", "+avx512vnni,+avx512bf16", kOffsetQuads | kBf16Pairs),
    extended(kRapids, "amx", "+avx512vnni,+avx512bf16,+amx-tile,+amx-int8,+amx-bf16", kOffsetQuads),
    extended(kRapids, "amx_fp16", "+avx512vnni,+avx512bf16,+amx-tile,+amx-int8,+amx-bf16,+amx-fp16", kOffsetQuads),
    kNeon,
    extended(kNeon, "neon_dot", "+neon,+dotprod", kInt8Quads),
    extended(kNeon, "neon_bf16", "+neon,+dotprod,+bf16", kInt8Quads | kBf16Pairs),
    extended(kNeon, "neon_mmla", "+neon,+dotprod,+bf16,+i8mm", kInt8Quads | kBf16Pairs | kTwoByTwo)};

bool runs(const HostCpu& cpu, const InstructionSet& isa) {
  return isa.name == kGeneric.name || (isa.architecture == cpu.architecture && (isa.features() & ~cpu.features) == 0);
}

const InstructionSet& best_for(const HostCpu& cpu) {
  // Published throughputs put vdpbf16ps at twice FMA on AMD, and at no more than FMA on Intel.
  return *std::find_if(kInstructionSets.rbegin(), kInstructionSets.rend(), [&](const InstructionSet& isa) {
    return runs(cpu, isa) && (isa.name != "avx512_bf16" || cpu.is_amd);
  });
}

}  // namespace

CpuFeatures InstructionSet::features() const {
  constexpr CpuFeatures kLevel3 = cpu_features("avx,avx2,fma,f16c,bmi,bmi2,lzcnt,movbe,popcnt");
  constexpr CpuFeatures kLevel4 = kLevel3 | cpu_features("avx512f,avx512bw,avx512cd,avx512dq,avx512vl");
  const CpuFeatures level = llvm_cpu == kAvx512.llvm_cpu ? kLevel4 : llvm_cpu == kAvx2.llvm_cpu ? kLevel3 : 0;
  return level | cpu_features(llvm_features);
}

std::vector<std::string_view> instruction_set_names() {
  std::vector<std::string_view> names(kInstructionSets.size());
  std::ranges::transform(kInstructionSets, names.begin(), &InstructionSet::name);
  return names;
}

const InstructionSet& instruction_set(std::string_view name) {
  for (const InstructionSet& isa : kInstructionSets)
    if (isa.name == name) return isa;
  fail("there is no instruction set `{}`; choose from {}", name, fmt::join(instruction_set_names(), ", "));
}

const InstructionSet& executed_instructions(const TargetInfo& target) {
  return instruction_set(target.emulated() ? target.emulated_on : target.name);
}

TargetInfo cpu_target(std::string_view isa) {
  using enum MemoryLevel::Kind;
  const InstructionSet& set = instruction_set(isa);
  TargetInfo target{.name = std::string(isa),
                    .architecture = set.architecture,
                    .memories = {{"l1", cache, set.l1_kib << 10},
                                 {"l2", cache, set.l2_kib << 10},
                                 {"l3", cache, 0},
                                 {"global", main, 0}},
                    .vector = set.vector,
                    .work_worth_sharing = 400'000,
                    .large_outputs = {int64_t{6} << 20}};
  if (set.has_amx()) target.matrix_units = {{bf16, 16, 16, 32}, {i8, 16, 16, 64}};
  if ((set.features() & cpu_features("amx-fp16")) != 0) target.matrix_units.push_back({f16, 16, 16, 32});
  return target;
}

TargetInfo target_on(const HostCpu& cpu, std::string_view isa) {
  TargetInfo target = cpu_target(isa.empty() ? best_for(cpu).name : isa);
  if (!runs(cpu, instruction_set(target.name))) target.emulated_on = best_for(cpu).name;
  target.cores = cpu.cores;
  target.memory("l1").bytes = cpu.l1_bytes;
  target.memory("l2").bytes = cpu.l2_bytes;
  target.memory("l3").bytes = cpu.l3_bytes;
  target.memory("global").bytes = cpu.memory_bytes;
  // Measured on Skylake, whose mesh the other two share: a core fills memory half as fast again through its caches.
  if (cpu.is_skylake_server) target.large_outputs = {2 * cpu.l2_bytes, true};
  return target;
}

const TargetInfo& host_target(std::string_view isa) {
  // Never destroyed, since an abandoned compilation may still be running at exit.
  static const auto& targets = *[] {
    auto* all = new std::vector<TargetInfo>;
    for (const InstructionSet& each : kInstructionSets) all->push_back(target_on(host_cpu(), each.name));
    all->push_back(target_on(host_cpu()));
    return all;
  }();
  return isa.empty() ? targets.back() : targets[&instruction_set(isa) - kInstructionSets.data()];
}

}  // namespace kw
