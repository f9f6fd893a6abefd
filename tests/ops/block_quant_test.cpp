#include "ops/library/quant/block_quant.h"

#include <cmath>

#include "numeric/number.h"
#include "ops/framework/check.h"
#include "ops/framework/operator.h"
#include "runtime/copy.h"
#include "support.h"

namespace kw::test {
namespace {

struct Quantised {
  Tensor y;
  Tensor scale;
};

Quantised quantise(const Tensor& x, DType to, const ops::BlockQuantAttributes& attributes, const Options& options) {
  Quantised out{Tensor::zeros(to, x.shape()), Tensor::zeros(f32, ops::shape_of_scales(x.shape(), attributes.block))};
  ops::block_quant(x, out.y, out.scale, attributes, options);
  return out;
}

std::vector<uint64_t> bits_of(const Tensor& tensor) {
  std::vector<uint64_t> bits;
  for (const double value : values(tensor))
    bits.push_back(to_bits(number_from_real(value, tensor.dtype()), tensor.dtype()));
  return bits;
}

void expect_bits(const Tensor& got, const ops::Expected& wanted, const std::string& what) {
  for (int64_t i = 0; i < got.count(); ++i)
    if (Number::of_real(got.get(i)) != Number::of_real(wanted.values[i]) &&
        !(std::isnan(got.get(i)) && std::isnan(wanted.values[i])))
      FAIL() << fmt::format("{}: element {} is {}, not {}", what, i, got.get(i), wanted.values[i]);
}

KW_ON_EVERY_ENGINE(BlockQuant);

TEST_P(BlockQuant, WorkedExamples) {
  const Tensor x = Tensor::from(f16, {1, 4}, {1, -2, 0.5, 3.5});
  const auto check = [&](DType to, float min_scale, uint64_t scale, const std::vector<uint64_t>& codes) {
    const Quantised out = quantise(x, to, {.min_scale = min_scale}, options());
    EXPECT_THAT(bits_of(out.scale), ElementsAre(scale));
    EXPECT_EQ(bits_of(out.y), codes);
  };
  check(f8e4m3, 0, 0x3C000000, {0x70, 0xF8, 0x68, 0x7E});
  check(f8e4m3, 256, 0x3B800000, {0x78, 0xFE, 0x70, 0x7E});
  check(f8e5m2, 0, 0x38800000, {0x74, 0xF8, 0x70, 0x7B});
  check(i8, 0, 0x3CE1C387, {36, 256 - 73, 18, 127});
  check(i8, 256, 0x3B800000, {127, 128, 127, 127});
  EXPECT_EQ(quantise(x, i8, {.power_of_two = true}, options()).scale.get(0), 0x1p-5);
  EXPECT_EQ(quantise(x, f8e4m3, {.power_of_two = true}, options()).scale.get(0), 0x1p-7);
}

TEST_P(BlockQuant, ZeroInfiniteNanAndTinyBlocks) {
  const Tensor x = Tensor::from(f32, {4, 3}, {0, -0.0, 0, -1, HUGE_VAL, 1, 1, NAN, HUGE_VAL, -0x1p-120, 0x1p-130, 0});
  const Quantised out = quantise(x, f8e4m3, {.min_scale = 2}, options());
  EXPECT_THAT(values(out.scale), ElementsAre(0, HUGE_VAL, testing::IsNan(), 0));
  EXPECT_THAT(bits_of(out.y), ElementsAre(0, 0, 0, 0x80, 0, 0, 0, 0, 0, 0xFE, 0, 0));
  const Quantised a2 = quantise(Tensor::from(f16, {3, 2}, {0, 0, 1, HUGE_VAL, 1, NAN}), i8,
                                {.family = ops::Family::a2, .min_scale = 2}, options());
  EXPECT_THAT(values(a2.scale), ElementsAre(0, 0.5, testing::IsNan()));
  EXPECT_THAT(values(a2.y), ElementsAre(0, 0, 2, 127, 0, 0));
}

TEST_P(BlockQuant, AZeroBlockHasAFiniteScaleAndComesBackAsZeros) {
  const Tensor x = Tensor::zeros(bf16, {1, 256});
  for (int64_t i = 128; i < 256; ++i) x.set(i, 7);
  for (const bool power_of_two : {false, true}) {
    const Quantised out = quantise(x, f8e4m3, {.power_of_two = power_of_two}, options());
    EXPECT_TRUE(std::isfinite(out.scale.get(0)));
    const Tensor back = counting(bf16, {1, 256}, 1);
    ops::block_dequant(out.y, out.scale, back, {}, options());
    EXPECT_TRUE(same_bits(back, x));
  }
}

/// Rows of very different sizes, with a few values that are not ordinary.
Tensor awkward_input(DType dtype, const Shape& shape, Random& random) {
  Tensor x = Tensor::zeros(dtype, shape);
  const int centre = dtype == f16 || random.chance(0.6) ? 0 : random.pick(std::array{-128, -118, -100, 120});
  for (int64_t i = 0; i < x.count(); ++i)
    x.set(i, std::ldexp(random.real(-1, 1), centre + static_cast<int>(i / shape.back() % 7)));
  for (int64_t count = random.integer(0, 2); count > 0; --count)
    x.set(random.integer(0, x.count() - 1), random.pick(std::array{HUGE_VAL, double{NAN}, -0.0, 0.0}));
  return x;
}

TEST_P(BlockQuant, RandomConfigurationsMatchTheReferenceBitForBit) {
  Random random(std::accumulate(GetParam().begin(), GetParam().end(), 0));
  for (int trial = 0; trial < 24; ++trial) {
    ops::BlockQuantAttributes attributes{.min_scale = random.pick(std::array{0.0F, 0.0F, 3.0F, 1000.0F, 2e38F})};
    DType from = random.pick(std::array{f16, bf16});
    DType to = i8;
    if (random.chance(0.2)) {
      attributes.family = ops::Family::a2;
    } else {
      from = random.pick(std::array{f16, bf16, f32});
      to = random.pick(std::array{i8, hif8, f8e4m3, f8e5m2});
      attributes.block = {random.pick(std::array{1, 1, 1, 64, 128, 256, 512}),
                          random.pick(std::array{64, 128, 192, 256})};
      attributes.dst_type_max = to == hif8 ? random.pick(std::array{0.0F, 15.0F, 56.0F, 224.0F, 32768.0F}) : 0;
      attributes.power_of_two = random.chance(0.2);
    }
    Shape shape{random.integer(1, 2 * attributes.block.rows + 20),
                random.integer(1, attributes.block.rows > 128 ? 300 : 2200)};
    if (random.chance(0.4) && element_count(shape) < 100'000) shape.insert(shape.begin(), 3);
    Tensor x = awkward_input(from, shape, random);
    if (random.chance(0.2)) x = dense_copy(x.transposed()).transposed();
    const std::string what = fmt::format("trial {}", trial);
    const Quantised out = quantise(x, to, attributes, options());
    const auto expected = [&](const char* name, const NamedTensors& inputs, std::vector<std::string> settings) {
      settings.push_back(fmt::format("row_block_size={}", attributes.block.rows));
      settings.push_back(fmt::format("col_block_size={}", attributes.block.columns));
      const ops::Operator& op = *ops::find_operator(name);
      return op.expected(inputs, op.settings(settings));
    };
    const ops::NamedExpected wanted = expected(
        "block_quant", {{"x", x}},
        {fmt::format("dst_type={}", name_of(to)), attributes.family == ops::Family::a2 ? "family=a2" : "family=950",
         fmt::format("min_scale={}", attributes.min_scale), fmt::format("dst_type_max={}", attributes.dst_type_max),
         fmt::format("power_of_two={}", attributes.power_of_two)});
    expect_bits(out.scale, wanted.at("scale"), what);
    expect_bits(out.y, wanted.at("y"), what);
    const Tensor back = Tensor::zeros(from, shape);
    ops::block_dequant(out.y, out.scale, back, attributes.block, options());
    expect_bits(
        back,
        expected("block_dequant", {{"y", out.y}, {"scale", out.scale}}, {fmt::format("out_dtype={}", name_of(from))})
            .at("out"),
        what);
  }
}

TEST_P(BlockQuant, ItsMatmulMatchesTheProductOfTheDequantisedOperands) {
  const ops::Operator& op = *ops::find_operator("block_matmul");
  for (const char* dtype : {"dtype=int8", "dtype=float8_e4m3fn"}) {
    for (const auto& [m, n, k] :
         {std::array{1, 140, 300}, {3, 9, 128}, {20, 650, 130}, {131, 30, 257}, {2, 2, 0}, {0, 2, 5}}) {
      const ops::Settings settings = op.settings(
          {dtype, "out_dtype=float32", fmt::format("m={}", m), fmt::format("n={}", n), fmt::format("k={}", k)});
      const NamedTensors inputs = op.random_inputs(settings, 1);
      const Tensor out = counting(f32, {m, n}, 1000);
      ops::block_matmul(inputs.at("a"), inputs.at("a_scale"), inputs.at("w"), inputs.at("w_scale"), out, options());
      EXPECT_EQ(ops::compare(out, op.expected(inputs, settings).at("out")).mismatches, 0) << dtype << " " << m;
    }
  }
}

TEST(BlockQuantOperator, BadArgumentsNameTheirCause) {
  const Tensor x = Tensor::zeros(f16, {2, 200}), y = Tensor::zeros(i8, {2, 200}), scale = Tensor::zeros(f32, {2, 2});
  const auto error = [&](const ops::BlockQuantAttributes& attributes) {
    return error_of([&] { ops::block_quant(x, y, scale, attributes); });
  };
  EXPECT_THAT(error({.block = {1, 256}}), HasSubstr("`scale` must be float32[2, 1]"));
  EXPECT_THAT(error({.block = {2, 128}}), HasSubstr("`row_block_size` must be one of 1, 64"));
  EXPECT_THAT(error({.round_mode = Round::floor}), HasSubstr("`round_mode` must be rint for int8, not floor"));
  EXPECT_THAT(error({.min_scale = INFINITY}), HasSubstr("`min_scale`"));
  EXPECT_THAT(error({.dst_type_max = 15}), HasSubstr("`dst_type_max`"));
  EXPECT_THAT(error({.family = ops::Family::a2, .power_of_two = true}), HasSubstr("for the family a2"));
  EXPECT_THAT(error_of([&] { ops::block_quant(Tensor::zeros(f16, {0, 200}), y, scale); }),
              HasSubstr("each size above 0"));
  EXPECT_THAT(
      error_of([&] { ops::block_quant(x, y, Tensor::view(static_cast<float*>(y.mutable_data()) + 1, f32, {2, 2})); }),
      HasSubstr("overlaps"));
}

}  // namespace
}  // namespace kw::test
