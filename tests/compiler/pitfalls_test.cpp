// Kinds of fault that users of other tile compilers have met. The cache's and attention's are with their own tests.
#include <sys/mman.h>

#include <cmath>

#include "support.h"

namespace kw::test {
namespace {

KW_ON_EVERY_ENGINE(Pitfalls);

TEST_P(Pitfalls, IndexArithmeticIsWide) {
  constexpr int64_t kStride = int64_t{1} << 30;
  constexpr size_t kBytes = 2 * kStride + 4;
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  const Tensor spread = Tensor::view(memory, i8, {3, 4}, {kStride, 1});
  Builder k("copy");
  const TensorRef x = k.input("x", i8, {3, 4});
  k.output("y", i8, {3, 4}).store({0, 0}, x.load());
  const Program copy = compile(k.finish(), options());

  const Tensor back = Tensor::zeros(i8, {3, 4});
  copy(counting(i8, {3, 4}, 1), spread);
  EXPECT_EQ(static_cast<int8_t*>(memory)[2 * kStride + 3], 12);
  copy(spread, back);
  EXPECT_EQ(values(back), values(counting(i8, {3, 4}, 1)));
  munmap(memory, kBytes);
}

TEST_P(Pitfalls, DivisionMeansTheSameFoldedOrLoaded) {
  const auto all = [](const Value& real, const Value& integer) {
    const auto one = [](const Value& value) { return value.to(f32).reshape({1}); };
    return concatenate({one(real % 3.0), one(-real % -3.0), one(integer / 2), one(integer % 2), one(integer / -2)}, 0);
  };
  const auto wanted = ElementsAre(1, -1, -4, 1, 3);
  const std::vector inputs{vector_of(f32, {-5}), vector_of(i64, {-7})};
  EXPECT_THAT(evaluate({}, [&](auto& k, auto&) { return all(k.constant(-5.0), k.constant(-7)); }), wanted);
  EXPECT_THAT(evaluate(inputs, [&](auto&, auto& x) { return all(x[0].item(), x[1].item()); }), wanted);
  EXPECT_THAT(evaluate(inputs, [&](auto&, auto& x) { return all(x[0], x[1]); }), wanted);
}

TEST_P(Pitfalls, CastsSaturate) {
  const Tensor x = vector_of(f16, {HUGE_VAL, 510, -200, NAN, -2.75});
  EXPECT_THAT(evaluate({x}, [](auto&, auto& t) { return t[0].to(i8); }), ElementsAre(127, 127, -128, 0, -2));
  EXPECT_THAT(evaluate({x}, [](auto&, auto& t) { return t[0].to(i32); }), ElementsAre(INT32_MAX, 510, -200, 0, -2));
}

TEST_P(Pitfalls, NarrowTypesComputeOnValuesNotOnBits) {
  for (const DType dtype : {bf16, f16, i8}) {
    SCOPED_TRACE(name_of(dtype));
    const std::vector inputs{Tensor::from(dtype, {1, 2}, {1, -2}), Tensor::from(dtype, {1, 2}, {3, 4})};
    EXPECT_THAT(evaluate(inputs, [](auto&, auto& x) { return matmul(x[0], x[1].transpose()); }), ElementsAre(-5));
    EXPECT_THAT(evaluate(inputs,
                         [](auto&, auto& x) {
                           const Value& a = x[0];
                           const Value& b = x[1];
                           return concatenate(
                               {a + b, a - b, a * b, b / a, a % b, -a, abs(a), minimum(a, b), maximum(a, -a), a < -a,
                                where(a > 0, a, b), sum(a, 1), amax(a, 1), amin(a, 1)},
                               1);
                         }),
                ElementsAre(4, 2, -2, -6, 3, -8, 3, -2, 1, 2, -1, 2, 1, 2, 1, -2, 1, 2, 0, 1, 1, 4, -1, 1, -2));
    if (!is_float(dtype)) continue;
    EXPECT_THAT(evaluate({vector_of(dtype, {-2.5})},
                         [](auto&, auto& x) {
                           const Value& a = x[0];
                           return concatenate(
                               {floor(a), ceil(a), rint(a), sqrt(a * a), exp(a - a), log(a / a), tanh(a * 100)}, 0);
                         }),
                ElementsAre(-3, -2, -2, 2.5, 1, 0, -1));
  }
}

TEST_P(Pitfalls, ReductionsKeepEveryLane) {
  for (const int64_t width : {1, 7, 48, 49, 95}) {
    const int64_t total = width * (width + 1) / 2;  // 1176 for 48
    EXPECT_THAT(evaluate({counting(f32, {width}, 1)},
                         [](auto&, auto& x) { return concatenate({sum(x[0], 0), amax(x[0], 0)}, 0); }),
                ElementsAre(total, width));
  }
}

TEST_P(Pitfalls, UnevenTilesNestingAndVectorsWorkTogether) {
  constexpr int64_t kSize = 128;
  constexpr int64_t kOut = kSize - 4;
  Builder k("box_sum");
  const TensorRef x = k.input("x", f32, {kSize, kSize});
  const TensorRef y = k.output("y", f32, {kOut, kOut});
  for (const Value i : k.parallel(0, kOut, 2)) {
    for (const Value j : k.parallel(0, kOut, 5)) {
      const Dims dims{upto(2, kOut - i), upto(5, kOut - j)};
      Value total = k.zeros(f32, dims);
      for (const Value down : k.range(5))
        for (const Value across : k.range(5)) total += x.load({i + down, j + across}, dims);
      y.store({i, j}, total);
    }
  }
  const Tensor result = Tensor::zeros(f32, {kOut, kOut});
  compile(k.finish(), options())(counting(f32, {kSize, kSize}), result);
  for (int64_t i = 0; i < result.count(); ++i) {
    const int64_t centre = (i / kOut + 2) * kSize + i % kOut + 2;
    ASSERT_EQ(result.get(i), 25 * centre) << i;
  }
}

TEST_P(Pitfalls, AnExactLoadNeverReadsPastAView) {
  Builder k("short");
  const TensorRef x = k.input("x", f32, {k.size("n")});
  k.output("y", f32, {4}).store({0}, x.load({0}, {4}, Bounds::exact));
  const int line = __LINE__ - 1;
  const Tensor memory = counting(f32, {8});
  const Program program = compile(k.finish(), options());
  EXPECT_THAT(error_of([&] { program(Tensor::view(memory.data(), f32, {3}, {2}), Tensor::zeros(f32, {4})); }),
              AllOf(at_line(line), HasSubstr("`x`"), HasSubstr("offset 0 with extent 4, but its size is 3")));
}

TEST_P(Pitfalls, TailsNeverTouchTheNextPage) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  auto* memory =
      static_cast<std::byte*>(mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(memory + page, page, PROT_NONE), 0);
  for (const DType dtype : {i8, bf16, f32, i64}) {
    Builder k("gram");
    const TensorRef x = k.inout("x", dtype, {k.size("n"), 3});
    const Value tile = x.load({0, 0}, {20, 20});
    x.store({0, 0}, tile + 1);
    x.store({0, 0}, matmul(tile.transpose(), tile).to(dtype) + 2);
    const Tensor last = Tensor::view(memory + page - 9 * size_of(dtype), dtype, {3, 3});
    std::memset(memory, 0, page);
    compile(k.finish(), options())(last);
    EXPECT_THAT(values(last), Each(2));
  }
  munmap(memory, 2 * page);
}

}  // namespace
}  // namespace kw::test
