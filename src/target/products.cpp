#include "target/products.h"

#include <algorithm>

#include "support/text.h"

namespace kw {
namespace {

/// In 10^12 operations a second.
struct Rates {
  double flops_16, flops_32, int8_ops, fp8 = 0, fp4 = 0;
};

Product product(std::string_view name, Architecture architecture, Rates rates, double bandwidth, double memory_gib,
                Links links, std::vector<std::string_view> other_names) {
  return {name,
          architecture,
          {rates.flops_16 * 1e12, rates.flops_32 * 1e12, rates.int8_ops * 1e12, bandwidth},
          rates.fp8 * 1e12,
          rates.fp4 * 1e12,
          static_cast<int64_t>(memory_gib * 0x1p30),
          links,
          std::move(other_names)};
}

}  // namespace

const std::vector<Product>& products() {
  constexpr auto kA2 = Architecture::ascend_a2, k950 = Architecture::ascend_950, kGpu = Architecture::nvidia;
  constexpr double kTib = 0x1p40, kGb = 1e9;
  constexpr Rates k376{353.9, 99.5, 752}, k280{245.8, 75, 560}, kAtlas350{378, 189, 756, 756, 1512},
      kHopper{989, 0, 1978, 1978};
  static const std::vector<Product> all{
      // From msmodeling's device profiles, commit 84fec853. It names products; the chips are inferred from their rates.
      product("ATLAS_800_A2_376T_64G", kA2, k376, 1.6 * kTib, 64, {}, {"Ascend910B2"}),
      product("ATLAS_800_A2_313T_64G", kA2, {294.9, 83, 626}, 1.6 * kTib, 64, {}, {"Ascend910B3"}),
      product("ATLAS_800_A2_280T_64G", kA2, k280, 1.6 * kTib, 64, {}, {}),
      product("ATLAS_800_A2_280T_64G_PCIE", kA2, k280, 1.6 * kTib, 64, {8, 64}, {}),
      product("ATLAS_800_A2_280T_32G_PCIE", kA2, k280, 0.8 * kTib, 32, {}, {"Ascend910B4"}),
      product("ATLAS_800_A3_752T_128G_DIE", kA2, k376, 1.6 * kTib, 64, {}, {"Ascend910_9381", "Ascend910_9382"}),
      product("ATLAS_800_A3_560T_128G_DIE", kA2, k280, 1.6 * kTib, 64, {}, {"Ascend910_9362"}),
      product("ATLAS_800_A3_560T_128G_DIE_ROCE", kA2, k280, 1.6 * kTib, 64, {16, 196, 24.5}, {}),
      product("ATLAS_350_425T_112G", k950, kAtlas350, 1.4 * kTib, 112, {}, {"Ascend950PR_957b"}),
      product("ATLAS_350_425T_84G", k950, kAtlas350, 1.4 * kTib, 84, {}, {"Ascend950PR_957c"}),
      // From the systems of AIConfigurator 0.12.0, which gives no float32 rates, and for the A40 from its data sheet.
      product("a30", kGpu, {165, 0, 330}, 933 * kGb, 24, {8, 32, 25}, {}),
      product("a40", kGpu, {149.7, 0, 299.3}, 696 * kGb, 45, {8, 32}, {}),
      product("a100_pcie", kGpu, {312, 0, 624}, 1935 * kGb, 80, {8, 32, 25}, {}),
      product("a100_sxm", kGpu, {312, 0, 624}, 2039 * kGb, 80, {8, 300, 25}, {"A100"}),
      product("l4", kGpu, {121, 0, 242, 242}, 300 * kGb, 24, {8, 32, 25}, {}),
      product("l40s", kGpu, {362, 0, 733, 733}, 864 * kGb, 45, {8, 32, 50}, {}),
      product("h100_pcie", kGpu, {756.5, 0, 1513, 1513}, 2000 * kGb, 80, {8, 64, 50}, {}),
      product("h100_sxm", kGpu, kHopper, 3350 * kGb, 80, {8, 450, 50}, {"H100"}),
      product("h200_sxm", kGpu, kHopper, 4800 * kGb, 141, {8, 450, 50}, {"H200"}),
      product("b200_sxm", kGpu, {2250, 0, 4500, 4500, 9000}, 7700 * kGb, 180, {8, 900, 100}, {"B200"}),
      product("b300_sxm", kGpu, {2250, 0, 153.5, 4500, 14000}, 7750 * kGb, 268.6, {8, 900, 100}, {"B300"}),
      product("gb200", kGpu, {2500, 0, 5000, 5000, 10000}, 8000 * kGb, 185, {72, 900, 100}, {}),
      product("gb300", kGpu, {2500, 0, 165, 5000, 15000}, 8000 * kGb, 277.5, {72, 900, 100}, {}),
      product("rtx_pro_6000_server", kGpu, {467.8, 0, 935.6, 935.6, 1871.2}, 1792 * kGb, 95.6, {8, 64, 50}, {})};
  return all;
}

const Product* find_product(std::string_view name) {
  const auto is_meant = [plain = folded(name)](std::string_view each) {
    return plain == folded(each) || plain == "nvidia" + folded(each) || "ascend" + plain == folded(each);
  };
  for (const Product& each : products())
    if (is_meant(each.name) || std::ranges::any_of(each.other_names, is_meant)) return &each;
  return nullptr;
}

}  // namespace kw
