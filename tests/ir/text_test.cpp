#include "ops/library/attention/selected_attention.h"
#include "support.h"

namespace kw::test {
namespace {

constexpr const char* kRowSums = R"(// Written by hand, with names and without locations.
kernel @row_sums {
  size %rows
  input @x : float32[%rows, 3]
  scalar %bias : float32
  output @y : float32[%rows, 1]
  parallel %row in 0 to %rows step 2 {
    %tile = load @x[%row, 0] [2, 3] clipped : float32<2x3>
    %sums = reduce add %tile axis 1 : float32<2x1>
    %biased = add %sums, %bias : float32<2x1>
    store %biased to @y[%row, 0]
  }
}
)";

std::string error_with(const std::string& from, const std::string& to) {
  std::string text = kRowSums;
  text.replace(text.find(from), from.size(), to);
  return error_of([&] { Kernel::parse(text, "sums.kw"); });
}

TEST(Text, RunsAsWritten) {
  const Tensor y = Tensor::zeros(f32, {3, 1});
  compile(Kernel::parse(kRowSums), kCompiled)(counting(f32, {3, 3}), 0.5, y);
  EXPECT_THAT(values(y), ElementsAre(3.5, 12.5, 21.5));
}

TEST(Text, ParsesBackUnchanged) {
  const std::string text = ops::selected_attention_kernel({bf16, 128, 1, 512, 64, 64, 128}).text();
  EXPECT_EQ(Kernel::parse(text).text(), text);
  EXPECT_THAT(text, HasSubstr("selected_attention_kernel.cpp"));
}

TEST(Text, KeepsAwkwardStringsAndConstants) {
  Builder k("awkward");
  k.require(k.scalar("x", f32) != 0x1.fffffep-127, "say \"no\" \\ // {}\nagain");
  const Program program = compile(Kernel::parse(k.finish().text()), kCompiled);
  EXPECT_THAT(error_of([&] { program(0x1.fffffep-127); }), testing::EndsWith("say \"no\" \\ // {}\nagain"));
  EXPECT_EQ(error_of([&] { program(0x1.fffff8p-127); }), "no error");
}

TEST(Text, ErrorsNameTheLine) {
  EXPECT_EQ(error_with("reduce add", "reduce"), "sums.kw:9: expected an operation, but found `%`");
  EXPECT_EQ(error_with("%sums, %bias", "%sums, %bais"), "sums.kw:10: %bais is not defined");
  EXPECT_EQ(error_with("%biased =", "%sums ="), "sums.kw:10: %sums is defined twice");
  EXPECT_EQ(error_with("to @y", "to @z"), "sums.kw:11: @z is not declared");
  EXPECT_EQ(error_with("axis 1 : float32<2x1>", "axis 1 : float32<2x3>"),
            "sums.kw:9: reduce gives float32<2x1>, not float32<2x3>");
  EXPECT_THAT(error_with("axis 1", "axis 2"), HasSubstr("sums.kw:9: reduce: float32<2x3> has no axis 2"));
  EXPECT_THAT(error_with("%sums, %bias", "%sums, 1"), HasSubstr("sums.kw:10: add: the types differ"));
  EXPECT_THAT(error_with("%sums, %bias", "%sums, float32(1e39)"), HasSubstr("sums.kw:10: 1e+39 does not fit float32"));
  EXPECT_THAT(error_with("clipped", "unchecked"), HasSubstr("sums.kw:8: expected `clipped` or `exact`"));
  EXPECT_THAT(error_with("add %sums, %bias", "pack %sums"), HasSubstr("internal to the compiler"));
  EXPECT_THAT(error_with("[2, 3] clipped", "[2] clipped"), HasSubstr("sums.kw:8: "));
  EXPECT_THAT(error_with("  }\n}", "  }\n  store %biased to @y[0, 0]\n}"),
              HasSubstr("sums.kw:13: a value is used outside"));
  EXPECT_THAT(error_with("to @y[%row, 0]", "to @y[%row, 0] yield %sums"),
              HasSubstr("sums.kw:7: parallel has 0 results"));
}

TEST(Text, DeepNestingIsRefused) {
  std::string text = "kernel @deep {";
  for (int i = 0; i < 100'000; ++i) text += " if true {";
  EXPECT_THAT(error_of([&] { Kernel::parse(text); }), HasSubstr("64 deep"));
}

TEST(Text, DamageGivesAnErrorOrAKernelThatCompiles) {
  const std::string text = ops::selected_attention_kernel({bf16, 2, 1, 4, 2, 4, 4}).text();
  Random random(3);
  int refused = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::string damaged = text;
    const auto position = random.integer(0, std::ssize(text) - 1);
    damaged.replace(position, random.integer(0, 4), random.pick(std::array{"", "1", "%7", ",", "}", "-"}));
    refused += error_of([&] { compile(Kernel::parse(damaged), kCompiled); }) == "no error" ? 0 : 1;
  }
  EXPECT_GT(refused, 200);
}

}  // namespace
}  // namespace kw::test
