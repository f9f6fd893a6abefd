// Variables, loops, branches, stages and the rules of bounds.
#include "support.h"

namespace kw::test {
namespace {

KW_ON_EVERY_ENGINE(ControlFlow);

TEST_P(ControlFlow, VariablesCarryThroughLoops) {
  EXPECT_THAT(evaluate({vector_of(i64, {10})},
                       [](Builder& k, auto& x) {
                         Value a = k.constant(0);
                         Value b = k.constant(1);
                         for ([[maybe_unused]] const Value i : k.range(x[0].item())) {
                           std::swap(a, b);
                           b += a;
                         }
                         return a;
                       }),
              ElementsAre(55));
}

TEST_P(ControlFlow, CarriedTilesCanSwapAndTranspose) {
  EXPECT_THAT(evaluate({counting(f32, {2, 2})},
                       [](Builder& k, auto& x) {
                         Value a = x[0];
                         Value b = x[0] * 10;
                         for ([[maybe_unused]] const Value i : k.range(3)) {
                           const Value old = a;
                           a = b.transpose();
                           b = old;
                         }
                         return a + b;
                       }),
              ElementsAre(0, 12, 21, 33));
}

TEST_P(ControlFlow, ACarriedTileCanGrow) {
  EXPECT_THAT(evaluate({},
                       [](Builder& k, auto&) {
                         Value odd = k.zeros(i64, {upto(8, 0)});
                         for (const Value i : k.range(3, 10))
                           k.when(i % 2 == 1,
                                  [&] { odd = concatenate({odd, k.full(i64, {1}, i)}, 0).slice({0}, {8}); });
                         return odd;
                       }),
              ElementsAre(3, 5, 7, 9));
}

TEST_P(ControlFlow, EachArmStartsFromTheOldValue) {
  const auto collatz = [](Builder& k, auto& x) {
    Value n = x[0].item();
    k.when(n % 2 == 0, [&] { n /= 2; }, [&] { n = 3 * n + 1; });
    return n;
  };
  EXPECT_THAT(evaluate({vector_of(i64, {6})}, collatz), ElementsAre(3));
  EXPECT_THAT(evaluate({vector_of(i64, {7})}, collatz), ElementsAre(22));
}

TEST_P(ControlFlow, LoopsMayBeEmptyOrEndNearTheLargestInteger) {
  const auto trips = [](Builder& k, auto& x) {
    Value count = k.constant(0);
    for ([[maybe_unused]] const Value i : k.range(INT64_MAX - x[0].item(), INT64_MAX, 4)) count += 1;
    return count;
  };
  EXPECT_THAT(evaluate({vector_of(i64, {0})}, trips), ElementsAre(0));
  EXPECT_THAT(evaluate({vector_of(i64, {5})}, trips), ElementsAre(2));
}

TEST_P(ControlFlow, ArithmeticOnAnIndexWraps) {
  // The comparison holds at both ends of the range, but not in the middle.
  EXPECT_THAT(evaluate({},
                       [](Builder& k, auto&) {
                         Value count = k.constant(0);
                         for (const Value i : k.range(10)) count += (i + (INT64_MAX - 4) < INT64_MAX).to(i64);
                         return count;
                       }),
              ElementsAre(9));
}

TEST_P(ControlFlow, StagesAreJoinedByLocalTensors) {
  Builder k("centre");
  const Value n = k.size("n");
  const TensorRef x = k.input("x", f32, {n});
  const TensorRef y = k.output("y", f32, {n});
  const TensorRef partial = k.local("partial", f32, {(n + 2) / 3});
  for (const Value i : k.parallel(0, n, 3)) partial.store({i / 3}, sum(x.load({i}, {3}), 0));
  Value total = k.constant(0.0);
  for (const Value i : k.range(partial.size(0))) total += partial.at({i});
  for (const Value i : k.parallel(0, n, 4)) y.store({i}, x.load({i}, {4}) - total / n);

  const Tensor result = Tensor::zeros(f32, {7});
  compile(k.finish(), options())(counting(f32, {7}), result);
  EXPECT_THAT(values(result), ElementsAre(-3, -2, -1, 0, 1, 2, 3));
}

TEST_P(ControlFlow, AnOutputMayAliasAnInput) {
  Builder k("transpose");
  const TensorRef x = k.input("x", i32, {20, 20});
  k.output("y", i32, {20, 20}).store({0, 0}, x.load().transpose());
  const Tensor square = counting(i32, {20, 20});
  compile(k.finish(), options())(square, square);
  for (int i = 0; i < 400; ++i) ASSERT_EQ(square.get(i), i % 20 * 20 + i / 20) << i;
}

TEST_P(ControlFlow, AnOffsetFromDataMakesALoadExact) {
  Builder k("lookup");
  const TensorRef table = k.input("table", i32, {1});
  const TensorRef x = k.input("x", f32, {8});
  const TensorRef y = k.inout("y", f32, {4});
  Value offset = k.constant(0);
  for ([[maybe_unused]] const Value i : k.range(2)) {
    y.store({0}, x.load({offset}, {4}));
    offset = table.at({0});  // data reaches the load only on the second trip
  }
  const int line = __LINE__ - 3;
  const Program program = compile(k.finish(), options());
  const Tensor result = Tensor::zeros(f32, {4});
  const auto look_up = [&](double start) { program(vector_of(i32, {start}), counting(f32, {8}), result); };

  look_up(4);
  EXPECT_THAT(values(result), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(error_of([&] { look_up(100); }), AllOf(at_line(line), HasSubstr("`x`"), HasSubstr("offset 100")));
  EXPECT_THAT(error_of([&] { look_up(-1); }), AllOf(at_line(line), HasSubstr("`x`"), HasSubstr("is -1")));
}

TEST_P(ControlFlow, ALoopThatEndsAtDataStillClips) {
  EXPECT_THAT(evaluate({counting(i32, {5}), vector_of(i32, {5})},
                       [](Builder& k, auto& x) {
                         Value total = k.zeros(i32, {1});
                         for (const Value i : k.range(0, x[1].item(), 4)) total += sum(x[0].slice({i}, {4}), 0);
                         return total;
                       }),
              ElementsAre(10));
}

TEST_P(ControlFlow, AStorePastTheEndWritesNothing) {
  Builder k("overrun");
  k.inout("y", f32, {k.size("n")}).store({0}, k.full(f32, {8}, 1));
  const int line = __LINE__ - 1;
  std::vector<float> memory(8);
  EXPECT_THAT(error_of([&] { compile(k.finish(), options())(Tensor::view(memory.data(), f32, {5})); }),
              AllOf(at_line(line), HasSubstr("store to `y`"), HasSubstr("extent 8, but its size is 5")));
  EXPECT_THAT(memory, Each(0));
}

TEST_P(ControlFlow, RunTimeErrorsShowTheirValues) {
  Builder k("checks");
  const Value n = k.scalar("n", i64);
  k.require(n != 7, "{x} 100%s {} is not {} {}", {n, n + 1});
  for (const Value i : k.range(0, 3, n)) k.print("", k.local("huge", i64, {n, n, i}).at({n - 1, 0, 0}));
  const Program program = compile(k.finish(), options());
  EXPECT_THAT(error_of([&] { program(7); }), testing::EndsWith("{x} 100%s 7 is not 8 {}"));
  EXPECT_THAT(error_of([&] { program(0); }), HasSubstr("step is 0"));
  EXPECT_THAT(error_of([&] { program(INT64_MAX); }), HasSubstr("not enough memory for local tensor `huge`"));
}

}  // namespace
}  // namespace kw::test
