// What operations on tiles give, against values worked out by hand.
#include <cmath>

#include "support.h"

namespace kw::test {
namespace {

KW_ON_EVERY_ENGINE(Tiles);

TEST_P(Tiles, BroadcastLikeNumPy) {
  EXPECT_THAT(evaluate({counting(f32, {2, 1}, 1), vector_of(f32, {10, 20, 30})},
                       [](auto&, auto& x) { return x[0] * x[1] + 0.5; }),
              ElementsAre(10.5, 20.5, 30.5, 20.5, 40.5, 60.5));
}

TEST_P(Tiles, MixedTypesWidenAndLiteralsAdapt) {
  const Tensor bytes = vector_of(i8, {100, -100});
  EXPECT_THAT(evaluate({bytes}, [](auto&, auto& x) { return x[0] + 100; }), ElementsAre(-56, 0));
  EXPECT_THAT(evaluate({bytes}, [](auto& k, auto& x) { return x[0] + k.constant(100); }), ElementsAre(200, 0));
  EXPECT_THAT(evaluate({bytes}, [](auto&, auto& x) { return x[0] * 0.125; }), ElementsAre(12.5, -12.5));
  EXPECT_THAT(evaluate({vector_of(bf16, {256}), vector_of(f16, {0.25})}, [](auto&, auto& x) { return x[0] + x[1]; }),
              ElementsAre(256.25));
}

TEST_P(Tiles, OperationsSeeOnlyTheExtent) {
  const Tensor x = Tensor::from(f32, {2, 4}, {1, 2, 3, NAN, 4, 5, 9, NAN});
  EXPECT_THAT(evaluate({x}, [](auto&, auto& t) { return mean(t[0].narrow(1, 3), 1); }), ElementsAre(2, 6));
  EXPECT_THAT(evaluate({x}, [](auto&, auto& t) { return amax(t[0].narrow(1, 3), 0); }), ElementsAre(4, 5, 9));
  EXPECT_THAT(evaluate({x}, [](auto&, auto& t) { return matmul(t[0].narrow(1, 3), t[0].narrow(1, 3).transpose()); }),
              ElementsAre(14, 41, 41, 122));
}

TEST_P(Tiles, ReducingNothingGivesTheIdentity) {
  const auto all = [](auto&, auto& x) {
    const Value none = x[0].narrow(0, 0);
    return concatenate({sum(none, 0), amax(none, 0), amin(none, 0)}, 0);
  };
  EXPECT_THAT(evaluate({counting(f32, {5})}, all), ElementsAre(0, -HUGE_VAL, HUGE_VAL));
  EXPECT_THAT(evaluate({counting(i8, {5})}, all), ElementsAre(0, -128, 127));
  EXPECT_THAT(
      evaluate({counting(f32, {2, 2})}, [](auto&, auto& x) { return matmul(x[0].narrow(1, 0), x[0].narrow(0, 0)); }),
      ElementsAre(0, 0, 0, 0));
}

TEST_P(Tiles, MergedRunsCanBeReadAcrossTheirSeam) {
  const auto across = [](auto&, auto& x) { return (x[0] * x[1]).reshape({128}).slice({62}, {4}); };
  EXPECT_THAT(evaluate({counting(f32, {2, 64}), Tensor::from(f32, {2, 1}, {1, -1})}, across),
              ElementsAre(62, 63, -64, -65));
}

TEST_P(Tiles, MergedRunsKeepTheirOrderBesideATransposedTile) {
  const auto both_ways = [](Builder& k, auto& x) {
    const Value merged = x[0].reshape({32, 128});
    const Value beside = sum(merged + cumsum(x[1].transpose(), 1), 0).reshape({128, 1});
    return matmul(merged.transpose(), k.full(f32, {32, 32}, 1)) - beside;
  };
  EXPECT_THAT(evaluate({counting(f32, {32, 2, 64}), Tensor::zeros(f32, {128, 32})}, both_ways), Each(0));
}

TEST_P(Tiles, AProductIsComputedOnceBeforeALongEpilogueAndATransposingStore) {
  Builder k("long_epilogue");
  const TensorRef x = k.input("x", f32, {32, 256}), w = k.input("w", f32, {256, 96}), y = k.output("y", f32, {32, 96});
  const Value product = matmul(cumsum(x.load(), 1), w.load());
  Value longer = product;
  for (int i = 0; i < 170; ++i) longer = longer + 1;
  y.store({0, 0}, longer + product);
  const Tensor ones = Tensor::from(f32, {32, 256}, std::vector<double>(size_t{32} * 256, 1));
  const Tensor out = Tensor::zeros(f32, {96, 32});
  compile(k.finish(), options())(ones, Tensor::from(f32, {256, 96}, std::vector<double>(size_t{256} * 96, 1)),
                                 out.transposed());
  EXPECT_THAT(values(out), Each(256 * 257 + 170));
}

TEST_P(Tiles, MaximumKeepsNaN) {
  const Tensor x = counting(f32, {37});
  x.set(20, NAN);
  EXPECT_THAT(evaluate({x},
                       [](auto&, auto& t) {
                         return concatenate({amax(t[0], 0), amin(t[0], 0), maximum(0, t[0].slice({20}, {1})),
                                             minimum(t[0].slice({20}, {1}), 0)},
                                            0);
                       }),
              AllOf(testing::SizeIs(4), Each(testing::IsNan())));
}

TEST_P(Tiles, ConcatenationPlacesTilesByTheirExtents) {
  EXPECT_THAT(evaluate({counting(i32, {2, 3})},
                       [](auto&, auto& x) { return concatenate({x[0].narrow(1, 1), -x[0].narrow(1, 2)}, 1); }),
              ElementsAre(0, 0, -1, 3, -3, -4));
}

TEST_P(Tiles, ReshapeKeepsAPartialOuterAxis) {
  EXPECT_THAT(
      evaluate({counting(i32, {4, 3})}, [](auto&, auto& x) { return sum(x[0].narrow(0, 2).reshape({6, 2}), 1); }),
      ElementsAre(1, 5, 9));
}

TEST_P(Tiles, ReshapeRefusesToInterleaveAPartialAxis) {
  const auto flatten = [](auto&, auto& x) { return x[0].narrow(1, 2).reshape({12}); };
  const int line = __LINE__ - 1;
  EXPECT_THAT(error_of([&] { evaluate({counting(i32, {4, 3})}, flatten); }),
              AllOf(at_line(line), HasSubstr("axis 1 has extent 2 of 3")));
}

TEST_P(Tiles, DifferentExtentsAreAnError) {
  const auto add = [](auto&, auto& x) { return x[0].narrow(0, 3) + x[0]; };
  const int line = __LINE__ - 1;
  EXPECT_THAT(error_of([&] { evaluate({counting(f32, {4})}, add); }),
              AllOf(at_line(line), HasSubstr("extents differ on axis 0: 3 and 4")));
}

TEST_P(Tiles, PermuteSliceAndIota) {
  EXPECT_THAT(evaluate({counting(i32, {2, 2, 3})},
                       [](auto&, auto& x) { return x[0].permute({2, 0, 1}).slice({2, 0, 1}, {5, 2, 1}); }),
              ElementsAre(5, 11));
  EXPECT_THAT(evaluate({}, [](auto& k, auto&) { return where(k.iota(upto(9, 4)) % 2 == 0, 1.5, -k.iota(upto(9, 4))); }),
              ElementsAre(1.5, -1, 1.5, -3));
}

TEST_P(Tiles, MatmulBroadcastsBatches) {
  EXPECT_THAT(
      evaluate({counting(f16, {2, 1, 2}), counting(f16, {2, 2}, 1)}, [](auto&, auto& x) { return matmul(x[0], x[1]); }),
      ElementsAre(3, 4, 11, 16));
}

TEST_P(Tiles, MatmulSumsOntoAnAddend) {
  const std::vector inputs{counting(bf16, {2, 2}), counting(f32, {2, 2}, 0.5)};
  EXPECT_THAT(evaluate(inputs, [](auto&, auto& x) { return matmul(x[0], x[0], x[1].transpose()); }),
              ElementsAre(2.5, 5.5, 7.5, 14.5));
  EXPECT_THAT(error_of([&] { evaluate(inputs, [](auto&, auto& x) { return matmul(x[0], x[0], x[1].narrow(1, 1)); }); }),
              HasSubstr("extents differ on axis 1: 2 and 1"));
  EXPECT_THAT(error_of([&] { evaluate(inputs, [](auto&, auto& x) { return matmul(x[0], x[0], x[0]); }); }),
              HasSubstr("the product is float32<2x2>, but the addend is bfloat16<2x2>"));
}

TEST_P(Tiles, Int8ProductsDoNotOverflowSixteenBits) {
  const auto gram = [](auto&, auto& x) { return matmul(x[0], x[0].transpose()); };
  EXPECT_THAT(evaluate({Tensor::from(i8, {1, 64}, std::vector<double>(64, 127))}, gram), ElementsAre(1032256));
  EXPECT_THAT(evaluate({Tensor::from(i8, {1, 64}, std::vector<double>(64, -128))}, gram), ElementsAre(1048576));
}

TEST_P(Tiles, AnEmptyOperandOfAnEpilogueEmptiesTheStore) {
  Builder k("emptied");
  const Value rows = k.scalar("rows", i64);
  const Value product = matmul(k.full(f32, {1, 4}, 1), k.full(f32, {4, 16}, 1));
  k.inout("y", f32, {1, 16}).store({0, 0}, product + k.full(f32, {upto(1, rows), 16}, 1));
  const Program program = compile(k.finish(), options());
  const Tensor y = Tensor::zeros(f32, {1, 16});
  program(0, y);
  EXPECT_THAT(values(y), Each(0));
  program(1, y);
  EXPECT_THAT(values(y), Each(5));
}

TEST_P(Tiles, ShiftsPastTheWidthAreDefined) {
  const std::vector inputs{vector_of(i8, {-5, -5, 5, 3}), vector_of(i8, {1, 8, -1, 6})};
  EXPECT_THAT(evaluate(inputs, [](auto&, auto& x) { return x[0] << x[1]; }), ElementsAre(-10, 0, 0, -64));
  EXPECT_THAT(evaluate(inputs, [](auto&, auto& x) { return x[0] >> x[1]; }), ElementsAre(-3, -1, 0, 0));
}

TEST_P(Tiles, OnlyAGuardThatRulesZeroOutSparesTheError) {
  const std::vector in{vector_of(i32, {2, 0}), vector_of(i32, {1, 1})};
  EXPECT_THAT(evaluate(in, [](auto&, auto& x) { return 8 / where(x[0] == 0, 1, x[0]); }), ElementsAre(4, 8));
  EXPECT_THAT(evaluate(in, [](auto&, auto& x) { return 8 / where(x[0] != 0, x[0], 4); }), ElementsAre(4, 2));
  EXPECT_THAT(evaluate(in, [](auto&, auto& x) { return 8 / maximum(x[0], 1); }), ElementsAre(4, 8));
  const auto expect_error = [&](const auto& divisor) {
    EXPECT_THAT(error_of([&] { evaluate(in, [&](auto&, auto& x) { return 8 / divisor(x); }); }),
                HasSubstr("division by zero"));
  };
  expect_error([](auto& x) { return where(x[0] != 0, 1, x[0]); });
  expect_error([](auto& x) { return where(x[1] == 0, 1, x[0]); });
  expect_error([](auto& x) { return where(x[0] == 2, 1, x[0]); });
  expect_error([](auto& x) { return maximum(x[0], 0); });
}

TEST_P(Tiles, IntegerDivisionByZeroIsAnError) {
  const auto divide = [](auto&, auto& x) { return 7 / x[0]; };
  const int line = __LINE__ - 1;
  EXPECT_THAT(error_of([&] { evaluate({vector_of(i32, {1, 0})}, divide); }),
              AllOf(at_line(line), HasSubstr("division by zero")));
  EXPECT_THAT(evaluate({vector_of(i32, {INT32_MIN, 0})}, [](auto&, auto& x) { return x[0] / -1; }),
              ElementsAre(INT32_MIN, 0));
}

TEST_P(Tiles, ANarrowingCastStays) {
  EXPECT_THAT(evaluate({vector_of(f32, {257, 259})}, [](auto&, auto& x) { return x[0].to(bf16).to(f32); }),
              ElementsAre(256, 260));
}

}  // namespace
}  // namespace kw::test
