// Gather, scatter, scan, sort and reshaped tensors, against plain loops.
#include <algorithm>
#include <cmath>

#include "support.h"
#include "support/random.h"

namespace kw::test {
namespace {

KW_ON_EVERY_ENGINE(Indexing);
using Operands = std::vector<Value>;

Tensor random_integers(DType dtype, const Shape& shape, int64_t low, int64_t high) {
  Random random(element_count(shape));
  std::vector<double> numbers(element_count(shape));
  for (double& number : numbers) number = static_cast<double>(random.integer(low, high));
  return Tensor::from(dtype, shape, numbers);
}

TEST_P(Indexing, GathersRowsAndElementsOfATensor) {
  Builder k("gather");
  const Value n = k.size("n");
  const TensorRef x = k.input("x", bf16, {9, 21});
  const Value rows = k.input("rows", i32, {n}).load({0}, {20});
  k.output("whole", bf16, {n, 19}).store({0, 0}, x.gather({rows, 2}, {19}));
  k.output("single", bf16, {n}).store({0}, x.gather({rows, rows * 2}));
  const Program program = compile(k.finish(), options());
  const Tensor chosen = random_integers(i32, {13}, 0, 8);
  const Tensor whole = Tensor::zeros(bf16, {13, 19});
  const Tensor single = Tensor::zeros(bf16, {13});
  program(counting(bf16, {9, 21}), chosen, whole, single);
  for (int64_t i = 0; i < 13; ++i) {
    EXPECT_EQ(single.get(i), chosen.get(i) * 23);
    for (int64_t j = 0; j < 19; ++j) EXPECT_EQ(whole.get(i * 19 + j), chosen.get(i) * 21 + 2 + static_cast<double>(j));
  }
  for (const double bad : {-1, 9}) {
    chosen.set(12, bad);
    EXPECT_THAT(error_of([&] { program(counting(bf16, {9, 21}), chosen, whole, single); }),
                HasSubstr(fmt::format("gather from `x` is out of range: the index on axis 0 is {}", bad)));
  }
}

TEST_P(Indexing, ScattersInOrder) {
  const auto after = [&](Combine combine, const std::vector<double>& rows) {
    Builder k("scatter");
    const TensorRef y = k.inout("y", f32, {3, 11});
    const Value places = k.input("rows", i8, {3}).load();
    y.scatter({places, 1}, (k.iota(3).reshape({3, 1}) + 2).to(f32).broadcast({3, 10}), combine);
    const Tensor out = Tensor::from(f32, {3, 11}, std::vector(33, 3.0));
    compile(k.finish(), options())(out, vector_of(i8, rows));
    return std::vector{out.get(0), out.get(10), out.get(21), out.get(32)};
  };
  EXPECT_THAT(after(Combine::replace, {2, 0, 2}), ElementsAre(3, 3, 3, 4));
  EXPECT_THAT(after(Combine::add, {2, 0, 2}), ElementsAre(3, 6, 3, 9));
  EXPECT_THAT(after(Combine::multiply, {2, 0, 2}), ElementsAre(3, 9, 3, 24));
  EXPECT_THAT(after(Combine::minimum, {2, 0, 2}), ElementsAre(3, 3, 3, 2));
  EXPECT_THAT(after(Combine::maximum, {1, 1, 0}), ElementsAre(3, 4, 3, 3));
  EXPECT_THAT(error_of([&] { after(Combine::add, {0, 3, 1}); }), HasSubstr("scatter to `y` is out of range"));
}

TEST_P(Indexing, IndexesOneTileByAnother) {
  const std::vector inputs{counting(f16, {2, 3}, 10), Tensor::from(i64, {2, 2}, {2, 0, 1, 1})};
  EXPECT_THAT(evaluate(inputs, [](Builder&, const Operands& x) { return gather(x[0], x[1], -1); }),
              ElementsAre(12, 10, 14, 14));
  EXPECT_THAT(evaluate(inputs, [](Builder&, const Operands& x) { return scatter(x[0], x[1], 5, 1, Combine::add); }),
              ElementsAre(15, 11, 17, 13, 24, 15));
  const auto too_far = [](Builder&, const Operands& x) { return gather(x[0].narrow(1, 2), x[1], 1); };
  const int line = __LINE__ - 1;
  EXPECT_THAT(error_of([&] { evaluate(inputs, too_far); }), AllOf(at_line(line), HasSubstr("is 2, but its size is 2")));
}

TEST_P(Indexing, ScansAlongEitherAxis) {
  const Tensor x = random_integers(i8, {37, 37}, -128, 127);
  for (const int axis : {0, 1}) {
    std::vector<double> sums = values(x), greatest = sums, least = sums;
    const int64_t step = axis == 0 ? 37 : 1;
    for (int64_t i = 0; i < x.count(); ++i) {
      if (i / step % 37 == 0) continue;
      sums[i] += sums[i - step];
      greatest[i] = std::max(greatest[i], greatest[i - step]);
      least[i] = std::min(least[i], least[i - step]);
    }
    EXPECT_EQ(evaluate({x}, [&](Builder&, const Operands& t) { return cumsum(t[0], axis); }), sums);
    EXPECT_EQ(evaluate({x}, [&](Builder&, const Operands& t) { return cummax(t[0].to(bf16), axis); }), greatest);
    EXPECT_EQ(evaluate({x}, [&](Builder&, const Operands& t) { return cummin(t[0], axis); }), least);
  }
}

TEST_P(Indexing, SortsStably) {
  constexpr int kLength = 1003;
  for (const DType dtype : {f32, f16, i32, i64}) {
    const Tensor x = random_integers(dtype, {kLength}, dtype == i64 ? -(int64_t{1} << 34) : -200,
                                     dtype == i64 ? int64_t{1} << 34 : 200);
    // In ascending order every element beats all before it.
    if (dtype == i32)
      for (int i = 0; i < kLength; ++i) x.set(i, i);
    for (const int64_t k : {1, 9, kLength}) {
      const Order order = k == 1 ? Order::ascending : Order::descending;
      std::vector<int> places(kLength);
      std::iota(places.begin(), places.end(), 0);
      std::ranges::stable_sort(places, {}, [&](int i) { return order == Order::ascending ? x.get(i) : -x.get(i); });
      std::vector<double> wanted(places.begin(), places.begin() + k);
      for (int64_t i = 0; i < k; ++i) wanted.push_back(x.get(places[i]));
      const auto both = [&](Builder&, const Operands& t) {
        const auto [best, indices] = top_k(t[0], k, 0, order);
        return concatenate({indices.to(i64), best.to(i64)}, 0);
      };
      EXPECT_EQ(evaluate({x}, both), wanted) << name_of(dtype) << ", k = " << k;
    }
  }
}

TEST_P(Indexing, SortPutsNanLastAndKeepsTheSignOfZero) {
  for (const DType dtype : {f32, bf16, f8e5m2}) {
    const Tensor x = vector_of(dtype, {0.0, -NAN, -0.0, HUGE_VAL, -1, 0.0, -HUGE_VAL, -7});
    const auto sorted = [](const Operands& t) { return sort(t[0].narrow(0, 7), 0); };
    EXPECT_THAT(evaluate({x}, [&](Builder&, const Operands& t) { return sorted(t).indices; }),
                ElementsAre(6, 4, 0, 2, 5, 3, 1));
    EXPECT_THAT(evaluate({x}, [&](Builder&, const Operands& t) { return 1 / sorted(t).values.to(f32); }),
                ElementsAre(0, -1, HUGE_VAL, -HUGE_VAL, HUGE_VAL, 0, testing::IsNan()));
  }
}

TEST_P(Indexing, AReshapedTensorIsTheSameMemory) {
  Builder k("reshape");
  const Value rows = k.size("rows");
  const Value columns = k.size("columns");
  const TensorRef x = k.inout("x", i32, {rows, columns});
  const TensorRef flat = x.reshape({k.scalar("count", i64)});
  const Value before = x.load({1, 0}, {2});
  flat.store({1}, k.full(i32, {3}, 9));
  flat.store({4}, before);
  const Program program = compile(k.finish(), options());
  const Tensor data = counting(i32, {3, 2});
  program(data, 6);
  EXPECT_THAT(values(data), ElementsAre(0, 9, 9, 9, 2, 3));
  EXPECT_THAT(error_of([&] { program(data, 7); }),
              HasSubstr("reshape `x`: it has 6 elements, but the new shape has 7"));
  EXPECT_THAT(error_of([&] { program(data.transposed(), 6); }), HasSubstr("row-major order"));
  EXPECT_THAT(error_of([&] { program(Tensor::zeros_nz(i32, {3, 2}), 6); }), HasSubstr("row-major order"));
}

TEST(IndexingMistakes, AreNamed) {
  Builder k("mistakes");
  const TensorRef x = k.input("x", f32, {4, 4});
  const TensorRef y = k.inout("y", f32, {4, 4});
  const Value rows = k.iota(3);
  EXPECT_THAT(error_of([&] { x.gather({rows.to(f32), 0}); }), HasSubstr("each offset must hold integers"));
  EXPECT_THAT(error_of([&] { x.gather({rows}, {4}); }), HasSubstr("2 axes, but 1 offsets"));
  EXPECT_THAT(error_of([&] { y.scatter({rows, 0}, x.load()); }), HasSubstr("do not broadcast"));
  EXPECT_THAT(error_of([&] { x.reshape({16}).scatter({rows}, rows.to(f32)); }), HasSubstr("it is an input"));
  EXPECT_THAT(error_of([&] { top_k(rows, 4, 0); }), AllOf(at_line(__LINE__), HasSubstr("must be from 1 to 3")));
}

}  // namespace
}  // namespace kw::test
