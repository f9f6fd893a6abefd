#include "support.h"

namespace npu::tile_fwk::test {
namespace {

ON_BOTH_BACKENDS(Arithmetic);

TEST_P(Arithmetic, BroadcastsOnEitherSide) {
  const Data a = uniform(DT_FP32, {3, 1, 5});
  const Data b = uniform(DT_FP32, {4, 1}, 1, 2);
  const auto each = [&](const std::function<double(double, double)>& f) {
    return generate(DT_FP32, {3, 4, 5},
                    [&](const Shape& i) { return rounded(f(a(i[0], 0, i[2]), b(i[1], 0)), DT_FP32); });
  };
  EXPECT_TRUE(agree(apply({a, b}, [&](Tensors& t) { return Add(t[0], t[1]); }), each(std::plus<>())));
  EXPECT_TRUE(agree(apply({a, b}, [&](Tensors& t) { return Sub(t[0], t[1]); }), each(std::minus<>())));
  EXPECT_TRUE(agree(apply({a, b}, [&](Tensors& t) { return Mul(t[0], t[1]); }), each(std::multiplies<>())));
  EXPECT_TRUE(agree(apply({a, b}, [&](Tensors& t) { return Div(t[0], t[1], PrecisionType::HIGH_PRECISION); }),
                    each(std::divides<>())));
}

TEST_P(Arithmetic, MaximumAndMinimum) {
  const Data a{DT_FP16, {2, 2}, {1, -4, 3, 8}};
  const Data b{DT_FP16, {2}, {2, -5}};
  EXPECT_TRUE(agree(apply({a, b}, [&](Tensors& t) { return Maximum(t[0], t[1]); }), {DT_FP16, {2, 2}, {2, -4, 3, 8}}));
  EXPECT_TRUE(agree(apply({a}, [&](Tensors& t) { return Maximum(t[0], Element(DT_FP32, -1e9)); }), a));
  EXPECT_TRUE(agree(apply({a, b}, [&](Tensors& t) { return Minimum(t[0], t[1]); }), {DT_FP16, {2, 2}, {1, -5, 2, -5}}));
  EXPECT_TRUE(
      agree(apply({a}, [&](Tensors& t) { return Minimum(Maximum(t[0], Element(DT_FP32, 0)), Element(DT_INT32, 3UL)); }),
            {DT_FP16, {2, 2}, {1, 0, 3, 3}}));
}

TEST_P(Arithmetic, IntegersDivideTowardZeroAndUnsignedOnesCompareAsSuch) {
  EXPECT_TRUE(agree(apply({{DT_INT16, {3}, {-7, 7, -8}}}, [&](Tensors& t) { return Div(t[0], Element(DT_INT16, 2)); }),
                    {DT_INT16, {3}, {-3, 3, -4}}));
  const Data bytes{DT_UINT8, {3}, {200, 3, 255}};
  EXPECT_TRUE(agree(apply({bytes}, [&](Tensors& t) { return Maximum(t[0], Element(DT_UINT8, 130)); }),
                    {DT_UINT8, {3}, {200, 130, 255}}));
  EXPECT_TRUE(agree(apply({bytes}, [&](Tensors& t) { return Div(t[0], Element(DT_UINT8, 2)); }),
                    {DT_UINT8, {3}, {100, 1, 127}}));
  EXPECT_TRUE(agree(apply({bytes}, [&](Tensors& t) { return Amax(t[0]); }), {DT_UINT8, {1}, {255}}));
  EXPECT_TRUE(
      agree(apply({{DT_UINT32, {1}, {4e9}}}, [&](Tensors& t) { return Cast(t[0], DT_FP32); }), {DT_FP32, {1}, {4e9}}));
  const Data huge{DT_UINT64, {2}, {0x1p63, 5}};
  EXPECT_TRUE(agree(apply({huge}, [&](Tensors& t) { return Amax(t[0]); }), {DT_UINT64, {1}, {0x1p63}}));
  EXPECT_TRUE(agree(apply({huge}, [&](Tensors& t) { return Cast(t[0], DT_FP32); }), {DT_FP32, {2}, huge.values}));
  EXPECT_TRUE(agree(apply({bytes}, [&](Tensors& t) { return ArgSort(t[0]); }), {DT_INT32, {3}, {1, 0, 2}}));
}

TEST_P(Arithmetic, FunctionsOfOneOperand) {
  const Data x = uniform(DT_FP32, {2, 19}, 0.1, 9);
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return Exp(t[0]); }),
                    generate(DT_FP32, x.shape, [&](const Shape& i) { return std::exp(x.at(i)); }), 3e-7));
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return Sqrt(t[0]); }),
                    generate(DT_FP32, x.shape, [&](const Shape& i) { return std::sqrt(x.at(i)); }), 1e-7));
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return Reciprocal(t[0]); }),
                    generate(DT_FP32, x.shape, [&](const Shape& i) { return 1 / x.at(i); }), 1e-7));
  EXPECT_TRUE(agree(apply({{DT_BF16, {3}, {-2, 0, 5}}}, [&](Tensors& t) { return Abs(partly(t[0], {2})); }),
                    {DT_BF16, {2}, {2, 0}}));
}

