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

extern "C" int kernwright_check_cpu(const char* isa, uint64_t required, char* error, size_t error_bytes) {
  static const kw::CpuFeatures present = kw::detect_cpu_features();
  if ((required & ~present) == 0) return 0;
  std::snprintf(error, error_bytes, "this kernel is compiled for %s, but this CPU lacks %s", isa,
                kw::names_of_features(required & ~present).c_str());
  return 1;
}

extern "C" int kernwright_launch(kw::abi::Entry entry, const int64_t* scratch, int uses_tiles, const int64_t* values,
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
  const auto [site, shown] = kw::run_entry({entry, {scratch[0], scratch[1]}}, values, threads, print, nullptr, nullptr);
  if (site == nullptr) return 0;
  std::string text = site->message;
  for (int64_t i = 0; i < site->value_count && text.find("{}") != std::string::npos; ++i)
    text.replace(text.find("{}"), 2, std::to_string(shown.at(i)));
  std::snprintf(error, error_bytes, "%s:%d: %s", site->file != nullptr ? site->file : "kernel",
                static_cast<int>(site->line), text.c_str());
  return 1;
}
