// The corners of the elementwise functions. numerics_test.cpp and float64_test.cpp sweep those of one operand.
#include <cfloat>
#include <cmath>
#include <numbers>

#include "numeric/number.h"
#include "support.h"
#include "support/random.h"

namespace kw::test {
namespace {

using Row = std::vector<Number>;
using Reals = std::vector<std::vector<double>>;

/// The opcode on each row of operands.
std::vector<Number> on_each_row(const Options& options, std::string_view opcode, DType dtype,
                                const std::vector<Row>& rows) {
  const int64_t count = std::ssize(rows), arity = std::ssize(rows[0]), size = size_of(dtype);
  Tensor x = Tensor::zeros(dtype, {arity, count}), y = Tensor::zeros(dtype, {count});
  for (int64_t i = 0; i < arity * count; ++i)
    write_number(static_cast<std::byte*>(x.mutable_data()) + i * size, dtype, rows[i % count][i / count]);
  Builder k("function");
  const TensorRef in = k.input("x", dtype, {arity, count}), out = k.output("y", dtype, {count});
  for (const Value i : k.parallel(0, count, 1000)) {
    std::vector<Operand> operands;
    operands.reserve(arity);
    for (int64_t operand = 0; operand < arity; ++operand) operands.emplace_back(in.load({operand, i}, {1000}));
    out.store({i}, lang::arithmetic(opcode, operands));
  }
  compile(k.finish(), options)(x, y);
  std::vector<Number> results(count);
  for (int64_t i = 0; i < count; ++i)
    results[i] = read_number(static_cast<const std::byte*>(y.data()) + i * size, dtype);
  return results;
}

/// A zero must have the right sign, and an infinity or a NaN be just where the exact result rounds to one.
template <typename Exact>
void expect_within(double ulps, const Options& options, std::string_view opcode, DType dtype, const Reals& reals,
                   const Exact& exact) {
  std::vector<Row> rows;
  for (const std::vector<double>& operands : reals) {
    Row& row = rows.emplace_back();
    for (const double operand : operands) row.push_back(number_from_real(operand, dtype));
  }
  const std::vector<Number> results = on_each_row(options, opcode, dtype, rows);
  const int mantissa_bits = dtype == f64 ? 52 : dtype == f32 ? 23 : dtype == f16 ? 10 : 7;
  const int least_exponent = dtype == f64 ? -1022 : dtype == f16 ? -14 : -126;
  for (size_t i = 0; i < rows.size(); ++i) {
    const long double wanted = exact(rows[i].front().real(), rows[i].back().real());
    const double got = results[i].real(), rounded = number_from_real(static_cast<double>(wanted), dtype).real();
    const long double step = std::ldexp(1.0L, std::max(std::ilogb(rounded), least_exponent) - mantissa_bits);
    const bool is_right = std::isnan(rounded) ? std::isnan(got)
                          : std::isinf(rounded)
                              ? got == rounded
                              : std::abs(got - wanted) <= ulps * step && std::signbit(got) == std::signbit(rounded);
    ASSERT_TRUE(is_right) << fmt::format("{} of {} {}: {} is not {}", opcode, name_of(dtype), fmt::join(reals[i], ", "),
                                         got, rounded);
  }
}

constexpr auto kSpecial = std::to_array<double>(
    {0,    -0.0,     1,         -1,         2,          -2,      3,        -3,       0.5,       -0.5, 2.5,
     -2.5, 0x1p-140, -0x1p-140, 0x1p24 - 1, 1 - 0x1p24, 0x1p100, -0x1p100, HUGE_VAL, -HUGE_VAL, NAN});

using Exact = long double (*)(long double);
const std::map<std::string, Exact>& exact_functions() {
  static const std::map<std::string, Exact> kAll{
      {"exp2", std::exp2}, {"expm1", std::expm1},
      {"log2", std::log2}, {"log1p", std::log1p},
      {"sin", std::sin},   {"cos", std::cos},
      {"erf", std::erf},   {"sigmoid", [](long double x) { return 1 / (1 + std::exp(-x)); }}};
  return kAll;
}

KW_ON_EVERY_ENGINE(Functions);

TEST_P(Functions, KeepZerosInfinitiesAndNans) {
  Reals rows;
  for (const double x : kSpecial) rows.push_back({x});
  for (const auto& function : exact_functions())
    for (const DType dtype : {f32, f64})
      expect_within(3, options(), function.first, dtype, rows, [&](double x, double) { return function.second(x); });
}

TEST_P(Functions, OfNarrowFloatsAreAlmostCorrectlyRounded) {
  for (const DType dtype : {f16, bf16}) {
    Reals rows;
    for (uint64_t bits = 0; bits < 65536; bits += 3) rows.push_back({from_bits(bits, dtype).real()});
    for (const auto& function : exact_functions())
      expect_within(0.501, options(), function.first, dtype, rows,
                    [&](double x, double) { return function.second(x); });
  }
}

TEST_P(Functions, PowersOfTwoAreExact) {
  for (const auto& [dtype, least, most] : {std::tuple{f32, -149, 127}, {f64, -1074, 1023}}) {
    Reals exponents, powers;
    for (int n = least; n <= most; ++n) {
      exponents.push_back({static_cast<double>(n)});
      powers.push_back({std::ldexp(1, n)});
    }
    expect_within(0, options(), "exp2", dtype, exponents,
                  [](double x, double) { return std::ldexp(1, static_cast<int>(x)); });
    expect_within(0, options(), "log2", dtype, powers, [](double x, double) { return std::ilogb(x); });
  }
}

TEST_P(Functions, SinesKeepTheirBoundBesideTheirZeros) {
  Random random(1);
  Reals rows;
  for (int i = 0; i < 20'000; ++i) {
    const double multiple = std::rint(std::ldexp(random.real(-1, 1), i % 24)) * (std::numbers::pi / 2);
    rows.push_back({i % 3 == 0 ? multiple : multiple * (1 + std::ldexp(random.real(-1, 1), -20 - i % 17))});
  }
  for (const DType dtype : {f32, f64})
    for (const char* name : {"sin", "cos"})
      expect_within(2, options(), name, dtype, rows, [&](double x, double) { return exact_functions().at(name)(x); });
}

TEST_P(Functions, PowIsThatOfC) {
  for (const DType dtype : {bf16, f32, f64}) {
    Random random(2);
    Reals rows;
    for (const double x : kSpecial)
      for (const double y : kSpecial) rows.push_back({x, y});
    // Bases of every size and near 1, to powers that reach past both ends of the range.
    const int range = dtype == f64 ? 1080 : 152;
    for (int i = 0; i < 30'000; ++i) {
      const double x =
          i % 3 == 0 ? 1 + std::ldexp(random.real(-1, 1), -(i % 23)) : std::exp2(random.real(-range, range));
      const double y = random.real(-range, range) / std::log2(x);
      rows.push_back(i % 5 == 0 ? std::vector{-x, std::rint(y)} : std::vector{x, y});
    }
    const double ulps = GetParam() != "cuda" || dtype == bf16 ? 1 : dtype == f32 ? 4.5 : 2.5;
    expect_within(ulps, options(), "pow", dtype, rows, [](long double x, long double y) { return std::pow(x, y); });
  }
}

TEST_P(Functions, FmaRoundsOnce) {
  const auto fma_of = [&](DType dtype, double a, double b, double c) {
    return on_each_row(options(), "fma", dtype, {{Number::of_real(a), Number::of_real(b), Number::of_real(c)}})[0]
        .real();
  };
  EXPECT_EQ(fma_of(f32, 1 + FLT_EPSILON, 1 - FLT_EPSILON, -1), -0x1p-46);
  EXPECT_EQ(fma_of(f64, 1 + DBL_EPSILON, 1 - DBL_EPSILON, -1), -0x1p-104);
  EXPECT_EQ(fma_of(bf16, 1 + 0x1p-7, 1 - 0x1p-7, -1), -0x1p-14);
  // The product is a tie in float32, and a double would lose the addend that breaks it.
  EXPECT_EQ(fma_of(f32, 1 + 0x1p-12, 1 + 0x1p-12, 0x1p-80), 1 + 0x1p-11 + 0x1p-23);
}

TEST_P(Functions, FminFmaxAndRemAreThoseOfC) {
  Reals pairs;
  for (const double x : kSpecial)
    for (const double y : kSpecial)
      if (std::abs(x) > 0x1p-100 || std::abs(y) > 0x1p-100) pairs.push_back({x, y});  // C may give either of two zeros
  for (const DType dtype : {f16, f32, f64}) {
    expect_within(0, options(), "fmin", dtype, pairs, [](double x, double y) { return std::fmin(x, y); });
    expect_within(0, options(), "fmax", dtype, pairs, [](double x, double y) { return std::fmax(x, y); });
    expect_within(0, options(), "rem", dtype, pairs, [](double x, double y) { return std::fmod(x, y); });
  }
}

template <typename T>
void check_integers(const Options& options, DType dtype) {
  using Wide = std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>;
  constexpr T kLeast = std::numeric_limits<T>::min(), kMost = std::numeric_limits<T>::max();
  const std::vector<T> edges{0, 1, 2, 7, T(-1), T(-2), T(-7), kLeast, kLeast + 1, kMost, kMost / 3};
  std::vector<Row> rows;
  for (const T a : edges)
    for (const T b : edges) rows.push_back({number_from_integer(a, dtype), number_from_integer(b, dtype)});
  const auto high = on_each_row(options, "mulhi", dtype, rows), quotients = on_each_row(options, "quot", dtype, rows),
             rests = on_each_row(options, "rem", dtype, rows);
  for (size_t i = 0; i < rows.size(); ++i) {
    const Wide a = +edges[i / edges.size()], b = +edges[i % edges.size()];  // as numbers, if they are chars
    SCOPED_TRACE(fmt::format("{} {}, {}", name_of(dtype), a, b));
    ASSERT_EQ(T(high[i].integer()), T(a * b >> 8 * sizeof(T)));
    ASSERT_EQ(T(quotients[i].integer()), T(b == 0 ? 0 : a / b));
    ASSERT_EQ(T(rests[i].integer()), T(b == 0 ? a : a % b));
  }
}

TEST_P(Functions, MulhiQuotAndRemTakeEveryInteger) {
  check_integers<int8_t>(options(), i8);
  check_integers<uint16_t>(options(), u16);
  check_integers<int32_t>(options(), i32);
  check_integers<uint32_t>(options(), u32);
  check_integers<int64_t>(options(), i64);
  check_integers<uint64_t>(options(), u64);
  const Tensor x = vector_of(i32, {-7, 7, INT32_MIN});
  EXPECT_THAT(
      evaluate({x}, [](auto&, auto& t) { return concatenate({quot(t[0], 2), rem(t[0], -3), rem(t[0], 0)}, 0); }),
      ElementsAre(-3, 3, INT32_MIN / 2, -1, 1, -2, -7, 7, INT32_MIN));
}

// The known answers that the generator's authors publish with Random123.
TEST_P(Functions, PhiloxGivesTheKnownAnswers) {
  const auto words = [&](uint64_t key, const std::vector<double>& counter) {
    return evaluate({vector_of(u32, counter)}, [&](Builder&, const std::vector<Value>& x) {
      const auto word = [&](int i) { return x[0].slice({i}, {1}); };
      const std::vector<Value> four = philox(key, {word(0), word(1), word(2), word(3)});
      return concatenate({four.begin(), four.end()}, 0);
    });
  };
  EXPECT_THAT(words(0, {0, 0, 0, 0}), ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(words(UINT64_MAX, std::vector<double>(4, UINT32_MAX)),
              ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
  EXPECT_THAT(words(0x299f31d0'a4093822, {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}),
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

}  // namespace
}  // namespace kw::test