TEST_P(Arithmetic, ReductionsSeeOnlyValidElements) {
  const Data x = counting(DT_FP32, {3, 4}, -20);
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return Amax(partly(t[0], {2, 3})); }), {DT_FP32, {2}, {-18, -14}}));
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return Sum(partly(t[0], {2, 3}), 0, true); }),
                    {DT_FP32, {1, 3}, {-36, -34, -32}}));
  EXPECT_TRUE(agree(apply({counting(DT_BF16, {4})}, [&](Tensors& t) { return Sum(t[0]); }), {DT_BF16, {1}, {6}}));
}

TEST_P(Arithmetic, CastModes) {
  const Data x{DT_FP32, {5}, {-2.5, -0.7, 0.5, 1.5, 2.7}};
  const std::map<CastMode, std::vector<double>> wanted{{CAST_NONE, {-2, 0, 0, 1, 2}},   {CAST_RINT, {-2, -1, 0, 2, 3}},
                                                       {CAST_ROUND, {-3, -1, 1, 2, 3}}, {CAST_FLOOR, {-3, -1, 0, 1, 2}},
                                                       {CAST_CEIL, {-2, 0, 1, 2, 3}},   {CAST_TRUNC, {-2, 0, 0, 1, 2}}};
  for (const auto& entry : wanted)
    EXPECT_TRUE(
        agree(apply({x}, [&](Tensors& t) { return Cast(t[0], DT_INT32, entry.first); }), {DT_INT32, {5}, entry.second}))
        << int{entry.first};
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return Cast(t[0], DT_FP32, CAST_FLOOR); }),
                    {DT_FP32, {5}, wanted.at(CAST_FLOOR)}));
  const Data tie{DT_FP32, {2}, {2049, 0.5}};
  EXPECT_TRUE(agree(apply({tie}, [&](Tensors& t) { return Cast(t[0], DT_FP32, CAST_RINT); }), tie));
  EXPECT_TRUE(agree(apply({tie}, [&](Tensors& t) { return Cast(t[0], DT_FP16); }), {DT_FP16, {2}, {2048, 0.5}}));
  EXPECT_TRUE(
      agree(apply({tie}, [&](Tensors& t) { return Cast(t[0], DT_FP16, CAST_ODD); }), {DT_FP16, {2}, {2050, 0.5}}));
  const Data wide{DT_FP16, {3}, {-300, 200, 300}};
  EXPECT_TRUE(agree(apply({wide}, [&](Tensors& t) { return Cast(t[0], DT_INT8, CAST_TRUNC, SaturationMode::ON); }),
                    {DT_INT8, {3}, {-128, 127, 127}}));
  EXPECT_TRUE(agree(apply({wide}, [&](Tensors& t) { return Cast(t[0], DT_UINT8, CAST_TRUNC, SaturationMode::ON); }),
                    {DT_UINT8, {3}, {0, 200, 255}}));
}

