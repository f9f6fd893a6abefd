#include "support.h"

namespace npu::tile_fwk::test {
namespace {

ON_BOTH_BACKENDS(Indexing);

TEST_P(Indexing, GatherTakesWholeSlices) {
  const Data x = counting(DT_FP32, {3, 4, 5});
  const Data indices{DT_INT32, {2, 2}, {2, 0, 2, 1}};
  EXPECT_TRUE(
      agree(apply({x, indices}, [&](Tensors& t) { return TensorIndex(t[0], t[1]); }),
            generate(DT_FP32, {2, 2, 4, 5}, [&](const Shape& i) { return x(indices(i[0], i[1]), i[2], i[3]); })));
  EXPECT_TRUE(agree(apply({x, indices}, [&](Tensors& t) { return Gather(t[0], partly(t[1], {2, 1}), 1); }),
                    generate(DT_FP32, {3, 2, 1, 5}, [&](const Shape& i) { return x(i[0], 2, i[3]); })));
  EXPECT_TRUE(
      agree(apply({x, indices}, [&](Tensors& t) { return Gather(partly(t[0], {2, 4, 5}), t[1], -1); }),
            generate(DT_FP32, {2, 4, 2, 2}, [&](const Shape& i) { return x(i[0], i[1], indices(i[2], i[3])); })));
}

TEST_P(Indexing, GatherElements) {
  const Data x = uniform(DT_BF16, {4, 6});
  const Data indices = uniform(DT_INT64, {3, 5}, 0, 4);
  EXPECT_TRUE(agree(apply({x, indices}, [&](Tensors& t) { return GatherElements(t[0], t[1], -1); }),
                    generate(DT_BF16, {3, 5}, [&](const Shape& i) { return x(i[0], indices.at(i)); })));
  EXPECT_TRUE(agree(apply({x, indices}, [&](Tensors& t) { return GatherElements(t[0], t[1], 0); }),
                    generate(DT_BF16, {3, 5}, [&](const Shape& i) { return x(indices.at(i), i[1]); })));
}

TEST_P(Indexing, PagedGathers) {
  const std::vector<Data> in{
      counting(DT_FP16, {12, 6}), {DT_INT32, {1, 4}, {5, 0, 11, -99}}, {DT_INT32, {1, 3}, {2, 0, 1}}};
  const std::array rows{1, 8, 7};
  EXPECT_TRUE(
      agree(apply(in, [&](Tensors& t) { return experimental::GatherInUB(t[0], partly(t[1], {1, 3}), t[2], 4, -2); }),
            generate(DT_FP16, {3, 6}, [&](const Shape& i) { return in[0](rows[i[0]], i[1]); })));
  const auto narrow = [&](Tensors& t) {
    return experimental::GatherInL1<true, true>(t[0], partly(t[1], {1, 3}), t[2], 4, 2);
  };
  EXPECT_TRUE(
      agree(apply(in, narrow), generate(DT_FP16, {3, 2}, [&](const Shape& i) { return in[0](rows[i[0]], i[1]); })));
}

TEST_P(Indexing, ScatterLeavesItsOperandAlone) {
  const std::vector<Data> in{
      counting(DT_FP32, {2, 3}, 1), {DT_INT32, {2, 2}, {2, 0, 1, 1}}, counting(DT_FP32, {2, 3}, 10)};
  EXPECT_THAT(apply(in, [&](Tensors& t) { return Scatter(t[0], t[1], t[2], 1); }).values,
              ElementsAre(11, 2, 10, 4, 14, 6));
  EXPECT_THAT(apply(in, [&](Tensors& t) { return Scatter(t[0], t[1], t[2], -1, ScatterMode::ADD); }).values,
              ElementsAre(12, 2, 13, 4, 32, 6));
  EXPECT_THAT(
      apply(in,
            [&](Tensors& t) { return Sub(Scatter(t[0], t[1], Element(DT_FP32, 3), 1, ScatterMode::MULTIPLY), t[0]); })
          .values,
      ElementsAre(2, 0, 6, 0, 40, 0));
}

TEST_P(Indexing, IndexPutWritesInPlace) {
  const std::vector<Data> in{filled(DT_INT32, {2, 2, 2}, 1),
                             {DT_INT32, {3}, {1, 0, 1}},
                             {DT_INT32, {3}, {0, 1, 0}},
                             counting(DT_INT32, {3, 2}, 10)};
  for (const bool accumulate : {false, true}) {
    Tensors t;
    std::ranges::transform(in, std::back_inserter(t), [](const Data& data) { return data.describe(); });
    FUNCTION("put", {t[0], t[1], t[2], t[3]}, {}) { IndexPut_(t[0], {t[1], t[2]}, t[3], accumulate); }
    EXPECT_EQ(run(in)[0].values, (accumulate ? std::vector<double>{1, 1, 13, 14, 25, 27, 1, 1}
                                             : std::vector<double>{1, 1, 12, 13, 14, 15, 1, 1}));
  }
}

TEST_P(Indexing, GetTensorDataSeesEarlierWritesAndUnsignedInputs) {
  const Data got = apply({{DT_UINT8, {1, 2}, {0, 250}}}, [](Tensors& t) {
    Tensor cells = Full(0, DT_INT32, {3});
    SetTensorData(GetTensorData(t[0], {0, 1}), {0}, cells);
    SetTensorData(GetTensorData(cells, {0}) + 1, {2}, cells);
    SetTensorData(GetTensorData(Add(cells, cells), {2}), {1}, cells);
    return cells;
  });
  EXPECT_THAT(got.values, ElementsAre(250, 502, 251));
}

class CacheWrites : public Backends {
 protected:
  /// The cache afterwards, which the input, the output and the returned tensor must all show.
  static Data updated(const Data& cache, const Data& slots, const Data& rows, const std::string& mode, int page_size) {
    const Tensor in = cache.describe();
    const Tensor index = slots.describe();
    const Tensor source = rows.describe();
    Tensor copy = cache.describe();
    Tensor out = cache.describe();
    FUNCTION("write", {in, index, source}, {copy}, {{out, in}}) {
      out = ScatterUpdate(in, index, source, -2, mode, page_size);
      copy = out;
    }
    const std::vector<Data> after = run({cache, slots, rows, cache, cache});
    EXPECT_TRUE(agree(after[3], after[0]));
    EXPECT_TRUE(agree(after[4], after[0]));
    return after[0];
  }

