// Long sums: floats stay accurate, and integers do not wrap.
#include "support.h"

namespace kw::test {
namespace {

Tensor all_equal(DType dtype, const Shape& shape, double value) {
  const Tensor one = vector_of(dtype, {value});
  Tensor tensor = Tensor::zeros(dtype, shape);
  for (int64_t i = 0; i < tensor.count(); ++i)
    std::memcpy(static_cast<std::byte*>(tensor.mutable_data()) + i * size_of(dtype), one.data(), size_of(dtype));
  return tensor;
}

auto within_share(double share, double wanted) { return testing::DoubleNear(wanted, share * wanted); }

KW_ON_EVERY_ENGINE(LongSums);

// Equal terms are the hard case, because they are all rounded the same way. One float would be off by 6e-4 here.
TEST_P(LongSums, ReductionsAndScansAlongEachAxisAreAccurate) {
  constexpr int64_t kLength = 60'001;
  for (const int axis : {0, 1}) {
    const Tensor x = all_equal(f32, axis == 0 ? Shape{kLength, 3} : Shape{2, 4 * kLength}, 0.1);
    const int64_t length = x.shape()[axis];
    const std::vector<double> totals =
        evaluate({x}, [&](auto&, auto& in) { return concatenate({cumsum(in[0], axis), sum(in[0], axis)}, axis); });
    for (int64_t i = 0; i < std::ssize(totals); ++i) {
      const int64_t terms = std::min(1 + (axis == 0 ? i / 3 : i % (length + 1)), length);
      ASSERT_THAT(totals[i], within_share(5e-6, x.get(0) * static_cast<double>(terms))) << axis << " " << i;
    }
  }
}

TEST_P(LongSums, NarrowIntegersAreSummedInATypeThatHoldsThem) {
  EXPECT_THAT(evaluate({all_equal(i16, {70'000}, 32767)}, [](auto&, auto& x) { return sum(x[0], 0); }),
              ElementsAre(70'000 * 32767.0));
}

KW_ON_EVERY_MULTIPLIER(DeepProducts);

TEST_P(DeepProducts, FloatsAreAccurateInEveryForm) {
  constexpr int64_t kDepth = 40'001;
  // Packed, sweeps and dots.
  for (const auto& [rows, along_depth] : {std::pair(13, false), {1, false}, {1, true}}) {
    const Tensor a = all_equal(bf16, {rows, kDepth}, 0.1);
    const Tensor b = all_equal(bf16, along_depth ? Shape{2, kDepth} : Shape{kDepth, 16}, 0.7);
    const auto product = [&, turned = along_depth](auto&, auto& x) {
      return matmul(x[0], turned ? x[1].transpose() : x[1]);
    };
    EXPECT_THAT(evaluate({a, b}, product), Each(within_share(4e-5, kDepth * a.get(0) * b.get(0)))) << rows;
  }
}

TEST_P(DeepProducts, AnInt64AddendCarriesPastInt32) {
  const auto carried = [](Builder& k, auto& x) {
    Value sums = k.full(i64, {5, 17}, INT32_MAX);
    for ([[maybe_unused]] const Value trip : k.range(3)) sums = matmul(x[0], x[1], sums);
    return sums;
  };
  EXPECT_THAT(evaluate({all_equal(u8, {5, 70}, 255), all_equal(i8, {70, 17}, 127)}, carried),
              Each(INT32_MAX + 3.0 * 70 * 255 * 127));
}

TEST(IntegerProducts, WidenOnlyWhereTheyCouldWrap) {
  Builder k("types");
  const auto type = [&](DType dtype, int64_t depth) {
    return matmul(k.zeros(dtype, {1, depth}), k.zeros(dtype, {depth, 1})).dtype();
  };
  EXPECT_THAT((std::array{type(i8, 131'071), type(u8, 33'025), type(i16, 1)}), Each(i32));
  EXPECT_THAT((std::array{type(i8, 131'072), type(u8, 33'026), type(i16, 2), type(i32, 1)}), Each(i64));
}

TEST(IntegerProducts, InPiecesStillNeedEqualInnerExtents) {
  Builder k("pieces");
  const Value a = k.zeros(i8, {1, upto(200'000, 131'072)}), b = k.zeros(i8, {200'000, 1});
  k.output("y", i64, {1, 1}).store({0, 0}, matmul(a, b));
  EXPECT_THAT(error_of([&] { compile(k.finish(), kCompiled)(Tensor::zeros(i64, {1, 1})); }),
              AllOf(at_line(__LINE__ - 2), HasSubstr("131072"), HasSubstr("200000")));
}

}  // namespace
}  // namespace kw::test
