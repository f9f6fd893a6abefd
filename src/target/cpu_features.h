// The features that generated code may need. Shipped headers hold sets of them, so a new one goes last.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace kw {

/// As LLVM spells them.
inline constexpr std::array<std::string_view, 24> kCpuFeatureNames{
    "avx",        "avx2",     "fma",      "f16c",     "bmi",      "bmi2",     "lzcnt",   "movbe",
    "popcnt",     "avx512f",  "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avxvnni", "avx512vnni",
    "avx512bf16", "amx-tile", "amx-int8", "amx-bf16", "neon",     "dotprod",  "bf16",    "i8mm"};

/// A bit for each of those.
using CpuFeatures = uint64_t;

/// For names with commas between them, each perhaps after a plus.
constexpr CpuFeatures cpu_features(std::string_view names) {
  CpuFeatures features = 0;
  while (!names.empty()) {
    if (names.front() == '+') names.remove_prefix(1);
    const std::string_view name = names.substr(0, names.find(','));
    size_t place = 0;
    while (kCpuFeatureNames.at(place) != name) ++place;
    features |= CpuFeatures{1} << place;
    names.remove_prefix(name.size() < names.size() ? name.size() + 1 : name.size());
  }
  return features;
}

inline std::string names_of_features(CpuFeatures features) {
  std::string names;
  for (size_t place = 0; place < kCpuFeatureNames.size(); ++place)
    if ((features >> place & 1) != 0) names.append(names.empty() ? "" : ", ").append(kCpuFeatureNames.at(place));
  return names;
}

}  // namespace kw
