#include <cmath>

#include "matmul.h"
#include "ops/framework/operator.h"
#include "rms_norm.h"
#include "softmax.h"
#include "support.h"

namespace kw::test {
namespace {

KW_ON_EVERY_ENGINE(Examples);

Tensor uniform(DType dtype, const Shape& shape, double limit) {
  Tensor tensor = Tensor::zeros(dtype, shape);
  Random random(tensor.count());
  ops::fill_uniform(tensor, random, -limit, limit);
  return tensor;
}

TEST_P(Examples, Softmax) {
  const Program program = compile(softmax(f32, 3000), options());
  for (const int64_t width : {1, 37, 3000}) {
    const Tensor x = uniform(f32, {11, width}, 20);
    const Tensor y = Tensor::zeros(f32, x.shape());
    program(x, y);
    for (int64_t first = 0; first < x.count(); first += width) {
      double total = 0;
      for (int64_t i = first; i < first + width; ++i) total += std::exp(x.get(i));
      for (int64_t i = first; i < first + width; ++i) ASSERT_NEAR(y.get(i) * total / std::exp(x.get(i)), 1, 1e-5);
    }
  }
  EXPECT_THAT(error_of([&] { program(Tensor::zeros(f32, {1, 3001}), Tensor::zeros(f32, {1, 3001})); }),
              HasSubstr("at most 3000"));
}

TEST_P(Examples, RmsNorm) {
  constexpr int64_t kWidth = 4099;
  const Tensor x = uniform(bf16, {13, kWidth}, 3);
  const Tensor gamma = uniform(bf16, {kWidth}, 2);
  const Tensor y = Tensor::zeros(bf16, x.shape());
  compile(rms_norm(bf16, kWidth, 0.25F), options())(x, gamma, y);
  for (int64_t first = 0; first < x.count(); first += kWidth) {
    double squares = 0;
    for (int64_t i = first; i < first + kWidth; ++i) squares += x.get(i) * x.get(i);
    for (int64_t i = first; i < first + kWidth; ++i) {
      const double wanted = x.get(i) / std::sqrt(squares / kWidth + 0.25) * gamma.get(i - first);
      ASSERT_NEAR(y.get(i), wanted, std::abs(wanted) * (0x1p-8 + 1e-5));
    }
  }
}

void check_matmul(const Program& program) {
  for (const auto& [m, n, depth] :
       {std::array<int64_t, 3>{1, 1, 1}, {259, 35, 261}, {7, 300, 513}, {3, 5, 0}, {0, 4, 4}}) {
    const Tensor a = uniform(bf16, {m, depth}, 1);
    const Tensor b = uniform(bf16, {depth, n}, 1);
    const Tensor c = counting(bf16, {m, n}, 1);
    program(a, b, c);
    const std::vector<double> left = values(a);
    const std::vector<double> right = values(b);
    for (int64_t i = 0; i < c.count(); ++i) {
      double wanted = 0;
      for (int64_t p = 0; p < depth; ++p) wanted += left[i / n * depth + p] * right[p * n + i % n];
      ASSERT_NEAR(c.get(i), wanted, std::abs(wanted) * 0x1p-8 + 1e-4) << m << " x " << n << " x " << depth;
    }
  }
}

TEST_P(Examples, Matmul) { check_matmul(compile(::matmul(bf16), options())); }

// Its speed is the benchmark `matmul-gpu-tiles`.
TEST_P(Examples, MatmulWithTilesSizedForAGpu) { check_matmul(compile(::matmul(bf16, 128, 256, 64), options())); }

}  // namespace
}  // namespace kw::test
