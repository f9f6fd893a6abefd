#include "support.h"

namespace npu::tile_fwk::test {
namespace {

ON_BOTH_BACKENDS(Layers);

constexpr double kHalfStep = 1e-3;  // of FP16

TEST_P(Layers, RmsNormHasTwoEpsilonsAndDividesByTheStaticExtent) {
  const Data x = uniform(DT_FP32, {3, 20}, -4e-3, 4e-3);
  const Data gamma = uniform(DT_FP16, {20});
  const auto unit = [&](const Shape& i, int64_t valid, double epsilon) {
    return x.at(i) / std::sqrt(add_up(valid, [&](int64_t k) { return x(i[0], k) * x(i[0], k); }) / 20 + epsilon);
  };
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return RmsNorm(t[0]); }),
                    generate(DT_FP32, x.shape, [&](const Shape& i) { return unit(i, 20, 1e-6); }), 1e-6));
  EXPECT_TRUE(agree(apply({x, gamma}, [&](Tensors& t) { return RmsNorm(partly(t[0], {2, 9}), t[1]); }),
                    generate(DT_FP32, {2, 9}, [&](const Shape& i) { return unit(i, 9, 1e-5) * gamma(i[1]); }), 1e-6));
  // These squares overflow FP16.
  EXPECT_TRUE(agree(apply({filled(DT_FP16, {1, 4}, 1000)}, [&](Tensors& t) { return RmsNorm(t[0]); }),
                    filled(DT_FP16, {1, 4}, 1)));
}

TEST_P(Layers, Quant) {
  const Data x{DT_BF16, {2, 3}, {1, -2, 0.25, 127, 2.5, -3.5}};
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return std::get<0>(Quant(t[0])); }),
                    {DT_INT8, {2, 3}, {64, -127, 16, 127, 2, -4}}));
  EXPECT_TRUE(
      agree(apply({x}, [&](Tensors& t) { return std::get<1>(Quant(t[0])); }), {DT_FP32, {2, 1}, {2.0 / 127, 1}}, 1e-8));
  const Data smooth{DT_FP32, {1, 3}, {1, 0.5, 2}};
  EXPECT_TRUE(agree(apply({x, smooth}, [&](Tensors& t) { return std::get<0>(Quant(t[0], true, true, t[1])); }),
                    {DT_INT8, {2, 3}, {127, -127, 64, 127, 1, -7}}));
}

TEST_P(Layers, SigmoidLeavesItsOperandInFp32) {
  const Data x = uniform(DT_FP16, {9}, -6, 6);
  const Data got = apply({x}, [](Tensors& t) {
    Tensor result = Sigmoid(t[0]);
    EXPECT_EQ(t[0].GetDataType(), DT_FP32);
    return result;
  });
  EXPECT_TRUE(
      agree(got, generate(DT_FP16, x.shape, [&](const Shape& i) { return 1 / (1 + std::exp(-x.at(i))); }), kHalfStep));
}

TEST_P(Layers, SoftmaxSubtractsTheMaximum) {
  const Data x = uniform(DT_FP16, {2, 11}, 200, 205);
  const auto share = [&](const Shape& i) {
    return 1 / add_up(7, [&](int64_t k) { return std::exp(x(i[0], k) - x.at(i)); });
  };
  EXPECT_TRUE(agree(apply({x}, [&](Tensors& t) { return SoftmaxNew(partly(t[0], {2, 7})); }),
                    generate(DT_FP16, {2, 7}, share), kHalfStep));
}

TEST_P(Layers, RotateHalf) {
  EXPECT_TRUE(agree(apply({counting(DT_FP32, {2, 4}, 1)}, [&](Tensors& t) { return RotateHalf(t[0]); }),
                    {DT_FP32, {2, 4}, {-3, -4, 1, 2, -7, -8, 5, 6}}));
}

/// `angles` gives cos or sin for an index of `x`.
Data rotary(const Data& x, DataType dtype, const std::function<double(const Shape&, bool)>& angles) {
  const int64_t half = x.shape[3] / 2;
  return generate(dtype, x.shape, [&](const Shape& i) {
    const double even = x(i[0], i[1], i[2], i[3] % half * 2);
    const double odd = x(i[0], i[1], i[2], i[3] % half * 2 + 1);
    return i[3] < half ? even * angles(i, true) - odd * angles(i, false)
                       : odd * angles(i, true) + even * angles(i, false);
  });
}

