#include <bit>
#include <cmath>

#include "numeric/number.h"
#include "support.h"
#include "support/random.h"

namespace kw::test {
namespace {

double rounded(double value, DType to, Round mode, bool saturate = false, DType from = f32) {
  return to_double(cast(number_from_real(value, from), from, to, {mode, saturate}), to);
}

TEST(Rounding, ModesTakeTheRightNeighbour) {
  const auto in_each_mode = [](double value, DType to) {
    std::vector<double> results;
    for (const Round mode : std::span(kAllRounds).first(7)) results.push_back(rounded(value, to, mode));
    return results;
  };
  // none, rint, floor, ceil, round, trunc, odd
  EXPECT_THAT(in_each_mode(2.5, i32), ElementsAre(2, 2, 2, 3, 3, 2, 3));
  EXPECT_THAT(in_each_mode(-3.5, i8), ElementsAre(-4, -4, -4, -3, -4, -3, -3));
  EXPECT_THAT(in_each_mode(2049, f16), ElementsAre(2048, 2048, 2048, 2050, 2050, 2048, 2050));
  EXPECT_THAT(in_each_mode(-1.25, f32), ElementsAre(-1.25, -1, -2, -1, -1, -1, -1));
  EXPECT_THAT(in_each_mode(1e6, f16), ElementsAre(HUGE_VAL, HUGE_VAL, 65504, HUGE_VAL, HUGE_VAL, 65504, 65504));
  EXPECT_EQ(rounded(0x1p24 + 1, f32, Round::ceil, false, i32), 0x1p24 + 2);
  EXPECT_EQ(rounded(-0x1p24 - 1, f32, Round::ceil, false, i64), -0x1p24);
}

TEST(Rounding, OverflowAndSaturation) {
  EXPECT_EQ(rounded(300, i8, Round::rint), 44);
  EXPECT_EQ(rounded(300, i8, Round::rint, true), 127);
  EXPECT_EQ(rounded(300, i8, Round::none, true, i32), 127);
  EXPECT_EQ(rounded(-HUGE_VAL, i8, Round::rint), -128);
  EXPECT_EQ(rounded(NAN, i32, Round::rint), 0);
  EXPECT_EQ(rounded(464, f8e4m3, Round::rint), 448);
  EXPECT_TRUE(std::isnan(rounded(464.01, f8e4m3, Round::rint)));
  EXPECT_EQ(rounded(61439, f8e5m2, Round::rint), 57344);
  EXPECT_EQ(rounded(61440, f8e5m2, Round::rint), HUGE_VAL);
  EXPECT_EQ(rounded(-HUGE_VAL, f8e4m3, Round::rint, true), -448);
  EXPECT_EQ(Number::of_real(rounded(-NAN, f16, Round::rint, true)), Number::of_real(0));
  EXPECT_EQ(rounded(HUGE_VAL, f32, Round::none, true, f16), HUGE_VAL);
}

TEST(HiFloat8, CodesAndRounding) {
  for (const auto& [code, value] : std::map<uint64_t, double>{
           {0x01, 0x1p-22}, {0x08, 1}, {0x10, 2}, {0x18, 0.5}, {0x6E, 32768}, {0x7E, 0x1p-15}, {0xEF, -HUGE_VAL}})
    EXPECT_EQ(from_bits(code, hif8).real(), value);
  for (uint64_t code = 0; code < 256; ++code) EXPECT_EQ(to_bits(from_bits(code, hif8), hif8), code);
  EXPECT_EQ(to_bits(number_from_real(-0.0, hif8), hif8), 0U);
  EXPECT_EQ(rounded(40959, hif8, Round::round), 32768);
  EXPECT_EQ(rounded(40960, hif8, Round::round), HUGE_VAL);
  EXPECT_EQ(rounded(0x1p-23, hif8, Round::round), 0x1p-22);
  // The documented rule moves exact values, whose threshold is 0.
  EXPECT_EQ(rounded(16, hif8, Round::hybrid), 20);
  EXPECT_EQ(rounded(32768, hif8, Round::hybrid), HUGE_VAL);
  EXPECT_EQ(rounded(8, hif8, Round::hybrid), 8);
  EXPECT_EQ(rounded(16, hif8, Round::hybrid, false, f16), 16);
  EXPECT_EQ(rounded(17, hif8, Round::hybrid, false, f16), 20);
}

TEST(Rounding, AModeWithoutMeaningIsRefusedAtItsLine) {
  Builder k("refused");
  const Value tile = k.zeros(i32, {4});
  const std::string error = error_of([&] { tile.to(i8, Round::floor, Saturation::on); });
  EXPECT_THAT(error, AllOf(at_line(__LINE__ - 1), HasSubstr("`floor` has no meaning for int32 to int8")));
  EXPECT_THAT(error_of([&] { tile.to(f32, static_cast<Round>(-1), Saturation::on); }), HasSubstr("no such mode"));
  EXPECT_THAT(error_of([&] { tile.bitcast(f16); }), HasSubstr("the same size"));
}

/// Every value of a type up to 16 bits. Of a wider one, ties and their neighbours at every place of every binade.
std::vector<uint64_t> patterns(DType dtype) {
  const auto width = static_cast<int>(8 * size_of(dtype));
  std::vector<uint64_t> all(width <= 16 ? size_t{1} << width : 0);
  std::iota(all.begin(), all.end(), 0);
  if (width <= 16) return all;
  Random random(4);
  const auto add_ties = [&](uint64_t leading, int places) {
    for (int place = 0; place < places; ++place) {
      const uint64_t above = (uint64_t{1} << places) - (uint64_t{2} << place);
      for (const uint64_t kept : {uint64_t{0}, above, above & (above - 1), above & random.integer(0, INT64_MAX - 1)})
        for (const int nudge : {-1, 0, 1}) all.push_back((leading | kept | uint64_t{1} << place) + nudge);
    }
    all.insert(all.end(), {leading - 1, leading, leading + 1});
  };
  for (uint64_t top = 0; dtype == f32 && top < 512; ++top) add_ties(top << 23, 23);
  // Of float64, the binades in which another type's range begins or ends.
  for (const int binade :
       {-1023, -150, -149, -127, -126, -25, -15, -10, -1, 0, 7, 8, 15, 16, 31, 32, 52, 63, 64, 127, 128, 1024})
    for (uint64_t sign = 0; dtype == f64 && sign < 2; ++sign) add_ties((sign << 11 | (binade + 1023)) << 52, 52);
  for (int bit = 0; is_integer(dtype) && bit < width; ++bit) add_ties(uint64_t{1} << bit, bit);
  for (size_t i = all.size(); is_signed_integer(dtype) && i-- > 0;) all.push_back(-all[i]);
  return all;
}

std::vector<Rounding> legal_roundings(DType from, DType to) {
  std::vector<Rounding> all;
  for (const Round mode : kAllRounds)
    if (!objection_to(mode, from, to)) all.insert(all.end(), {{mode, false}, {mode, true}});
  return all;
}

/// A row for each rounding, and a last one for the default.
Tensor cast_in_every_way(const Tensor& x, DType to, const std::vector<Rounding>& roundings, const Options& options) {
  constexpr int64_t kStep = 1000;
  const Shape shape{std::ssize(roundings) + 1, round_up(x.count(), kStep)};
  Builder k("casts");
  const TensorRef in = k.input("x", x.dtype(), {x.count()});
  const TensorRef out = k.inout("y", to, {shape[0], shape[1]});
  for (const Value i : k.parallel(0, x.count(), kStep)) {
    const Value tile = in.load({i}, {kStep});
    int64_t row = 0;
    for (const auto [mode, saturate] : roundings)
      out.store({row++, i}, tile.to(to, mode, saturate ? Saturation::on : Saturation::off));
    out.store({row, i}, tile.to(to));
  }
  Tensor y = Tensor::zeros(to, shape);
  compile(k.finish(), options)(x, y);
  return y;
}

Number number_at(const Tensor& tensor, int64_t position) {
  const double value = tensor.get(position);
  if (std::isnan(value)) return Number::of_real(std::copysign(NAN, value));  // its payload is not defined
  return read_number(static_cast<const std::byte*>(tensor.data()) + position * size_of(tensor.dtype()), tensor.dtype());
}

using Casts = testing::TestWithParam<DType>;
INSTANTIATE_TEST_SUITE_P(From, Casts, testing::ValuesIn(kAllDTypes),
                         [](const auto& info) { return std::string(name_of(info.param)); });

TEST_P(Casts, EveryInstructionSetGivesTheInterpretersBitsInEveryMode) {
  const DType from = GetParam();
  const std::vector<uint64_t> bits = patterns(from);
  const Tensor x = Tensor::zeros(from, {std::ssize(bits)});
  for (int64_t i = 0; i < x.count(); ++i)
    std::memcpy(static_cast<std::byte*>(x.mutable_data()) + i * size_of(from), &bits[i], size_of(from));
  for (const DType to : kAllDTypes) {
    const std::vector<Rounding> roundings = legal_roundings(from, to);
    const Tensor wanted = cast_in_every_way(x, to, roundings, kInterpreter);
    for (const std::string isa : {"generic", "avx2", "avx512", "cuda"}) {  // one of each vector width, and a GPU
      const Tensor got =
          cast_in_every_way(x, to, roundings, isa == "cuda" ? on_gpu() : Options{.isa = isa, .cache = false});
      if (same_bits(got, wanted)) continue;
      for (int64_t i = 0; i < got.count(); ++i)
        if (number_at(got, i) != number_at(wanted, i))
          FAIL() << fmt::format("{:#x} to {} in way {} on `{}` is {}, not {}", bits[i % got.shape()[1]], name_of(to),
                                i / got.shape()[1], isa, got.get(i), wanted.get(i));
    }
  }
}

KW_ON_EVERY_ENGINE(Formats8);

TEST_P(Formats8, AStatedRoundingIsNotFoldedAway) {
  const auto twice = [](auto&, auto& x) {
    const Value wide = x[0].to(f32);
    return concatenate(
        {wide.to(hif8, Round::hybrid, Saturation::on).to(f32), x[0].to(hif8, Round::hybrid, Saturation::on).to(f32),
         wide.to(f32, Round::floor, Saturation::off), wide.to(f32, Round::ceil, Saturation::off)},
        0);
  };
  EXPECT_THAT(evaluate({vector_of(f16, {16, 0.5})}, twice), ElementsAre(20, 0.5, 16, 0.5, 16, 0, 16, 1));
}

TEST_P(Formats8, TheGreatestOfNothingIsANumberWithoutInfinity) {
  EXPECT_THAT(evaluate({vector_of(f8e4m3, {1, 2})}, [](auto&, auto& x) { return amax(x[0].narrow(0, 0), 0); }),
              ElementsAre(-448));
}

TEST_P(Formats8, BitcastKeepsTheBits) {
  EXPECT_THAT(evaluate({vector_of(f32, {1, -2})}, [](auto&, auto& x) { return x[0].bitcast(i32); }),
              ElementsAre(0x3F800000, -0x40000000));
  EXPECT_THAT(evaluate({vector_of(i8, {0x7E, 0x01})}, [](auto&, auto& x) { return x[0].bitcast(f8e4m3); }),
              ElementsAre(448, 0x1p-9));
}

}  // namespace
}  // namespace kw::test
