// The features of a CPU that generated code may need, and how to ask for them. Shipped kernels get a copy of this
// file, so it uses no library.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace kw {

struct CpuFeature {
  /// A register from x86's cpuid, by leaf and subleaf; or a word of Linux's on Arm.
  enum Word : uint8_t { ecx_1, ebx_7, ecx_7, edx_7, eax_7_1, ecx_80000001, hwcap, hwcap2, count };
  // Wider registers can be used only if the system saves them, which these bits of XCR0 tell.
  static constexpr unsigned kYmm = 0x6, kZmm = 0xe6, kTmm = 0x6'0000;

  std::string_view name;  ///< As LLVM spells it.
  Word word;
  int bit;
  unsigned saved_state = 0;
};

/// Shipped headers hold sets of them by position, so a new one goes last.
inline constexpr auto kCpuFeatures = std::to_array<CpuFeature>({
    {"avx", CpuFeature::ecx_1, 28, CpuFeature::kYmm},
    {"avx2", CpuFeature::ebx_7, 5, CpuFeature::kYmm},
    {"fma", CpuFeature::ecx_1, 12, CpuFeature::kYmm},
    {"f16c", CpuFeature::ecx_1, 29, CpuFeature::kYmm},
    {"bmi", CpuFeature::ebx_7, 3},
    {"bmi2", CpuFeature::ebx_7, 8},
    {"lzcnt", CpuFeature::ecx_80000001, 5},
    {"movbe", CpuFeature::ecx_1, 22},
    {"popcnt", CpuFeature::ecx_1, 23},
    {"avx512f", CpuFeature::ebx_7, 16, CpuFeature::kZmm},
    {"avx512bw", CpuFeature::ebx_7, 30, CpuFeature::kZmm},
    {"avx512cd", CpuFeature::ebx_7, 28, CpuFeature::kZmm},
    {"avx512dq", CpuFeature::ebx_7, 17, CpuFeature::kZmm},
    {"avx512vl", CpuFeature::ebx_7, 31, CpuFeature::kZmm},
    {"avxvnni", CpuFeature::eax_7_1, 4, CpuFeature::kYmm},
    {"avx512vnni", CpuFeature::ecx_7, 11, CpuFeature::kZmm},
    {"avx512bf16", CpuFeature::eax_7_1, 5, CpuFeature::kZmm},
    {"amx-tile", CpuFeature::edx_7, 24, CpuFeature::kTmm},
    {"amx-int8", CpuFeature::edx_7, 25, CpuFeature::kTmm},
    {"amx-bf16", CpuFeature::edx_7, 22, CpuFeature::kTmm},
    {"neon", CpuFeature::hwcap, 1},
    {"dotprod", CpuFeature::hwcap, 20},
    {"bf16", CpuFeature::hwcap2, 14},
    {"i8mm", CpuFeature::hwcap2, 13},
    {"amx-fp16", CpuFeature::eax_7_1, 21, CpuFeature::kTmm},
});

/// A bit for each of those.
using CpuFeatures = uint64_t;

/// For names with commas between them, each perhaps after a plus.
constexpr CpuFeatures cpu_features(std::string_view names) {
  CpuFeatures features = 0;
  while (!names.empty()) {
    if (names.front() == '+') names.remove_prefix(1);
    const std::string_view name = names.substr(0, names.find(','));
    size_t place = 0;
    while (kCpuFeatures.at(place).name != name) ++place;
    features |= CpuFeatures{1} << place;
    names.remove_prefix(name.size() < names.size() ? name.size() + 1 : name.size());
  }
  return features;
}

inline std::string names_of_features(CpuFeatures features) {
  std::string names;
  for (size_t place = 0; place < kCpuFeatures.size(); ++place)
    if ((features >> place & 1) != 0) names.append(names.empty() ? "" : ", ").append(kCpuFeatures.at(place).name);
  return names;
}

/// Asks the CPU itself. The compiler's builtins know only some vendors, and Debian 12's cpuinfo does not know AMX.
inline CpuFeatures detect_cpu_features() {
  std::array<uint64_t, CpuFeature::count> words{};
  unsigned saved = 0;
#if defined(__x86_64__)
  struct Leaf {
    unsigned a = 0, b = 0, c = 0, d = 0;
    Leaf(unsigned leaf, unsigned subleaf) { __get_cpuid_count(leaf, subleaf, &a, &b, &c, &d); }
  };
  const Leaf basic(1, 0), structured(7, 0);
  words = {
      basic.c, structured.b, structured.c, structured.d, structured.a > 0 ? Leaf(7, 1).a : 0, Leaf(0x8000'0001, 0).c};
  if ((basic.c & bit_OSXSAVE) != 0) __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
#else
  words[CpuFeature::hwcap] = getauxval(AT_HWCAP);
  words[CpuFeature::hwcap2] = getauxval(AT_HWCAP2);
#endif
  CpuFeatures features = 0;
  for (const auto& [name, word, bit, saved_state] : kCpuFeatures)
    if ((words.at(word) >> bit & 1) != 0 && (saved & saved_state) == saved_state) features |= cpu_features(name);
  return features;
}

}  // namespace kw
