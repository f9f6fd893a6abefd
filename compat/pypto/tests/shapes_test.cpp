#include "support.h"

namespace npu::tile_fwk::test {
namespace {

ON_BOTH_BACKENDS(Shapes);

TEST_P(Shapes, ViewClipsToTheValidShapeOfItsSource) {
  const Data x = counting(DT_FP32, {5, 4});
  EXPECT_TRUE(
      agree(apply({x}, [&](Tensors& t) { return View(t[0], {4, 2}, {3, 1}); }), {DT_FP32, {2, 2}, {13, 14, 17, 18}}));
  EXPECT_THAT(apply({x}, [&](Tensors& t) { return View(t[0], {4, 2}, Shape{9, 0}); }).shape, ElementsAre(0, 2));
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return View(partly(t[0], {3, 4}), {4, 1}, {1, 0}); }),
                    {DT_FP32, {2, 1}, {4, 8}}));
  // A Reshape of an input stays in memory, and is clipped all the same.
  EXPECT_TRUE(
      agree(apply({x}, [&](Tensors& t) { return View(Reshape(t[0], {20}, {7}), {4}, {5}); }), {DT_FP32, {2}, {5, 6}}));
}

TEST_P(Shapes, AnExplicitValidShapeIsNotClippedAndPaddingIsPoisoned) {
  const Data x = counting(DT_FP32, {5});
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return View(partly(t[0], {2}), {4}, {3}, {1}); }),
                    {DT_FP32, {3}, {1, NAN, NAN}}));
}

TEST_P(Shapes, ReshapeIsValidEverywhereUnlessTold) {
  const Data x = counting(DT_FP32, {2, 3});
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return Reshape(partly(t[0], {2, 2}), {-1, 2}); }),
                    {DT_FP32, {3, 2}, {0, 1, NAN, 3, 4, NAN}}));
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return Reshape(partly(t[0], {1, 3}), Shape{6}, {3}); }),
                    {DT_FP32, {3}, {0, 1, 2}}));
}

TEST_P(Shapes, AssembleWritesValidBoxesInOrder) {
  const Data got = apply({counting(DT_INT32, {2, 2}, 1)}, [](Tensors& t) {
    Tensor whole = Full(0, DT_INT32, {2, 4});
    Assemble({{t[0], {0, 0}}, {t[0], {0, 1}}}, whole);
    Assemble(partly(t[0], {1, 1}), {1, 3}, whole);
    return whole;
  });
  EXPECT_TRUE(agree(got, {DT_INT32, {2, 4}, {1, 1, 2, 0, 3, 3, 4, 1}}));
}

TEST_P(Shapes, TransposeSwapsTwoAxesAndTheirValidExtents) {
  const Data x = counting(DT_FP16, {2, 3, 1, 4, 5});
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return Transpose(partly(t[0], {2, 2, 1, 4, 3}), {1, -1}); }),
                    generate(DT_FP16, {2, 3, 1, 4, 2}, [&](const Shape& i) { return x(i[0], i[4], 0, i[3], i[1]); })));
  EXPECT_THAT(error_of([&] { apply({x}, [&](Tensors& t) { return Transpose(t[0], {0, 2, 1}); }); }),
              HasSubstr("not a permutation"));
}

TEST_P(Shapes, CatKeepsPaddingInPlace) {
  const Data x = counting(DT_FP32, {2, 2});
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return Cat({partly(t[0], {2, 1}), t[0]}, -1); }),
                    {DT_FP32, {2, 4}, {0, NAN, 0, 1, 2, NAN, 2, 3}}));
  EXPECT_TRUE(
      agree(apply({x}, [&](Tensors& t) { return Cat({t[0], t[0]}, 0); }), {DT_FP32, {4, 2}, {0, 1, 2, 3, 0, 1, 2, 3}}));
}

TEST_P(Shapes, UnsqueezeKeepsTheValidShape) {
  const Data x = counting(DT_INT8, {1, 3});
  EXPECT_TRUE(
      agree(apply({x}, [&](Tensors& t) { return Unsqueeze(partly(t[0], {1, 2}), -1); }), {DT_INT8, {1, 2, 1}, {0, 1}}));
  EXPECT_THAT(apply({x}, [&](Tensors& t) { return Unsqueeze(partly(t[0], {0, 2}), 0); }).shape, ElementsAre(1, 0, 2));
}

TEST_P(Shapes, Expand) {
  const Data x = counting(DT_BF16, {2, 1}, 5);
  EXPECT_TRUE(
      agree(apply({x}, [&](Tensors& t) { return Expand(t[0], {2, 3}); }), {DT_BF16, {2, 3}, {5, 5, 5, 6, 6, 6}}));
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return Expand(t[0], {2, 3}, {1, 2}); }), {DT_BF16, {1, 2}, {5, 5}}));
}

TEST_P(Shapes, AssignIsACopyWithTheValidShape) {
  const Data got = apply({counting(DT_FP32, {4})}, [](Tensors& t) {
    Tensor original = partly(t[0], {3});
    Tensor copy = Assign(original);
    Assemble(Full(9, DT_FP32, {1}), {0}, original);
    return copy;
  });
  EXPECT_TRUE(agree(got, {DT_FP32, {3}, {0, 1, 2}}));
}

TEST_P(Shapes, FullTakesAnElementOrAScalar) {
  EXPECT_TRUE(agree(apply({}, [](Tensors&) { return Full(Element(DT_FP32, 0.1), DT_FP16, {2, 3}, {1, 2}); }),
                    filled(DT_FP16, {1, 2}, rounded(0.1, DT_FP16))));
  EXPECT_TRUE(
      agree(apply({{DT_INT32, {1}, {7}}}, [&](Tensors& t) { return Full(GetTensorData(t[0], {0}) * 2, DT_FP32, {3}); }),
            filled(DT_FP32, {3}, 14)));
}

TEST_P(Shapes, ViewReinterpretsBytes) {
  const Data floats{DT_FP32, {1, 2}, {1, -2}};  // 0x3F800000 and 0xC0000000
  EXPECT_TRUE(agree(apply({floats}, [&](Tensors& t) { return View(t[0], DT_UINT8); }),
                    {DT_UINT8, {1, 8}, {0, 0, 0x80, 0x3F, 0, 0, 0, 0xC0}}));
  EXPECT_TRUE(agree(apply({floats}, [&](Tensors& t) { return View(partly(t[0], {1, 1}), DT_BF16); }),
                    {DT_BF16, {1, 2}, {0, 1}}));
  EXPECT_TRUE(agree(apply({floats}, [&](Tensors& t) { return View(t[0], DT_UINT32); }),
                    {DT_UINT32, {1, 2}, {0x3F800000, 0xC0000000}}));
  const Data bytes{DT_INT8, {2, 4}, {0, 0x3C, 0, -0x40, 0, 0x40, 0, 0x42}};
  EXPECT_TRUE(agree(apply({bytes}, [&](Tensors& t) { return View(t[0], DT_FP16); }), {DT_FP16, {2, 2}, {1, -2, 2, 3}}));
  EXPECT_TRUE(agree(apply({bytes}, [&](Tensors& t) { return View(partly(t[0], {2, 3}), DT_FP16); }),
                    {DT_FP16, {2, 1}, {1, 2}}));
  EXPECT_TRUE(agree(apply({{DT_INT32, {2}, {-1, 1}}}, [&](Tensors& t) { return View(t[0], DT_INT64); }),
                    {DT_INT64, {1}, {0x1FFFFFFFF}}));
}

}  // namespace
}  // namespace npu::tile_fwk::test
