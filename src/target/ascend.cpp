#include "target/ascend.h"

#include <algorithm>
#include <array>

#include "support/text.h"
#include "target/products.h"

namespace kw {
namespace {

constexpr auto kA2 = Architecture::ascend_a2;
constexpr auto k950 = Architecture::ascend_950;

struct Chip {
  const char* name;
  Architecture architecture;
  int64_t cube_cores, cube_mhz, l2_mib, memory_gib;
};

// From the platform files of CANN's runtime, commit 681ef761. An A3 chip is one of its package's two dies.
constexpr auto kChips = std::to_array<Chip>({
    {"Ascend910B1", kA2, 24, 1850, 192, 64},        {"Ascend910B2", kA2, 24, 1800, 192, 64},
    {"Ascend910B2C", kA2, 24, 1800, 192, 0},        {"Ascend910B3", kA2, 20, 1800, 192, 64},
    {"Ascend910B4", kA2, 20, 1500, 96, 32},         {"Ascend910B4-1", kA2, 20, 1500, 168, 32},
    {"Ascend910_9362", kA2, 20, 1500, 168, 64},     {"Ascend910_9363", kA2, 20, 1500, 168, 32},
    {"Ascend910_9372", kA2, 20, 1800, 192, 64},     {"Ascend910_9381", kA2, 24, 1800, 192, 64},
    {"Ascend910_9382", kA2, 24, 1800, 192, 64},     {"Ascend910_9391", kA2, 24, 1850, 192, 64},
    {"Ascend910_9392", kA2, 24, 1850, 192, 64},     {"Ascend950PR_9579", k950, 28, 1650, 128, 128},
    {"Ascend950PR_957b", k950, 28, 1650, 112, 112}, {"Ascend950PR_957c", k950, 28, 1650, 112, 84},
    {"Ascend950PR_9589", k950, 32, 1650, 128, 128}, {"Ascend950PR_9599", k950, 36, 1800, 128, 128},
    {"Ascend950DT_9572", k950, 28, 1650, 128, 96},  {"Ascend950DT_9581", k950, 32, 1650, 128, 144},
    {"Ascend950DT_9582", k950, 32, 1650, 128, 96},  {"Ascend950DT_9591", k950, 36, 1800, 128, 144},
});

TargetInfo target_of(const Chip& chip) {
  using enum MemoryLevel::Kind;
  const bool is_a2 = chip.architecture == kA2;
  constexpr MatrixUnit kCube{f16, 16, 16, 16};
  const Product* product = find_product(chip.name);
  const double cube_peak = static_cast<double>(chip.cube_cores * chip.cube_mhz) * 1e6 * 2 * kCube.m * kCube.n * kCube.k;
  return {.name = chip.name,
          .architecture = chip.architecture,
          .cores = 2 * chip.cube_cores,
          .matrix_cores = chip.cube_cores,
          .matrix_mhz = chip.cube_mhz,
          .memories = {{"ub", scratchpad, is_a2 ? 196352 : 253952, is_a2 ? 256 : 0},
                       {"l0a", scratchpad, 65536},
                       {"l0b", scratchpad, 65536},
                       {"l0c", scratchpad, is_a2 ? 131072 : 262144},
                       {"l1", scratchpad, 524288},
                       {"l2", cache, chip.l2_mib << 20},
                       {"global", main, chip.memory_gib << 30}},
          .vector = {.lanes = 64},
          .matrix_units = {kCube, {bf16, 16, 16, 16}, {i8, 16, 16, 32}},
          .peaks = product == nullptr ? PeakRates{cube_peak} : product->peaks};
}

}  // namespace

std::vector<TargetInfo> ascend_chips() {
  std::vector<TargetInfo> targets(kChips.size());
  std::ranges::transform(kChips, targets.begin(), target_of);
  return targets;
}

std::optional<TargetInfo> find_ascend_chip(std::string_view name) {
  for (const Chip& chip : kChips)
    if (upper_case(chip.name) == upper_case(name) || upper_case(chip.name) == "ASCEND" + upper_case(name))
      return target_of(chip);
  return std::nullopt;
}

}  // namespace kw