TEST_P(Layers, RotaryEmbeddingV2) {
  const std::vector<Data> in{uniform(DT_BF16, {2, 3, 4, 8}), uniform(DT_BF16, {2, 3, 1, 8}),
                             uniform(DT_BF16, {2, 3, 8}), uniform(DT_BF16, {2, 3, 8})};
  for (const int which : {0, 1}) {
    const Data got = apply(in, [&](Tensors& t) {
      Tensors out{Tensor(DT_FP32, t[0].GetShape()), Tensor(DT_FP16, t[1].GetShape())};
      ApplyRotaryPosEmbV2(t[0], t[1], t[2], t[3], out[0], out[1]);
      return out[which];
    });
    EXPECT_TRUE(agree(
        got, rotary(in[which], DT_FP32, [&](const Shape& i, bool cos) { return in[cos ? 2 : 3](i[0], i[1], i[3]); }),
        1e-6));
  }
}

TEST_P(Layers, RotaryEmbeddingByPosition) {
  const std::vector<Data> in{uniform(DT_FP32, {2, 4, 3, 6}), uniform(DT_FP32, {2, 1, 3, 6}), uniform(DT_FP32, {9, 6}),
                             uniform(DT_FP32, {9, 6}), uniform(DT_INT32, {2, 3}, 0, 9)};
  for (const int which : {0, 1}) {
    const Data got = apply(in, [&](Tensors& t) {
      Tensors out(2);
      ApplyRotaryPosEmb(t[0], t[1], t[2], t[3], t[4], out[0], out[1]);
      return out[which];
    });
    EXPECT_TRUE(agree(
        got,
        rotary(in[which], DT_FP32, [&](const Shape& i, bool cos) { return in[cos ? 2 : 3](in[4](i[0], i[2]), i[3]); }),
        1e-6));
  }
}

TEST_P(Layers, MatmulTransposesAndSumsOverTheValidDepth) {
  const Data a = uniform(DT_FP16, {9, 9});
  const Data b = uniform(DT_FP16, {9, 9});
  for (const bool flip_a : {false, true}) {
    for (const bool flip_b : {false, true}) {
      const Data got = apply({a, b}, [&](Tensors& t) {
        return Matrix::Matmul(DT_FP32, partly(t[0], {flip_a ? 5 : 3, flip_a ? 3 : 5}),
                              partly(t[1], {flip_b ? 7 : 5, flip_b ? 5 : 7}), flip_a, flip_b);
      });
      const auto dot = [&](const Shape& i) {
        return add_up(
            5, [&](int64_t k) { return (flip_a ? a(k, i[0]) : a(i[0], k)) * (flip_b ? b(i[1], k) : b(k, i[1])); });
      };
      EXPECT_TRUE(agree(got, generate(DT_FP32, {3, 7}, dot), 1e-6));
    }
  }
}

TEST_P(Layers, BatchMatmulBroadcastsBatches) {
  const Data a = uniform(DT_INT8, {2, 1, 3, 20}, -128, 128);
  const Data b = uniform(DT_INT8, {1, 4, 5, 20}, -128, 128);
  const auto dot = [&](const Shape& i) {
    return add_up(20, [&](int64_t k) { return a(i[0], 0, i[2], k) * b(0, i[1], i[3], k); });
  };
  EXPECT_TRUE(agree(apply({a, b}, [&](Tensors& t) { return Matrix::BatchMatmul(DT_INT32, t[0], t[1], false, true); }),
                    generate(DT_INT32, {2, 4, 3, 5}, dot)));
  const Data x = counting(DT_BF16, {2, 1, 2});
  const Data bias{DT_FP32, {1, 1}, {-3}};
  EXPECT_TRUE(agree(
      apply({x, bias},
            [&](Tensors& t) { return Matrix::BatchMatmul(DT_BF16, t[0], t[0], {.biasTensor = t[1]}, false, true); }),
      {DT_BF16, {2, 1, 1}, {-2, 10}}));
}

