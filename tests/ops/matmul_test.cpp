#include <cmath>

#include "kernwright/ops.h"
#include "ops/framework/check.h"
#include "ops/framework/launch_cache.h"
#include "ops/framework/timing.h"
#include "runtime/copy.h"
#include "support.h"

namespace kw::test {
namespace {

Tensor filled(DType dtype, const Shape& shape, double value) {
  return Tensor::from(dtype, shape, std::vector<double>(element_count(shape), value));
}

Tensor uniform(DType dtype, const Shape& shape, Random& random) {
  Tensor tensor = Tensor::zeros(dtype, shape);
  const double limit = dtype == i8 ? 128 : 1;
  ops::fill_uniform(tensor, random, -limit - (dtype == i8 ? 1 : 0), limit);
  return tensor;
}

ops::Expected expected_matmul(const Tensor& a, const Tensor& b, DType out) {
  const ops::Operator& op = *ops::find_operator("matmul");
  return op.expected({{"a", a}, {"b", b}}, op.settings({fmt::format("out_dtype={}", name_of(out))})).at("out");
}

/// Settings that reach every form of matmul.
std::vector<std::string> random_settings(Random& random, int64_t most_work) {
  std::array<int64_t, 3> sizes{};
  do {
    for (int64_t& size : sizes)
      size = random.pick(std::array{0, 1, 1, 2, 3, 4, 5, 8, 16, 17, 33, 64, 100, 130, 257, 1030, 4100, 8200});
  } while (sizes[0] * sizes[1] * sizes[2] > most_work ||
           sizes[0] * sizes[1] + (sizes[0] + sizes[1]) * sizes[2] > most_work / 8);
  const DType dtype = random.pick(std::array{f32, f16, bf16, bf16, i8, i8, f8e4m3, f8e5m2, hif8});
  std::vector<std::string> all{fmt::format("m={}", sizes[0]), fmt::format("n={}", sizes[1]),
                               fmt::format("k={}", sizes[2]), fmt::format("dtype={}", name_of(dtype))};
  for (const char* setting :
       {"trans_a=true", "trans_b=true", "trans_b=true", "a_layout=NZ", "b_layout=NZ", "out_layout=NZ", "relu=true",
        "bias=true", "prepack=true", "batch=2x1", "b_batch=3", "scale_dtype=float32", "out_dtype=float32"})
    if (random.chance(0.3)) all.emplace_back(setting);
  if (is_float8(dtype) && random.chance(0.5)) all.emplace_back("b_dtype=float8_e5m2");
  if (random.chance(0.4)) {
    all.emplace_back(random.chance(0.5) ? "scale=tensor" : "scale=channel");
    if (random.chance(0.3)) all.emplace_back("out_dtype=int8");
  }
  return all;
}

KW_ON_EVERY_MULTIPLIER(Matmul);

TEST_P(Matmul, RandomConfigurationsMatchTheReference) {
  const ops::Operator& op = *ops::find_operator("matmul");
  Random random(std::accumulate(GetParam().begin(), GetParam().end(), 0));
  for (int trial = 0; trial < 40; ++trial) {
    const std::vector<std::string> assignments =
        random_settings(random, GetParam() == "interp" || GetParam() == "cuda" ? 400'000 : 4'000'000);
    const ops::Settings settings = op.settings(assignments);
    const NamedTensors inputs = op.random_inputs(settings, trial);
    const ops::Call call = op.prepare(inputs, settings);
    ops::launch(call.compile(options()), call.arguments);
    ASSERT_EQ(ops::compare(call.outputs.at("out"), op.expected(inputs, settings).at("out")).mismatches, 0)
        << fmt::to_string(fmt::join(assignments, " "));
  }
}

TEST_P(Matmul, TheEpilogueRunsInOrder) {
  const Tensor a = Tensor::from(i8, {1, 2}, {10, 20});
  const Tensor b = Tensor::from(i8, {2, 4}, {1, 1, -1, 100, 2, 2, -2, 100});
  ops::MatmulAttributes attributes{
      .relu = true, .bias = vector_of(i32, {950, -45, 7, 0}), .scale = vector_of(f32, {0.1, 0.5, -3, 1})};
  const Tensor out = Tensor::zeros(f32, {1, 4});
  ops::matmul(a, b, out, attributes, options());
  EXPECT_THAT(values(out), ElementsAre(1000 * 0.0999755859375, 2.5, 0, 3000));
  EXPECT_TRUE(std::signbit(out.get(2)));  // ReLU comes before the scale

  const Tensor bytes = Tensor::zeros(i8, {1, 4});
  ops::matmul(a, b, bytes, attributes, options());
  EXPECT_THAT(values(bytes), ElementsAre(100, 2, 0, 127));
  attributes.scale = vector_of(i64, {0x40000000 + 0x1p46});
  ops::matmul(a, b, bytes, attributes, options());
  EXPECT_THAT(values(bytes), ElementsAre(127, 10, 0, 127));
  attributes.scale = vector_of(i64, {0x40000000 + 0x1p37});
  EXPECT_THAT(error_of([&] { ops::matmul(a, b, bytes, attributes, options()); }),
              HasSubstr("word 0 of `scale` has an offset"));
}

TEST_P(Matmul, PairsOfInt8ProductsDoNotOverflowInAnyForm) {
  for (const int64_t m : {1, 4, 20}) {
    for (const bool trans_b : {false, true}) {
      for (const auto& [value, sum] : std::map<double, double>{{127, 1'032'256}, {-128, 1'048'576}}) {
        const Tensor out = Tensor::zeros(i32, {m, 64});
        ops::matmul(filled(i8, {m, 64}, value), filled(i8, {64, 64}, value), out, {.trans_b = trans_b}, options());
        EXPECT_THAT(values(out), Each(sum));
      }
    }
  }
}

TEST_P(Matmul, IntegerSumsPassWhatFloat32Holds) {
  const Tensor out = Tensor::zeros(i32, {1, 1});
  ops::matmul(filled(i8, {1, 9001}, 127), filled(i8, {9001, 1}, 127), out, {}, options());
  EXPECT_EQ(out.get(0), 9001 * 127 * 127);
}

TEST_P(Matmul, WhatLiesBesideAnOperandNeverReachesTheResult) {
  for (const int64_t m : {3, 9}) {
    for (const bool trans_b : {false, true}) {
      const Tensor memory = filled(bf16, {100, 100}, NAN);
      const Tensor b = Tensor::view(memory.mutable_data(), bf16, {67, 67}, {100, 1});
      copy_elements(filled(bf16, {67, 67}, 1), b);
      const Tensor out = Tensor::zeros(f32, {m, 67});
      ops::matmul(Tensor::view(b.data(), bf16, {m, 67}, b.strides()), b, out, {.trans_b = trans_b}, options());
      EXPECT_THAT(values(out), Each(67));
    }
  }
}

// Weights that are read where they are, by a GEMV or a narrow microkernel. K ends within a word, or takes two tiles.
TEST_P(Matmul, FewRowsMatchTheReferenceOnAnyNumberOfThreads) {
  if (GetParam() == "interp" || GetParam() == "cuda") GTEST_SKIP() << "these forms are a CPU's";
  Random random(5);
  for (const auto& [dtype, m, k] :
       {std::tuple(i8, 3, 1027), {i8, 16, 8301}, {i8, 15, 70}, {i8, 40, 67}, {bf16, 16, 4171}, {f32, 13, 1031}}) {
    const Tensor a = uniform(dtype, {m, k}, random), b = ops::prepack(uniform(dtype, {k, 203}, random));
    const DType sums = dtype == i8 ? i32 : f32;
    const std::array outs{Tensor::zeros(sums, {m, 203}), Tensor::zeros(sums, {m, 203})};
    for (Options on = options(); const Tensor& out : outs) {
      on.threads = &out == outs.data() ? 1 : 3;
      ops::matmul(a, b, out, {}, on);
    }
    EXPECT_EQ(ops::compare(outs[0], expected_matmul(a, b, sums)).mismatches, 0) << m << "x" << k;
    EXPECT_TRUE(same_bits(outs[0], outs[1])) << m << "x" << k;
  }
}

// Each count of rows is the last or the first of a way to group them. No size fills its tile, its vector or its word.
TEST_P(Matmul, EveryGroupingOfRowsMatchesTheReference) {
  if (GetParam() == "interp" || GetParam() == "cuda") GTEST_SKIP() << "these forms are a CPU's";
  enum Weights : uint8_t { kAcrossK, kAlongK, kNz };
  Random random(7);
  for (const auto& [dtype, m, n, k, weights] : {std::tuple(i8, 3, 203, 301, kAcrossK),
                                                {i8, 13, 203, 301, kAcrossK},
                                                {i8, 7, 203, 301, kNz},
                                                {i8, 21, 203, 301, kNz},
                                                {bf16, 9, 203, 301, kAcrossK},
                                                {f16, 17, 203, 301, kAcrossK},
                                                {f32, 23, 203, 1101, kAcrossK},
                                                {bf16, 35, 203, 301, kAlongK},
                                                {i8, 67, 203, 301, kAcrossK},
                                                {f32, 80, 203, 301, kAlongK},
                                                {f32, 3, 1001, 1101, kAlongK}}) {
    const Tensor a = uniform(dtype, {m, k}, random), b = uniform(dtype, {k, n}, random);
    const Tensor out = Tensor::zeros(dtype == i8 ? i32 : f32, {m, n});
    ops::matmul(a, weights == kAlongK ? ops::prepack(b) : weights == kNz ? ops::to_nz(b) : b, out, {}, options());
    EXPECT_EQ(ops::compare(out, expected_matmul(a, b, out.dtype())).mismatches, 0) << m << "x" << n << "x" << k;
  }
}

TEST_P(Matmul, RowsMayBeJoinedFromTwoTensors) {
  Random random(6);
  for (const auto& [dtype, columns, second] : {std::tuple(f32, 16, 12), {bf16, 70, 8}, {i8, 16, 20}, {i8, 16, 7}}) {
    const auto whole_numbers = [&](const Shape& shape) {
      Tensor tensor = Tensor::zeros(dtype, shape);
      for (int64_t i = 0; i < tensor.count(); ++i) tensor.set(i, static_cast<double>(random.integer(-99, 99)));
      return tensor;
    };
    const std::vector in{whole_numbers({29, 64}), whole_numbers({29, second}), whole_numbers({64 + second, columns})};
    std::vector<double> wanted(int64_t{29} * columns);
    for (int64_t i = 0; i < std::ssize(wanted); ++i)
      for (int64_t p = 0, row = i / columns; p < 64 + second; ++p)
        wanted[i] += (p < 64 ? in[0].get(row * 64 + p) : in[1].get(row * second + p - 64)) *
                     in[2].get(p * columns + i % columns);
    EXPECT_EQ(evaluate(in, [](auto&, auto& x) { return matmul(concatenate({x[0], x[1]}, 1), x[2]); }), wanted);
  }
}

TEST(MatmulOperator, ATimingTakesTurnsWithCopiesOfThePackedWeights) {
  const ops::Operator& op = *ops::find_operator("matmul");
  const Tensor pool = Tensor::zeros(i8, {1 << 20});
  const ops::Launches launches(op, {{"a", filled(f32, {1, 200}, 1)}, {"b", counting(f32, {200, 100})}},
                               op.settings({"prepack=true"}), {}, pool);
  EXPECT_THAT(values(Tensor::view(pool.data(), f32, {3})), ElementsAre(0, 100, 200));
}

TEST(MatmulOperator, EveryWayOfBlockingForAmxMatchesTheReference) {
  Random random(4);
  // Rows in place and at an edge, wide blocks, square ones, a narrow result, and more depth than a tile holds.
  for (const auto& [m, n, k] :
       {std::tuple(16, 70, 4096), {9, 300, 2112}, {129, 140, 1100}, {200, 24, 1024}, {8, 40, 8300}}) {
    for (const auto& [dtype, isa] :
         {std::pair(bf16, "amx"), {i8, "amx"}, {f8e4m3, "amx"}, {f16, "amx"}, {f16, "amx_fp16"}}) {
      const Tensor a = uniform(dtype, {m, k}, random), b = uniform(dtype, {k, n}, random);
      const Tensor out = Tensor::zeros(dtype == i8 ? i32 : f32, {m, n});
      const ops::Expected expected = expected_matmul(a, b, out.dtype());
      const Tensor a_across_depth = ops::prepack(a), b_along_depth = ops::prepack(b);
      for (const auto& [left, right] : {std::pair(a, b), {a, b_along_depth}, {a_across_depth, b}}) {
        ops::matmul(left, right, out, {}, {.isa = isa, .cache = false});
        EXPECT_EQ(ops::compare(out, expected).mismatches, 0) << fmt::format("{} {}x{}x{}", name_of(dtype), m, n, k);
        copy_elements(Tensor::zeros(out.dtype(), out.shape()), out);
      }
    }
  }
}

TEST(MatmulOperator, AKernelThatWasChosenForAShortKTakesALongerOne) {
  const ops::Operator& op = *ops::find_operator("matmul");
  const ops::Settings settings = op.settings({"m=16", "n=16", "k=64", "out_dtype=float32"});
  const ops::Call call = op.prepare(op.blank_inputs(settings), settings, target_for({.isa = "amx"}));
  const Tensor out = Tensor::zeros(f32, {16, 16});
  compile(call.kernel(), {.isa = "amx"})(filled(bf16, {16, 600}, 1), filled(bf16, {600, 16}, 1), out);
  EXPECT_THAT(values(out), Each(600));
}

TEST(MatmulOperator, ARepeatedCallPacksItsOwnWeightsAndMakesItsOwnNzOutput) {
  const ops::Operator& op = *ops::find_operator("matmul");
  for (const char* layout : {"ND", "NZ"}) {
    for (const double weight : {1, 2, 3}) {
      const ops::Arguments arguments{{{"a", filled(f32, {3, 5}, 1)}, {"b", filled(f32, {5, 7}, weight)}},
                                     {{"prepack", "true"}, {"out_layout", layout}}};
      const Tensor out = std::get<Tensor>(ops::run(op, arguments, {}).at(0));
      EXPECT_EQ(out.shape(), (Shape{3, 7}));
      EXPECT_THAT(values(out), Each(5 * weight));
    }
  }
}

TEST(MatmulOperator, ThreadsDoNotChangeABit) {
  Random random(1);
  const Tensor b = uniform(f32, {700, 700}, random);
  for (const int64_t m : {1, 4, 40}) {
    for (const bool trans_b : {false, true}) {
      const Tensor a = uniform(f32, {m, 700}, random);
      const std::array outs{Tensor::zeros(f32, {m, 700}), Tensor::zeros(f32, {m, 700})};
      ops::matmul(a, b, outs[0], {.trans_b = trans_b}, {.threads = 1});
      ops::matmul(a, b, outs[1], {.trans_b = trans_b}, {.threads = 7});
      EXPECT_TRUE(same_bits(outs[0], outs[1]));
    }
  }
}

TEST(MatmulOperator, PrepackedWeightsKeepTheirValuesAndServeAnyRows) {
  Random random(2);
  const Tensor b = uniform(i8, {2, 90, 50}, random);
  const Tensor packed = ops::prepack(b);
  EXPECT_EQ(values(packed), values(b));
  for (const int64_t m : {1, 30}) {
    const Tensor a = uniform(i8, {m, 90}, random);
    const Tensor out = Tensor::zeros(i32, {2, m, 50});
    ops::matmul(a, packed, out);
    EXPECT_EQ(values(out), expected_matmul(a, b, i32).values);
  }
}

TEST(MatmulOperator, TheOutputMayBeAnInput) {
  Random random(3);
  const Tensor a = uniform(f32, {300, 300}, random);
  const ops::Expected expected = expected_matmul(a, a, f32);
  ops::matmul(a, a, a);
  EXPECT_EQ(ops::compare(a, expected).mismatches, 0);
}

TEST(MatmulOperator, BadArgumentsNameTheirCause) {
  const auto error = [](const Tensor& a, const Tensor& b, const Tensor& out,
                        const ops::MatmulAttributes& attributes = {}) {
    return error_of([&] { ops::matmul(a, b, out, attributes); });
  };
  const Tensor a = Tensor::zeros(f16, {2, 3}), b = Tensor::zeros(f16, {3, 4}), out = Tensor::zeros(f16, {2, 4});
  EXPECT_THAT(error(a, b, out, {.trans_b = true}), HasSubstr("so k is 3; `b` is [3, 4] with trans_b=true, so k is 4"));
  EXPECT_THAT(error(a, Tensor::zeros(bf16, {3, 4}), out), HasSubstr("`b` must be float16"));
  EXPECT_THAT(error(Tensor::zeros(f16, {3}), b, out), HasSubstr("`a` must be of 2 to 8 axes"));
  EXPECT_THAT(error(a, b, a), HasSubstr("`out` must be float16[2, 4]"));
  EXPECT_THAT(error(a, b, Tensor::zeros(i8, {2, 4})), HasSubstr("without a scale cannot give int8"));
  EXPECT_THAT(error(a, b, out, {.bias = Tensor::zeros(f32, {4, 1})}), HasSubstr("[4] or [1, 4]"));
  EXPECT_THAT(error(a, b, out, {.scale = Tensor::zeros(f16, {4})}), HasSubstr("int64 or uint64 scale words"));
  EXPECT_THAT(error(a, b, Tensor::view(out.data(), f16, {2, 4})), HasSubstr("read-only"));
}

}  // namespace
}  // namespace kw::test
