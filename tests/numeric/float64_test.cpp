#include <array>
#include <cmath>

#include "support.h"
#include "support/random.h"

namespace kw::test {
namespace {

KW_ON_EVERY_ENGINE(Float64);

TEST_P(Float64, ScalarsComputeAsDoublesDo) {
  constexpr double kBeta = 0.999'999'99;
  Builder k("decay");
  const Value beta = k.scalar("beta", f64);
  const TensorRef y = k.output("y", i64, {10});
  Value decay = k.full(f64, {}, 1);
  for (const Value i : k.range(1000)) k.when(i % 2 == 0, [&] { decay *= beta; });
  int64_t place = 0;
  for (const Value& result :
       {decay, 0.1 / decay - decay, sqrt(decay), -decay % 0.3, minimum(decay, beta), abs(-maximum(decay, beta)),
        floor(decay * 1e9) / 1e9, ceil(-decay), rint(decay + 0.5), where(decay < beta, decay * beta + 0.1, 0)})
    y.store({place++}, (result * 0x1p52).to(i64));

  double wanted = 1;
  for (int i = 0; i < 500; ++i) wanted *= kBeta;
  const volatile double product = wanted * kBeta;  // never part of a multiply-add
  const Tensor got = Tensor::zeros(i64, {10});
  compile(Kernel::parse(k.finish().text()), options())(kBeta, got);
  place = 0;
  for (const double result : {wanted, 0.1 / wanted - wanted, std::sqrt(wanted), 0.3 + std::fmod(-wanted, 0.3), wanted,
                              kBeta, std::floor(wanted * 1e9) / 1e9, 0.0, 1.0, product + 0.1})
    EXPECT_EQ(got.get(place++), std::trunc(result * 0x1p52)) << place;
}

double worst_ulps_in_float64(const Options& options, Value (*function)(const Operand&),
                             long double (*exact)(long double)) {
  // Every binade of both signs, and more of those in which the results change most.
  Random random(5);
  std::vector<double> values{0, -0.0, HUGE_VAL, -HUGE_VAL, NAN, 709.78, 709.79, -745.13, -745.14};
  for (int i = 0; i < 20'000; ++i) {
    values.push_back(std::ldexp(random.real(-2, 2), i % 2098 - 1075));
    for (const double limit : {1, 6, 750, 1100, 2'000'000}) values.push_back(random.real(-limit, limit));
  }
  const int64_t count = std::ssize(values);
  Builder k("map");
  const TensorRef in = k.input("x", f64, {count}), out = k.output("y", f64, {count});
  for (const Value i : k.parallel(0, count, 1000)) out.store({i}, function(in.load({i}, {1000})));
  const Tensor y = Tensor::zeros(f64, {count});
  compile(k.finish(), options)(Tensor::from(f64, {count}, values), y);
  long double worst = 0;
  for (int64_t i = 0; i < count; ++i) {
    const long double wanted = exact(values[i]);
    const auto rounded = static_cast<double>(wanted);
    if (std::isfinite(rounded) && std::isfinite(y.get(i)))
      worst = std::max(worst, std::abs(y.get(i) - wanted) / std::ldexp(1.0L, std::max(std::ilogb(wanted), -1022) - 52));
    else if (std::isnan(rounded) ? !std::isnan(y.get(i)) : rounded != y.get(i))
      return HUGE_VAL;
  }
  return static_cast<double>(worst);
}

// The bounds that docs/language.md states. The interpreter and the stand-in GPU use the C library's functions.
TEST_P(Float64, TranscendentalFunctionsKeepTheirBounds) {
  EXPECT_LE(worst_ulps_in_float64(options(), exp, std::exp), 1.5);
  EXPECT_LE(worst_ulps_in_float64(options(), log, std::log), 1.5);
  EXPECT_LE(worst_ulps_in_float64(options(), tanh, std::tanh), 2.5);
  EXPECT_LE(worst_ulps_in_float64(options(), exp2, std::exp2), 1.5);
  EXPECT_LE(worst_ulps_in_float64(options(), expm1, std::expm1), 2.5);
  EXPECT_LE(worst_ulps_in_float64(options(), log2, std::log2), 2);
  EXPECT_LE(worst_ulps_in_float64(options(), log1p, std::log1p), 1.5);
  EXPECT_LE(worst_ulps_in_float64(options(), sin, std::sin), 2);
  EXPECT_LE(worst_ulps_in_float64(options(), cos, std::cos), 2);
  EXPECT_LE(worst_ulps_in_float64(options(), erf, std::erf), 1.5);
  EXPECT_LE(worst_ulps_in_float64(options(), sigmoid, [](long double x) { return 1 / (1 + std::exp(-x)); }), 3);
  EXPECT_LE(worst_ulps_in_float64(options(), rsqrt, [](long double x) { return 1 / std::sqrt(x); }), 1.5);
  EXPECT_LE(worst_ulps_in_float64(options(), sqrt, std::sqrt), 0.5);
}

TEST_P(Float64, Uint64ConstantsAndParametersReachPastInt64) {
  Builder k("large");
  const Value seed = k.scalar("seed", u64);
  const TensorRef y = k.output("y", u64, {6});
  const Value half = k.full(u64, {}, uint64_t{1} << 63);
  int64_t place = 0;
  for (const Value& result : {seed / half, minimum(half, seed >> 60), maximum(half, 5), seed % (UINT64_MAX - 9),
                              (half > 1).to(u64), half.to(i32, Round::none, Saturation::on).to(u64)})
    y.store({place++}, result);
  std::array<uint64_t, 6> got{};
  compile(Kernel::parse(k.finish().text()), options())(UINT64_MAX, Tensor::view(got.data(), u64, {6}));
  EXPECT_THAT(got, ElementsAre(1, 15, uint64_t{1} << 63, 9, 1, INT32_MAX));
}

TEST(Uint64, MeetsNoSignedType) {
  Builder k("refused");
  const Value x = k.zeros(u64, {4, 4}), y = k.zeros(i8, {4, 4});
  const std::string error = error_of([&] { x + y; });
  EXPECT_THAT(error, AllOf(at_line(__LINE__ - 1), HasSubstr("no integer type holds both uint64 and int8")));
  const std::string in_product = error_of([&] { matmul(x, y); });
  EXPECT_THAT(in_product, AllOf(at_line(__LINE__ - 1), HasSubstr("no integer type holds both")));
  EXPECT_THAT(error_of([&] { x + -1; }), HasSubstr("-1 does not fit uint64"));
  EXPECT_THAT(error_of([&] { y.to(i64) + UINT64_MAX; }), HasSubstr("18446744073709551615 does not fit int64"));
}

}  // namespace
}  // namespace kw::test