TEST_P(Layers, TheEpilogueIsBiasThenReluThenAScaleOfTenBits) {
  const Data a = uniform(DT_INT8, {4, 16}, -9, 9);
  const Data b = uniform(DT_INT8, {16, 2}, -9, 9);
  const Data bias{DT_INT32, {1, 2}, {40, -15}};
  const Data words{DT_UINT64, {1, 2}, {0x1'3DCC'CCCD, 0xC000'0000}};  // 0.1 with other bits above it, and -2
  const std::array scales{0.0999755859375, -2.0};
  const auto activated = [&](const Shape& i) {
    return std::max(0.0, add_up(16, [&](int64_t k) { return a(i[0], k) * b(k, i[1]); }) + bias(0, i[1]));
  };
  const auto product = [&](DataType out, bool by_column) {
    return apply({a, b, bias, words}, [&](Tensors& t) {
      Matrix::MatmulExtendParam extra;
      extra.biasTensor = t[2];
      extra.reluType = Matrix::ReLuType::ReLu;
      if (by_column)
        extra.scaleTensor = t[3];
      else
        extra.scaleValue = 0.1F;
      return Matrix::Matmul(out, t[0], t[1], extra, false, false, false);
    });
  };
  EXPECT_TRUE(agree(product(DT_FP16, true), generate(DT_FP16, {4, 2}, [&](const Shape& i) {
                      return rounded(activated(i) * scales[i[1]], DT_FP16);
                    })));
  EXPECT_TRUE(agree(product(DT_FP16, false), generate(DT_FP16, {4, 2}, [&](const Shape& i) {
                      return rounded(activated(i) * scales[0], DT_FP16);
                    })));
  EXPECT_TRUE(agree(product(DT_INT8, true), generate(DT_INT8, {4, 2}, [&](const Shape& i) {
                      return std::max(-128.0, std::nearbyint(activated(i) * scales[i[1]]));
                    })));
  EXPECT_THAT(error_of([&] { product(DT_INT32, false); }), HasSubstr("DT_INT8 to DT_INT32 takes no scale"));
}

TEST_P(Layers, TransModeRoundsOperandsToTf32) {
  const Data a{DT_FP32, {3, 1}, {2049, 2051, 2048.5}};
  const auto product = [&](Matrix::TransMode mode) {
    return apply({a, filled(DT_FP32, {1, 1}, 1)},
                 [&](Tensors& t) { return Matrix::Matmul(DT_FP32, t[0], t[1], {.transMode = mode}); })
        .values;
  };
  EXPECT_EQ(product(Matrix::TransMode::CAST_NONE), a.values);
  EXPECT_THAT(product(Matrix::TransMode::CAST_RINT), ElementsAre(2048, 2052, 2048));
  EXPECT_THAT(product(Matrix::TransMode::CAST_ROUND), ElementsAre(2050, 2052, 2048));
}

TEST_P(Layers, NzChangesTheHostsBytesAndNotTheMathematics) {
  const Data a = uniform(DT_FP16, {5, 18}, -3, 3);
  const Data b = uniform(DT_FP16, {18, 20}, -3, 3);
  // [N1, M1, 16, C0], with a C0 of 16.
  const auto blocked = [](const Data& nd) {
    return generate(DT_FP16, {2, (nd.shape[0] + 15) / 16, 16, 16},
                    [&](const Shape& i) {
                      const Shape index{i[1] * 16 + i[2], i[0] * 16 + i[3]};
                      return index[0] < nd.shape[0] && index[1] < nd.shape[1] ? nd.at(index) : 0;
                    })
        .values;
  };
  const Tensor left = a.describe();
  const Tensor right = b.describe(TileOpFormat::TILEOP_NZ);
  Tensor out(DT_FP16, {5, 20}, "out", TileOpFormat::TILEOP_NZ);
  FUNCTION("nz", {left, right}, {out}) {
    Tensor local(DT_FP16, {18, 20}, "local", TileOpFormat::TILEOP_NZ);
    Assemble(Reshape(Reshape(right, {360}), {18, 20}), {0, 0}, local);
    out = Matrix::Matmul(DT_FP16, left, local, false, false, true);
  }
  const std::vector<double> weights = blocked(b);
  const RawTensorDataPtr result = RawTensorData::CreateConstantTensor<float16>(out, 0);
  DevFuncRunner::Run(
      Program::GetInstance().GetLastFunction(),
      {buffer_of(a), RawTensorData::CreateTensor(right, std::vector<float16>(weights.begin(), weights.end()))},
      {result}, {.backend = GetParam()});
  const Data product = generate(
      DT_FP16, {5, 20}, [&](const Shape& i) { return add_up(18, [&](int64_t k) { return a(i[0], k) * b(k, i[1]); }); });
  EXPECT_TRUE(agree(contents_of(*result), {DT_FP16, {5, 20}, blocked(product)}, kHalfStep));
}

}  // namespace
}  // namespace npu::tile_fwk::test