TEST_P(Arithmetic, Compare) {
  const Data a{DT_FP32, {3}, {1, 2, 3}};
  const std::map<OpType, std::vector<double>> wanted{{OpType::EQ, {0, 1, 0}}, {OpType::NE, {1, 0, 1}},
                                                     {OpType::LT, {1, 0, 0}}, {OpType::LE, {1, 1, 0}},
                                                     {OpType::GT, {0, 0, 1}}, {OpType::GE, {0, 1, 1}}};
  for (const auto& entry : wanted)
    EXPECT_TRUE(agree(apply({a, filled(DT_FP32, {3}, 2)},
                            [&](Tensors& t) { return Compare(t[0], t[1], entry.first, OutType::BOOL); }),
                      {DT_BOOL, {3}, entry.second}));
  const Data x = counting(DT_FP16, {1, 16});
  EXPECT_TRUE(
      agree(apply({x}, [&](Tensors& t) { return Compare(t[0], Element(DT_FP16, 9), OpType::LE, OutType::BIT); }),
            {DT_UINT8, {1, 2}, {0xFF, 0x03}}));
  EXPECT_TRUE(agree(
      apply({x},
            [&](Tensors& t) { return Compare(Element(DT_FP16, 0), partly(t[0], {1, 3}), OpType::LT, OutType::BIT); }),
      {DT_UINT8, {1, 1}, {0x06}}));
}

TEST_P(Arithmetic, Where) {
  const Data x = counting(DT_FP32, {2, 8}, 1);
  const Data truths{DT_BOOL, {2, 1}, {1, 0}};
  EXPECT_TRUE(agree(apply({truths, x}, [&](Tensors& t) { return Where(t[0], t[1], Element(DT_FP32, -1)); }),
                    generate(DT_FP32, x.shape, [&](const Shape& i) { return i[0] == 0 ? x.at(i) : -1; })));
  EXPECT_TRUE(
      agree(apply({truths}, [&](Tensors& t) { return Where(t[0], Element(DT_INT32, 4), Element(DT_INT32, 5)); }),
            {DT_INT32, {2, 1}, {4, 5}}));
  const Data bits{DT_UINT8, {2, 1}, {0x81, 0x02}};
  EXPECT_TRUE(agree(apply({bits, x}, [&](Tensors& t) { return Where(t[0], Element(DT_FP32, 0), t[1]); }),
                    {DT_FP32, {2, 8}, {0, 2, 3, 4, 5, 6, 7, 0, 9, 0, 11, 12, 13, 14, 15, 16}}));
  EXPECT_TRUE(
      agree(apply({bits, x}, [&](Tensors& t) { return Where(t[0], partly(t[1], {2, 2}), Element(DT_FP32, 0)); }),
            {DT_FP32, {2, 2}, {1, 0, 0, 10}}));
}

TEST_P(Arithmetic, TopKGivesTheBestValidElementsFirst) {
  const Data x{DT_FP32, {2, 5}, {3, 9, -1, 4, 99, 7, 2, 8, 5, -99}};
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return std::get<0>(TopK(partly(t[0], {2, 4}), 2)); }),
                    {DT_FP32, {2, 2}, {9, 4, 8, 7}}));
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return std::get<1>(TopK(t[0], 3, -1, false)); }),
                    {DT_INT32, {2, 3}, {2, 0, 3, 4, 1, 3}}));
}

TEST_P(Arithmetic, ArgSortIsStable) {
  const Data x{DT_FP16, {2, 4}, {2, 1, 2, 1, 0, 5, 2, 5}};
  EXPECT_TRUE(
      agree(apply({x}, [&](Tensors& t) { return ArgSort(t[0]); }), {DT_INT32, {2, 4}, {1, 3, 0, 2, 0, 2, 1, 3}}));
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return ArgSort(t[0], 0, true); }),
                    {DT_INT32, {2, 4}, {0, 1, 0, 1, 1, 0, 1, 0}}));
}

}  // namespace
}  // namespace npu::tile_fwk::test
