#include "target/ascend.h"

#include <algorithm>
#include <array>

#include "support/text.h"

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

/// In 10^12 operations a second, and 2^40 bytes a second.
struct Product {
  std::string_view name;
  double flops_16, flops_32, int8_ops, bandwidth;
  int64_t memory_gib;
  std::array<std::string_view, 2> chips{};
};

// From msmodeling's device profiles, commit 84fec853. It names products; the chips are inferred from their rates.
constexpr auto kProducts = std::to_array<Product>({
    {"ATLAS_800_A2_376T_64G", 353.9, 99.5, 752, 1.6, 64, {"Ascend910B2"}},
    {"ATLAS_800_A2_313T_64G", 294.9, 83, 626, 1.6, 64, {"Ascend910B3"}},
    {"ATLAS_800_A2_280T_64G", 245.8, 75, 560, 1.6, 64},
    {"ATLAS_800_A2_280T_32G_PCIE", 245.8, 75, 560, 0.8, 32, {"Ascend910B4"}},
    {"ATLAS_800_A3_752T_128G_DIE", 353.9, 99.5, 752, 1.6, 64, {"Ascend910_9381", "Ascend910_9382"}},
    {"ATLAS_800_A3_560T_128G_DIE", 245.8, 75, 560, 1.6, 64, {"Ascend910_9362"}},
    {"ATLAS_350_425T_112G", 378, 189, 756, 1.4, 112, {"Ascend950PR_957b"}},
    {"ATLAS_350_425T_84G", 378, 189, 756, 1.4, 84, {"Ascend950PR_957c"}},
});

PeakRates peaks_of(const Product& product) {
  return {product.flops_16 * 1e12, product.flops_32 * 1e12, product.int8_ops * 1e12, product.bandwidth * 0x1p40};
}

TargetInfo target_of(const Chip& chip) {
  using enum MemoryLevel::Kind;
  const bool is_a2 = chip.architecture == kA2;
  constexpr MatrixUnit kCube{f16, 16, 16, 16};
  const auto* product = std::ranges::find_if(
      kProducts, [&](const Product& each) { return std::ranges::count(each.chips, std::string_view(chip.name)) > 0; });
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
          .peaks = product == kProducts.end() ? PeakRates{cube_peak} : peaks_of(*product)};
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

std::vector<TargetInfo> ascend_products() {
  std::vector<TargetInfo> targets(kProducts.size());
  std::ranges::transform(kProducts, targets.begin(), [](const Product& product) {
    return TargetInfo{.name = std::string(product.name),
                      .architecture = product.name.starts_with("ATLAS_350") ? k950 : kA2,
                      .memories = {{"global", MemoryLevel::Kind::main, product.memory_gib << 30}},
                      .peaks = peaks_of(product)};
  });
  return targets;
}

}  // namespace kw
