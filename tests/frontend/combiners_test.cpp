// Reductions and scans against plain loops, along and across the vectors, and at every kind of extent.
#include <cmath>

#include "support.h"
#include "support/random.h"

namespace kw::test {
namespace {

using Parts = std::vector<Value>;
using Line = std::vector<double>;

/// `body` and `plain` each turn two lines into one, which may be shorter.
void check_lines(const Options& options, DType dtype, int64_t capacity, const std::function<double(Random&)>& number,
                 const std::function<Value(const Value&, const Value&, int)>& body,
                 const std::function<Line(Line, const Line&)>& plain) {
  constexpr int64_t kLines = 19;
  Builder k("lines");
  const Value n = k.scalar("n", i64);
  const TensorRef rows = k.input("rows", dtype, {2, kLines, capacity}),
                  columns = k.input("columns", dtype, {2, capacity, kLines});
  const TensorRef by_row = k.inout("by_row", dtype, {kLines, capacity}),
                  by_column = k.inout("by_column", dtype, {capacity, kLines});
  const Dims wide{kLines, upto(capacity, n)}, tall{upto(capacity, n), kLines};
  by_row.store({0, 0}, body(rows.load({0, 0, 0}, wide), rows.load({1, 0, 0}, wide), 1));
  by_column.store({0, 0}, body(columns.load({0, 0, 0}, tall), columns.load({1, 0, 0}, tall), 0));
  const Program program = compile(Kernel::parse(k.finish().text()), options);

  Random random(1);
  Line all(2 * kLines * capacity), transposed(all.size());
  for (int64_t i = 0; i < std::ssize(all); ++i)
    transposed[(i / capacity / kLines * capacity + i % capacity) * kLines + i / capacity % kLines] = all[i] =
        number(random);
  for (const int64_t extent :
       {int64_t{0}, int64_t{1}, int64_t{2}, int64_t{16}, capacity / 2 + 1, capacity - 1, capacity}) {
    const Tensor first = Tensor::zeros(dtype, {kLines, capacity}), second = Tensor::zeros(dtype, {capacity, kLines});
    program(extent, Tensor::from(dtype, {2, kLines, capacity}, all),
            Tensor::from(dtype, {2, capacity, kLines}, transposed), first, second);
    for (int64_t line = 0; line < kLines; ++line) {
      const auto part = [&](int64_t row) {
        return Line(all.begin() + row * capacity, all.begin() + row * capacity + extent);
      };
      Line wanted = plain(part(line), part(kLines + line));
      wanted.resize(capacity);
      for (int64_t i = 0; i < capacity; ++i)
        for (const double got : {first.get(line * capacity + i), second.get(i * kLines + line)})
          ASSERT_TRUE(got == wanted[i] || (std::isnan(got) && std::isnan(wanted[i])))
              << fmt::format("extent {}, line {}, element {}: {} is not {}", extent, line, i, got, wanted[i]);
    }
  }
}

double small_whole(Random& random) { return static_cast<double>(random.integer(-9, 9)); }

void check_reducer(const Options& options, DType dtype, int64_t capacity, Reducer reducer, double identity,
                   double (*step)(double, double), double (*number)(Random&) = small_whole) {
  check_lines(
      options, dtype, capacity, number,
      [&](const Value& x, const Value&, int axis) { return reduce(x, axis, reducer); },
      [&](const Line& x, const Line&) { return Line{std::accumulate(x.begin(), x.end(), identity, step)}; });
  check_lines(
      options, dtype, capacity, number,
      [&](const Value& x, const Value&, int axis) { return scan(x, axis, reducer, Direction::reverse); },
      [&](Line x, const Line&) {
        std::partial_sum(x.rbegin(), x.rend(), x.rbegin(), step);
        return x;
      });
}

KW_ON_EVERY_ENGINE(Combiners);

TEST_P(Combiners, AReversedSumMayBeLongerThanOneRun) {
  check_reducer(options(), f32, 2100, Reducer::add, 0, [](double a, double b) { return a + b; });
}

TEST_P(Combiners, FmaxAndFminDropNan) {
  const auto often_nan = [](Random& random) { return random.chance(0.6) ? NAN : small_whole(random); };
  check_reducer(options(), f32, 100, Reducer::fmax, NAN, std::fmax, often_nan);
  check_reducer(options(), bf16, 37, Reducer::fmin, NAN, std::fmin, often_nan);
}

TEST_P(Combiners, BitsCombine) {
  check_reducer(options(), i32, 70, Reducer::bit_xor, 0, [](double a, double b) -> double { return int(a) ^ int(b); });
  check_reducer(options(), i8, 37, Reducer::bit_and, -1, [](double a, double b) -> double { return int(a) & int(b); });
  check_reducer(options(), i64, 37, Reducer::bit_or, 0, [](double a, double b) -> double { return int(a) | int(b); });
}

TEST_P(Combiners, AReductionFindsTheFirstGreatestWithItsPartner) {
  const Combiner best = [](const Parts& a, const Parts& b) {
    const Value keeps = a[0] > b[0] || (a[0] == b[0] && a[1] < b[1]);
    return Parts{where(keeps, a[0], b[0]), where(keeps, a[1], b[1])};
  };
  check_lines(
      options(), i32, 37, small_whole,
      [&](const Value& x, const Value& y, int axis) { return reduce({x, y}, axis, best)[1]; },
      [](const Line& x, const Line& y) {
        size_t found = 0;
        for (size_t i = 0; i < x.size(); ++i)
          if (std::pair(x[i], -y[i]) > std::pair(x[found], -y[found])) found = i;
        return x.empty() ? Line{} : Line{y[found]};
      });
}

TEST_P(Combiners, AScanSolvesALinearRecurrenceInEitherDirection) {
  const Combiner compose = [](const Parts& a, const Parts& b) { return Parts{a[0] * b[0], a[1] * b[0] + b[1]}; };
  for (const Direction direction : {Direction::forward, Direction::reverse})
    check_lines(
        options(), i32, 37, small_whole,
        [&](const Value& x, const Value& y, int axis) { return scan({x | 1, y}, axis, compose, direction)[1]; },
        [&](Line x, const Line& y) {
          uint32_t state = 0;
          for (size_t step = 0; step < x.size(); ++step) {
            const size_t i = direction == Direction::forward ? step : x.size() - 1 - step;
            state = state * (static_cast<int>(x[i]) | 1) + static_cast<int>(y[i]);
            x[i] = static_cast<int32_t>(state);
          }
          return x;
        });
}

TEST(CombinerMistakes, AreNamed) {
  Builder k("mistakes");
  const Value x = k.zeros(f32, {4}), y = k.zeros(f32, {5});
  const Combiner first = [](const Parts& a, const Parts&) { return Parts{a[0]}; };
  const std::string too_few = error_of([&] { reduce({x, x}, 0, first); });
  EXPECT_THAT(too_few, AllOf(at_line(__LINE__ - 1), HasSubstr("for each of the 2 tiles, but gives 1")));
  EXPECT_THAT(error_of([&] { scan({x, y}, 0, first); }), HasSubstr("must have one shape"));
  EXPECT_THAT(error_of([&] { scan({x}, 0, [](auto& a, auto& b) { return Parts{a[0] < b[0]}; }); }),
              HasSubstr("takes float32, but gives bool"));
  EXPECT_THAT(error_of([&] { reduce(x, 0, Reducer::bit_xor); }), HasSubstr("integers or bools, not float32"));
  EXPECT_THAT(error_of([&] { rand(1, x); }), HasSubstr("must be integers, not float32"));
}

}  // namespace
}  // namespace kw::test
