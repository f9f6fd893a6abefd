// What the header of a shipped kernel calls. The build joins this file and those that it needs into one source.
#include <algorithm>
#include <cstdio>
#include <string>

#include "runtime/cpu/cpu_quota.h"
#include "runtime/cpu/threads.h"
#include "target/cpu_features.h"
#include "target/tile_permission.h"

#ifdef _OPENMP
#include <omp.h>
#endif
#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace kw {
namespace {

/// A shipped kernel needs no library, so this asks the CPU itself. The compiler's builtins know only some vendors.
CpuFeatures features_of_this_cpu() {
  CpuFeatures features = 0;
  const auto note = [&](std::string_view name, uint64_t word, int bit) {
    if ((word >> bit & 1) != 0) features |= cpu_features(name);
  };
#if defined(__x86_64__)
  struct Leaf {
    unsigned a = 0, b = 0, c = 0, d = 0;
    Leaf(unsigned leaf, unsigned part) { __get_cpuid_count(leaf, part, &a, &b, &c, &d); }
  };
  const Leaf basic(1, 0), extended(0x8000'0001, 0), structured(7, 0),
      later = structured.a > 0 ? Leaf(7, 1) : Leaf(~0U, 0);
  note("movbe", basic.c, 22);
  note("popcnt", basic.c, 23);
  note("lzcnt", extended.c, 5);
  note("bmi", structured.b, 3);
  note("bmi2", structured.b, 8);
  // Wider registers can be used only if the system saves them.
  constexpr unsigned kYmm = 0x6, kZmm = 0xe6, kTileState = 0x6'0000;
  unsigned saved = 0;
  if ((basic.c & bit_OSXSAVE) != 0) __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  if ((saved & kYmm) == kYmm) {
    note("fma", basic.c, 12);
    note("avx", basic.c, 28);
    note("f16c", basic.c, 29);
    note("avx2", structured.b, 5);
    note("avxvnni", later.a, 4);
  }
  if ((saved & kZmm) == kZmm) {
    note("avx512f", structured.b, 16);
    note("avx512dq", structured.b, 17);
    note("avx512cd", structured.b, 28);
    note("avx512bw", structured.b, 30);
    note("avx512vl", structured.b, 31);
    note("avx512vnni", structured.c, 11);
    note("avx512bf16", later.a, 5);
  }
  if ((saved & kTileState) == kTileState) {
    note("amx-bf16", structured.d, 22);
    note("amx-tile", structured.d, 24);
    note("amx-int8", structured.d, 25);
  }
#else
  note("neon", getauxval(AT_HWCAP), 1);
  note("dotprod", getauxval(AT_HWCAP), 20);
  note("i8mm", getauxval(AT_HWCAP2), 13);
  note("bf16", getauxval(AT_HWCAP2), 14);
#endif
  return features;
}

}  // namespace
}  // namespace kw

extern "C" int kernwright_check_cpu(const char* isa, uint64_t required, char* error, size_t error_bytes) {
  static const kw::CpuFeatures present = kw::features_of_this_cpu();
  if ((required & ~present) == 0) return 0;
  std::snprintf(error, error_bytes, "this kernel is compiled for %s, but this CPU lacks %s", isa,
                kw::names_of_features(required & ~present).c_str());
  return 1;
}

extern "C" int kernwright_launch(kw::abi::Entry entry, const int64_t* scratch, int uses_tiles, const int64_t* words,
                                 int threads, char* error, size_t error_bytes) {
  if (uses_tiles != 0 && !kw::may_use_tiles()) {
    std::snprintf(error, error_bytes, "this kernel needs AMX, which the system does not grant");
    return 1;
  }
#ifdef _OPENMP
  static const int quota = kw::cpu_quota();
  threads = std::clamp(threads > 0 ? threads : std::min(omp_get_max_threads(), quota), 1, kw::kMaxThreads);
#else
  threads = 1;
#endif
  const auto print = [](const char* label, const void* /*data*/, int64_t /*dtype*/, int64_t /*rank*/,
                        const int64_t* /*sizes*/) { std::puts(label); };
  const auto [site, values] = kw::run_entry({entry, {scratch[0], scratch[1]}}, words, threads, print, nullptr, nullptr);
  if (site == nullptr) return 0;
  std::string text = site->message;
  for (int64_t i = 0; i < site->value_count && text.find("{}") != std::string::npos; ++i)
    text.replace(text.find("{}"), 2, std::to_string(values.at(i)));
  std::snprintf(error, error_bytes, "%s:%d: %s", site->file != nullptr ? site->file : "kernel",
                static_cast<int>(site->line), text.c_str());
  return 1;
}
