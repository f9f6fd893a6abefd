#include <bit>
#include <cmath>

#include "numeric/number.h"
#include "numeric/portable_math.h"
#include "support.h"
#include "support/random.h"

namespace kw::test {
namespace {

uint64_t bits(double value, DType dtype) { return to_bits(number_from_real(value, dtype), dtype); }

TEST(Formats, RoundToNearestEven) {
  EXPECT_EQ(bits(1, f16), 0x3C00U);
  EXPECT_EQ(bits(-0.0, f16), 0x8000U);
  EXPECT_EQ(bits(65519.9, f16), 0x7BFFU);
  EXPECT_EQ(bits(65520, f16), 0x7C00U);
  EXPECT_EQ(bits(0x1p-25, f16), 0U);
  EXPECT_EQ(bits(0x1.0001p-25, f16), 1U);
  EXPECT_EQ(bits(0x3p-25, f16), 2U);
  EXPECT_EQ(bits(0x1.01p0, bf16), 0x3F80U);
  EXPECT_EQ(bits(0x1.03p0, bf16), 0x3F82U);
  EXPECT_EQ(bits(0x1p-133, bf16), 1U);
  EXPECT_EQ(bits(1e300, bf16), 0x7F80U);
}

TEST(Formats, Float32AgreesWithTheHardware) {
  Random random(1);
  for (int i = 0; i < 200'000; ++i) {
    const double value = std::ldexp(random.real(-1, 1), i % 280 - 153);
    ASSERT_EQ(bits(value, f32), std::bit_cast<uint32_t>(static_cast<float>(value))) << value;
    ASSERT_EQ(number_from_real(value, f32).real(), static_cast<float>(value));
  }
}

Tensor map_all(const Tensor& x, DType dtype, const Options& options, const std::function<Value(const Value&)>& map) {
  Builder k("map");
  const Value n = k.size("n");
  const TensorRef in = k.input("x", x.dtype(), {n});
  const TensorRef out = k.output("y", dtype, {n});
  for (const Value i : k.parallel(0, n, 1000)) out.store({i}, map(in.load({i}, {1000})));
  Tensor y = Tensor::zeros(dtype, x.shape());
  compile(k.finish(), options)(x, y);
  return y;
}

/// Every pattern in the top 16 bits. In wider types the rest are near a tie, near zero, or random.
Tensor bit_patterns(DType dtype, int variations) {
  Tensor x = Tensor::zeros(dtype, {int64_t{65536} * variations});
  Random random(2);
  const int64_t size = size_of(dtype);
  for (int64_t i = 0; i < x.count(); ++i) {
    const auto low =
        static_cast<uint64_t>(random.chance(0.5) ? random.integer(0, INT64_MAX - 1)
                                                 : random.pick(std::array{0, 1, 0x1000, 0x7FFF, 0x8000, 0x8001}));
    const int64_t low_bits = std::max<int64_t>(0, 8 * size - 16);
    const uint64_t pattern = static_cast<uint64_t>(i) << low_bits | (low & ((uint64_t{1} << low_bits) - 1));
    std::memcpy(static_cast<std::byte*>(x.mutable_data()) + i * size, &pattern, size);
  }
  return x;
}

KW_ON_EVERY_ENGINE(Numerics);

TEST_P(Numerics, AnIntegerSaturatesByWayOfAFloat) {
  EXPECT_THAT(evaluate({vector_of(i16, {300, -300})},
                       [](Builder&, const std::vector<Value>& x) { return x[0].to(f32).to(i8); }),
              ElementsAre(127, -128));
}

TEST_P(Numerics, AnIntegerRoundsOnceToBfloat16) {
  // By way of float32 this would become a tie, and then round down.
  EXPECT_THAT(evaluate({vector_of(i32, {0x1010001, -0x1010001})}, [](auto&, auto& x) { return x[0].to(bf16); }),
              ElementsAre(0x1020000, -0x1020000));
}

TEST(PortableMath, ExpIsWithinAFewUnitsOfTheLastPlace) {
  Random random(3);
  for (int i = 0; i < 100'000; ++i) {
    const double x = random.real(-700, 700);
    ASSERT_NEAR(portable_exp(x) / std::exp(x), 1, 0x1p-50) << x;
  }
  EXPECT_EQ(portable_exp(0), 1);
  EXPECT_EQ(portable_exp(-HUGE_VAL), 0);
  EXPECT_EQ(portable_exp(710), HUGE_VAL);
}

double worst_ulps(const Options& options, Value (*function)(const Operand&), double (*exact)(double)) {
  const Tensor x = bit_patterns(f32, 16);
  const Tensor y = map_all(x, f32, options, [&](const Value& tile) { return function(tile); });
  double worst = 0;
  for (int64_t i = 0; i < x.count(); ++i) {
    const double wanted = exact(x.get(i));
    const double rounded = number_from_real(wanted, f32).real();
    if (!std::isfinite(rounded) || !std::isfinite(y.get(i))) {
      if (std::isnan(rounded) ? !std::isnan(y.get(i)) : rounded != y.get(i)) return HUGE_VAL;
      continue;
    }
    worst = std::max(worst, std::abs(y.get(i) - wanted) / std::ldexp(1, std::max(std::ilogb(wanted), -126) - 23));
  }
  return worst;
}

// The bounds that docs/language.md and docs/cuda.md state.
TEST_P(Numerics, TranscendentalFunctionsKeepTheirBounds) {
  EXPECT_LE(worst_ulps(options(), exp, std::exp), 1.5);
  EXPECT_LE(worst_ulps(options(), log, std::log), 1.5);
  EXPECT_LE(worst_ulps(options(), tanh, std::tanh), 2);
  EXPECT_LE(worst_ulps(options(), exp2, std::exp2), GetParam() == "cuda" ? 2.5 : 1.5);
  EXPECT_LE(worst_ulps(options(), expm1, std::expm1), 2.5);
  EXPECT_LE(worst_ulps(options(), log2, std::log2), 2);
  EXPECT_LE(worst_ulps(options(), log1p, std::log1p), 1.5);
  EXPECT_LE(worst_ulps(options(), sin, std::sin), 2);
  EXPECT_LE(worst_ulps(options(), cos, std::cos), 2);
  EXPECT_LE(worst_ulps(options(), erf, std::erf), 1.5);
  EXPECT_LE(worst_ulps(options(), sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }), 3);
  EXPECT_LE(worst_ulps(options(), sqrt, std::sqrt), 0.5);
  EXPECT_LE(worst_ulps(options(), rsqrt, [](double x) { return 1 / std::sqrt(x); }), 1.5);
}

}  // namespace
}  // namespace kw::test
