#include "golden/cases.h"

#include <fmt/format.h>

#include <algorithm>

#include "numeric/dtype.h"

namespace kw::golden {
namespace {

constexpr auto kFlagSettings =
    std::to_array<std::string_view>({"trans_a=true", "trans_b=true", "a_layout=NZ", "b_layout=NZ", "out_layout=NZ",
                                     "relu=true", "scale=channel", "scale=tensor"});
enum Flag : uint8_t {
  kTransA = 1,
  kTransB = 2,
  kNzA = 4,
  kNzB = 8,
  kNzOut = 16,
  kRelu = 32,
  kChannelScale = 64,
  kTensorScale = 128
};

struct Row {
  const char* name;
  int m, k, n;
  DType input, output;
  int flags;
  std::optional<DType> bias{};
};

// Several names say less than their flags, or something else. Device tests go by the flags.
constexpr auto kRows = std::to_array<Row>({
    {"mm_A_Bt_ND_fp16_BIAS", 128, 257, 511, f16, f16, kTransB, f16},
    {"mm_A_Bt_NZ_fp16_BIAS", 1, 512, 256, f16, f32, kTransB | kNzB, f32},
    {"mm_A_B_NZ_fp32_BIAS", 16, 32, 512, f32, f32, kNzB, f32},
    {"mm_A_Bt_NZ_int8_BIAS", 1, 512, 256, i8, i32, kTransB | kNzB, i32},
    {"mm_A_B_ND_bf16_BIAS", 129, 257, 513, bf16, f32, kTransB, f32},
    {"mm_A_Bt_ND_int8_channel", 240, 512, 64, i8, f16, kTransB | kRelu | kChannelScale},
    {"mm_A_B_NZ_int8_tensor", 16, 32, 512, i8, f16, kTransB | kNzB | kRelu | kTensorScale},
    {"mm_A_Bt_ND_fp16", 128, 257, 511, f16, f16, kTransB},
    {"mm_A_Bt_NZ_fp16", 1, 512, 256, f16, f32, kTransB | kNzB},
    {"mm_A_B_NZ_fp32", 16, 32, 512, f32, f32, kNzB},
    {"mm_A_Bt_NZ_int8", 1, 512, 256, i8, i32, kTransB | kNzB},
    {"mm_A_B_ND_bf16", 129, 257, 513, bf16, f32, kTransB},
    {"mm_A_Bt_NZ_int8_tile4", 1, 512, 256, i8, i32, kTransB | kNzB},
    {"mm_A_ND_B_ND_C_NZ", 16, 192, 128, f16, f32, kNzOut, f32},
    {"mm_AT_B_ANZ_BND_bf16", 128, 256, 512, bf16, f32, kTransA | kNzA | kNzOut, f32},
    {"mm_AT_BT_AND_BND_bf16", 128, 256, 512, bf16, f32, kTransA | kTransB | kNzOut, f32},
    {"mm_AT_B_AND_BND_fp32_UNALIGN", 127, 255, 511, f32, f32, kTransA, f32},
    {"mm_AT_BT_AND_BND_fp32", 128, 256, 512, f32, f32, kTransA | kTransB | kNzOut, f32},
    {"test1_fp32", 128, 256, 513, f32, f32, kTransA | kNzA | kNzOut, f32},
});

NamedCase case_of(const Row& row) {
  std::vector<std::string> settings{fmt::format("m={}", row.m), fmt::format("k={}", row.k), fmt::format("n={}", row.n),
                                    fmt::format("dtype={}", name_of(row.input)),
                                    fmt::format("out_dtype={}", name_of(row.output))};
  for (size_t bit = 0; bit < kFlagSettings.size(); ++bit)
    if ((row.flags >> bit & 1) != 0) settings.emplace_back(kFlagSettings[bit]);
  if ((row.flags & kTensorScale) != 0) settings.emplace_back("scale_value=2");
  if (row.bias) settings.push_back(fmt::format("bias_dtype={}", name_of(*row.bias)));
  return {row.name, "matmul", settings};
}

}  // namespace

const std::vector<NamedCase>& named_cases() {
  static const std::vector<NamedCase> cases = [] {
    std::vector<NamedCase> all(kRows.size());
    std::ranges::transform(kRows, all.begin(), case_of);
    return all;
  }();
  return cases;
}

const NamedCase* find_case(std::string_view name) {
  constexpr std::string_view kSuite = "DynamicMatmulTest.";
  if (name.starts_with(kSuite)) name.remove_prefix(kSuite.size());
  const auto found = std::ranges::find(named_cases(), name, &NamedCase::name);
  return found == named_cases().end() ? nullptr : &*found;
}

}  // namespace kw::golden
