#include "ir/text.h"
#include "ops/library/attention/attention.h"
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
  const std::string text = ops::selected_attention_kernel(bf16, {128, 1, 512, 64, 64, 128}).text();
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

// Everything that only a lowered kernel has. The extent of %c and %r is computed after they are named.
constexpr const char* kLowered = R"(lowered kernel @all  at "k.py":1 {
  size %n
  input @x : float32[%n, 16] unit_axis 1 block 16  at 2
  inout @y : float32[%n, 16] unit_axis 0 overlaps @x twin @x  at 3
  view @flat : float32[32] of @y[%n, 16] unit_axis 0  at 4
  alloc @t : float32[4] unit_axis 0  at 5
  print "t" @t[4]  at 6
  %a = load @flat[0] [%n] unchecked : float32<8>[%n]  at 7
  %r = for %i in 0 to %n step 1 carry %c[%inner] = %a : float32<8>[%outer]  at 8 {
    %inner = min %n, 8 : int64  at 9
    %next = copy %c : float32<8>[%inner]  at 10
    yield %next
  }
  %outer = min %n, 8 : int64  at 11
  store %r to @flat[0]  at 12
}
)";

std::string lowered_error_with(const std::string& from, const std::string& to) {
  std::string text = kLowered;
  text.replace(text.find(from), from.size(), to);
  return error_of([&] { ir::parse_any_stage(text, "k.kw"); });
}

TEST(Text, LoweredKernelsParseBack) {
  const ir::Kernel kernel = ir::parse_any_stage(kLowered, "k.kw").at(0);
  EXPECT_EQ(ir::print(kernel), kLowered);
  EXPECT_EQ(kernel.tensors[2].memory, kernel.tensors[0].memory);  // a view of what overlaps @x
  EXPECT_NE(kernel.tensors[3].memory, kernel.tensors[0].memory);
}

TEST(Text, LoweredKernelsAreVerified) {
  EXPECT_THAT(lowered_error_with("%outer = min", "%other = min"), HasSubstr("the extent %outer is not defined"));
  EXPECT_THAT(lowered_error_with("<8>[%outer]", "<8>[%inner]"), HasSubstr("k.py:12: a value is used outside"));
  EXPECT_THAT(lowered_error_with("<8>[%n]", "<8>[%n, 1]"), HasSubstr("an int64 extent for each axis"));
  EXPECT_THAT(lowered_error_with("<8>[%n]", "<8>[true]"), HasSubstr("an int64 extent for each axis"));
  EXPECT_THAT(lowered_error_with("unchecked", "exact"), HasSubstr("k.kw:8: expected `unchecked`"));
  EXPECT_THAT(lowered_error_with("of @y[%n, 16]", "of @y[%n]"), HasSubstr("view needs 2 sizes"));
  EXPECT_THAT(lowered_error_with("unit_axis 1", "unit_axis 2"), HasSubstr("`x` has no axis 2"));
}

TEST(Text, AUsersTextCannotClaimWhatThePassesProve) {
  EXPECT_THAT(error_of([] { Kernel::parse(kLowered, "k.kw"); }), HasSubstr("k.kw:1: this kernel is lowered"));
  EXPECT_THAT(error_with("[%rows, 3]", "[%rows, 3] unit_axis 0"), HasSubstr("sums.kw:4: expected an operation"));
  EXPECT_THAT(error_with("<2x3>", "<2x3>[2, 3]"), HasSubstr("sums.kw:8: expected an operation"));
}

TEST(Text, DeepNestingIsRefused) {
  std::string text = "kernel @deep {";
  for (int i = 0; i < 100'000; ++i) text += " if true {";
  EXPECT_THAT(error_of([&] { Kernel::parse(text); }), HasSubstr("64 deep"));
}

TEST(Text, DamageGivesAnErrorOrAKernelThatCompiles) {
  const std::string text = ops::selected_attention_kernel(bf16, {2, 1, 4, 2, 4, 4}).text();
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
