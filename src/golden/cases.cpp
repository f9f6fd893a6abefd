#include "golden/cases.h"

#include <fmt/format.h>

#include "numeric/dtype.h"
#include "ops/framework/settings.h"
#include "support/ranges.h"

namespace kw::golden {
namespace {

struct Row {
  const char* name;
  int m, k, n;
  DType input, output;
  const char* flags;
  std::optional<DType> bias{};
};

// Several names say less than their flags, or something else. Device tests go by the flags.
constexpr auto kRows = std::to_array<Row>({
    {"mm_A_Bt_ND_fp16_BIAS", 128, 257, 511, f16, f16, "trans_b=true", f16},
    {"mm_A_Bt_NZ_fp16_BIAS", 1, 512, 256, f16, f32, "trans_b=true b_layout=NZ", f32},
    {"mm_A_B_NZ_fp32_BIAS", 16, 32, 512, f32, f32, "b_layout=NZ", f32},
    {"mm_A_Bt_NZ_int8_BIAS", 1, 512, 256, i8, i32, "trans_b=true b_layout=NZ", i32},
    {"mm_A_B_ND_bf16_BIAS", 129, 257, 513, bf16, f32, "trans_b=true", f32},
    {"mm_A_Bt_ND_int8_channel", 240, 512, 64, i8, f16, "trans_b=true relu=true scale=channel"},
    {"mm_A_B_NZ_int8_tensor", 16, 32, 512, i8, f16, "trans_b=true b_layout=NZ relu=true scale=tensor scale_value=2"},
    {"mm_A_Bt_ND_fp16", 128, 257, 511, f16, f16, "trans_b=true"},
    {"mm_A_Bt_NZ_fp16", 1, 512, 256, f16, f32, "trans_b=true b_layout=NZ"},
    {"mm_A_B_NZ_fp32", 16, 32, 512, f32, f32, "b_layout=NZ"},
    {"mm_A_Bt_NZ_int8", 1, 512, 256, i8, i32, "trans_b=true b_layout=NZ"},
    {"mm_A_B_ND_bf16", 129, 257, 513, bf16, f32, "trans_b=true"},
    {"mm_A_Bt_NZ_int8_tile4", 1, 512, 256, i8, i32, "trans_b=true b_layout=NZ"},
    {"mm_A_ND_B_ND_C_NZ", 16, 192, 128, f16, f32, "out_layout=NZ", f32},
    {"mm_AT_B_ANZ_BND_bf16", 128, 256, 512, bf16, f32, "trans_a=true a_layout=NZ out_layout=NZ", f32},
    {"mm_AT_BT_AND_BND_bf16", 128, 256, 512, bf16, f32, "trans_a=true trans_b=true out_layout=NZ", f32},
    {"mm_AT_B_AND_BND_fp32_UNALIGN", 127, 255, 511, f32, f32, "trans_a=true", f32},
    {"mm_AT_BT_AND_BND_fp32", 128, 256, 512, f32, f32, "trans_a=true trans_b=true out_layout=NZ", f32},
    {"test1_fp32", 128, 256, 513, f32, f32, "trans_a=true a_layout=NZ out_layout=NZ", f32},
});

NamedCase case_of(const Row& row) {
  std::vector<std::string> settings{fmt::format("m={}", row.m), fmt::format("k={}", row.k), fmt::format("n={}", row.n),
                                    fmt::format("dtype={}", name_of(row.input)),
                                    fmt::format("out_dtype={}", name_of(row.output))};
  for (const std::string_view flag : ops::split(row.flags, " ")) settings.emplace_back(flag);
  if (row.bias) settings.push_back(fmt::format("bias_dtype={}", name_of(*row.bias)));
  return {row.name, "matmul", settings};
}

}  // namespace

const std::vector<NamedCase>& named_cases() {
  static const std::vector<NamedCase> cases = mapped(kRows, case_of);
  return cases;
}

const NamedCase* find_case(std::string_view name) {
  constexpr std::string_view kSuite = "DynamicMatmulTest.";
  if (name.starts_with(kSuite)) name.remove_prefix(kSuite.size());
  return find_by(named_cases(), &NamedCase::name, name);
}

}  // namespace kw::golden
