#include <cmath>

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

}  // namespace
}  // namespace kw::test
