#include <cmath>

#include "numeric/number.h"
#include "support.h"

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

TEST_P(Float64, CastsRoundOnce) {
  Builder k("casts");
  const Value x = k.scalar("x", f64);
  const TensorRef y = k.inout("y", i64, {400});
  struct Way {
    DType to;
    Rounding rounding;
  };
  std::vector<Way> ways;
  for (const DType to : kAllDTypes)
    for (const Round mode : kAllRounds)
      for (const bool saturate : {false, true})
        if (!objection_to(mode, f64, to)) ways.push_back({to, {mode, saturate}});
  const auto bits_of = [](DType dtype) { return std::array{i8, i16, i32}[std::min<int64_t>(size_of(dtype) / 2, 2)]; };
  for (int64_t i = 0; i < std::ssize(ways); ++i) {
    const auto [to, rounding] = ways[i];
    const Value result = x.to(to, rounding.mode, rounding.saturate ? Saturation::on : Saturation::off);
    y.store({i}, (is_float(to) ? result.bitcast(bits_of(to)) : result).to(i64));
  }
  const Program program = compile(k.finish(), options());
  const Tensor got = Tensor::zeros(i64, {400});
  // By way of the nearest float32, the first two would round as ties do.
  for (const double value : {1 + 0x1p-11 + 0x1p-40, -1 - 0x3p-8 + 0x1p-40, 2.5, -0.5, 1e-60, 300.7, 0x1p31 - 0.5,
                             -0x1.8p63, 1e300, -HUGE_VAL}) {
    program(value, got);
    for (int64_t i = 0; i < std::ssize(ways); ++i) {
      const auto [to, rounding] = ways[i];
      const Number wanted = cast(Number::of_real(value), f64, to, rounding);
      EXPECT_EQ(static_cast<const int64_t*>(got.data())[i],
                is_float(to) ? from_bits(to_bits(wanted, to), bits_of(to)).integer() : wanted.integer())
          << value << " to " << name_of(to) << " " << name_of(rounding.mode) << " " << rounding.saturate;
    }
  }
  EXPECT_EQ(cast(Number::of_real(1 + 0x1p-11 + 0x1p-40), f64, f16).real(), 1 + 0x1p-10);
}

TEST(Float64Tiles, AreRefused) {
  Builder k("refused");
  const Value scalar = k.full(f64, {}, 0.1);
  const std::string error = error_of([&] { k.zeros(f32, {4}) * scalar; });
  EXPECT_THAT(error, AllOf(at_line(__LINE__ - 1), HasSubstr("only a scalar can be float64")));
  EXPECT_THAT(error_of([&] { exp(scalar); }), HasSubstr("not float64"));
  EXPECT_THAT(error_of([&] { Tensor::zeros(f64, {1}); }), HasSubstr("cannot be float64"));
  k.input("x", f64, {1});
  EXPECT_THAT(error_of([&] { k.finish(); }), HasSubstr("`x` cannot be float64"));
}

}  // namespace
}  // namespace kw::test