  /// Which of `kSlots` it is, or -1.
  static int64_t row_for(int64_t slot) {
    const auto found = std::ranges::find(kSlots, slot);
    return found == kSlots.end() ? -1 : found - kSlots.begin();
  }
  static constexpr std::array<int64_t, 4> kSlots{7, 0, 5, 10};
  const Data slots{DT_INT64, {2, 2}, {kSlots.begin(), kSlots.end()}};
};
INSTANTIATE_TEST_SUITE_P(On, CacheWrites, testing::Values(kw::Backend::interp, kw::Backend::cpu));

TEST_P(CacheWrites, RowsOfSlots) {
  const Data rows = counting(DT_BF16, {4, 3});
  EXPECT_TRUE(agree(
      updated(filled(DT_BF16, {12, 3}, -1), slots, rows, "PA_BSND", 4),
      generate(DT_BF16, {12, 3}, [&](const Shape& i) { return row_for(i[0]) < 0 ? -1 : rows(row_for(i[0]), i[1]); })));
}

TEST_P(CacheWrites, Pages) {
  const auto element = [&](const Shape& i) {
    return row_for(i[0] * 4 + i[1]) < 0 ? -1 : row_for(i[0] * 4 + i[1]) * 3 + i[3];
  };
  EXPECT_TRUE(agree(updated(filled(DT_INT8, {3, 4, 1, 3}, -1), slots, counting(DT_INT8, {2, 2, 1, 3}), "PA_BSND", 4),
                    generate(DT_INT8, {3, 4, 1, 3}, element)));
}

TEST_P(CacheWrites, BlockedPages) {
  const auto element = [&](const Shape& i) {
    return row_for(i[0] * 4 + i[2]) < 0 ? -1 : row_for(i[0] * 4 + i[2]) * 32 + i[1] * 16 + i[3];
  };
  const Data wanted = generate(DT_FP16, {3, 2, 4, 16}, element);
  EXPECT_EQ(updated(filled(DT_FP16, {3, 4, 1, 32}, -1), slots, counting(DT_FP16, {2, 2, 1, 32}), "PA_NZ", 4).values,
            wanted.values);
  EXPECT_EQ(updated(filled(DT_FP16, {12, 32}, -1), slots, counting(DT_FP16, {4, 32}), "PA_NZ", 4).values,
            wanted.values);
}

TEST_P(CacheWrites, TheSequenceAxisOfAnUnpagedCache) {
  const Data rows = counting(DT_FP32, {2, 3, 2, 2});
  const auto element = [&](const Shape& i) {
    return row_for(i[2]) < 0 || row_for(i[2]) / 2 != i[0] ? -1 : rows(i[0], i[1], row_for(i[2]) % 2, i[3]);
  };
  EXPECT_TRUE(agree(updated(filled(DT_FP32, {2, 3, 11, 2}, -1), slots, rows, "PA_BNSD", 1),
                    generate(DT_FP32, {2, 3, 11, 2}, element)));
}

TEST_P(CacheWrites, ASlotOutOfRangeIsAnError) {
  EXPECT_THAT(error_of([&] { updated(filled(DT_FP32, {10, 3}, 0), slots, counting(DT_FP32, {4, 3}), "PA_BSND", 1); }),
              AllOf(HasSubstr("indexing_test.cpp"), HasSubstr("the index on axis 0 is 10, but its size is 10")));
}

}  // namespace
}  // namespace npu::tile_fwk::test
