#include <cmath>

#include "compiler/program.h"
#include "kernwright/ops.h"
#include "ops/framework/check.h"
#include "ops/framework/operator.h"
#include "support.h"

namespace kw::test {
namespace {

struct Problem {
  explicit Problem(const std::vector<std::string>& assignments)
      : settings(op.settings(assignments)), inputs(op.random_inputs(settings, 7)) {}

  Tensor run(const Options& options) const {
    const ops::Call call = op.prepare(inputs, settings);
    ops::launch(compile(call.kernel(), options), call.arguments);
    return call.outputs.at("out");
  }
  ops::Expected expected() const { return op.expected(inputs, settings).at("out"); }
  ops::Agreement check(const Tensor& out) const { return ops::compare(out, expected()); }
  const Tensor& operator[](const char* name) const { return inputs.at(name); }

  const ops::Operator& op = *ops::find_operator("selected_attention");
  ops::Settings settings;
  NamedTensors inputs;
};

Problem small(std::vector<std::string> assignments) {
  assignments.insert(assignments.begin(),
                     {"batch=2", "heads=6", "d=20", "r=5", "block_size=8", "page_size=16", "length=100", "topk=6"});
  return Problem(assignments);
}

TEST(SelectedAttention, MatchesTheReferenceAtFullSizeWithOneCompilation) {
  for (const std::string dtype : {"bfloat16", "float16"}) {
    std::optional<Program> program;
    for (const int length : {1, 63, 64, 65, 1000, 8192, 8223}) {
      const Problem problem({"dtype=" + dtype, fmt::format("length={}", length), length < 100 ? "batch=3" : "batch=1"});
      const ops::Call call = problem.op.prepare(problem.inputs, problem.settings);
      if (!program) program = compile(call.kernel(), kCompiled);
      ops::launch(*program, call.arguments);
      const ops::Agreement agreement = problem.check(call.outputs.at("out"));
      EXPECT_EQ(agreement.mismatches, 0) << dtype << " " << length;
      EXPECT_LE(agreement.max_error, length >= 1000 ? 5e-4 : 0x1p-8) << dtype << " " << length;
      EXPECT_EQ(ProgramAccess::report(*program).compiled, 1);
    }
  }
}

TEST(SelectedAttention, BitsDoNotDependOnTheThreadCount) {
  const Problem problem({"batch=3", "length=1100"});
  const ops::Expected expected = problem.expected();
  for (const std::string_view isa : instruction_set_names()) {
    const Tensor alone = problem.run({.threads = 1, .isa = std::string(isa)});
    EXPECT_EQ(ops::compare(alone, expected).mismatches, 0) << isa;
    for (const int threads : {2, 7, 32})
      EXPECT_TRUE(same_bits(alone, problem.run({.threads = threads, .isa = std::string(isa)}))) << isa << threads;
  }
}

TEST(SelectedAttention, ThePublicFunctionTakesStridedTensors) {
  const Problem p = small({});
  const Tensor memory = Tensor::zeros(f32, {20, 2, 1, 6});
  const Tensor out = Tensor::view(memory.mutable_data(), f32, {2, 1, 6, 20}, {6, 6, 1, 12});
  ops::selected_attention(p["q"], p["q_rope"], p["kv_cache"], p["rope_cache"], p["indices"], p["seq_lens"],
                          p["block_table"], out, {.block_size = 8, .page_size = 16});
  EXPECT_EQ(p.check(out).mismatches, 0);
}

TEST(SelectedAttention, BadArgumentsAreNamed) {
  const auto error_with = [](const char* name, const Tensor& tensor) {
    Problem problem = small({});
    problem.inputs.insert_or_assign(name, tensor);
    return error_of([&] { problem.run({}); });
  };
  EXPECT_THAT(error_with("q", Tensor::zeros(f32, {2, 1, 6, 20})),
              HasSubstr("(H is float16 or bfloat16), but is float32"));
  Problem four_heads = small({});
  four_heads.inputs.at("kv_cache") = Tensor::zeros(bf16, {224, 80});
  four_heads.inputs.at("rope_cache") = Tensor::zeros(bf16, {224, 20});
  EXPECT_THAT(error_of([&] { four_heads.run({}); }), HasSubstr("kv_heads divides 6"));
  EXPECT_THAT(error_with("rope_cache", Tensor::zeros(bf16, {100, 5})), HasSubstr("rows is 224"));
  EXPECT_THAT(error_with("indices", Tensor::zeros(i64, {2, 1, 3})), HasSubstr("`indices` must be int32"));
  EXPECT_THAT(error_with("seq_lens", vector_of(i32, {5, -3})), HasSubstr("`seq_lens`[1] is -3"));
  EXPECT_THAT(error_with("seq_lens", vector_of(i32, {5, 500})), HasSubstr("`block_table` is out of range"));
  EXPECT_THAT(error_of([] { small({"front=-1"}); }), HasSubstr("`front` must be from 0"));
}

KW_ON_EVERY_ENGINE(Attention);

TEST_P(Attention, MatchesTheReferenceInEveryConfiguration) {
  const std::vector<std::vector<std::string>> cases{{"front=0", "near=0"},
                                                    {"front=2", "near=1", "dtype=float16"},
                                                    {"front=0", "near=6"},
                                                    {"front=3", "near=0", "queries=11"},
                                                    {"kv_heads=3", "queries=2", "length=97"},
                                                    {"r=0", "scale=0.9"},
                                                    {"block_size=12"},
                                                    {"block_size=1", "topk=30"},
                                                    {"block_size=256", "page_size=256", "length=2000"},
                                                    {"length=2", "queries=4"},
                                                    {"length=0"},
                                                    {"batch=0"}};
  for (const auto& assignments : cases) {
    const Problem problem = small(assignments);
    EXPECT_EQ(problem.check(problem.run(options())).mismatches, 0) << fmt::to_string(fmt::join(assignments, " "));
  }
}

// With zero queries every selected token has the same weight, so one-hot values show exactly which took part.
TEST_P(Attention, TheChosenBlocksFormASet) {
  Problem problem = small({"batch=1", "heads=2", "kv_heads=2", "d=19", "length=19", "block_size=2", "page_size=32"});
  for (const char* name : {"q", "q_rope"})
    problem.inputs.insert_or_assign(name, Tensor::zeros(bf16, problem[name].shape()));
  for (int64_t i = 0; i < problem["kv_cache"].count(); ++i) problem["kv_cache"].set(i, i / 38 == i % 19 ? 1 : 0);
  // Repeats, fixed blocks, a negative index and ones past the end. Each KV head has its own list.
  problem.inputs.insert_or_assign("indices", Tensor::from(i32, {1, 1, 2, 5}, {3, 3, 0, 9, -1, 10, 5, INT32_MAX, 2, 5}));
  const Tensor out = problem.run(options());
  std::array<std::vector<int64_t>, 2> tokens;
  for (int64_t i = 0; i < out.count(); ++i) {
    if (out.get(i) == 0) continue;
    tokens[i / 19].push_back(i % 19);
    EXPECT_NEAR(out.get(i), i < 19 ? 1.0 / 7 : 1.0 / 9, 1e-6);
  }
  EXPECT_THAT(tokens[0], ElementsAre(0, 1, 6, 7, 16, 17, 18));
  EXPECT_THAT(tokens[1], ElementsAre(0, 1, 4, 5, 10, 11, 16, 17, 18));
  EXPECT_EQ(problem.check(out).mismatches, 0);
}

/// For one sequence on one page, with one KV head.
std::vector<double> dense_causal_attention(const Problem& p, int64_t length) {
  const auto [queries, heads, d, r] =
      std::array{p["q"].shape()[1], p["q"].shape()[2], p["q"].shape()[3], p["q_rope"].shape()[3]};
  std::vector<double> out(queries * heads * d);
  for (int64_t row = 0; row < queries * heads; ++row) {
    double total = 0;
    for (int64_t token = 0; token <= length - queries + row / heads; ++token) {
      double score = 0;
      for (int64_t i = 0; i < d; ++i) score += p["q"].get(row * d + i) * p["kv_cache"].get(token * d + i);
      for (int64_t i = 0; i < r; ++i) score += p["q_rope"].get(row * r + i) * p["rope_cache"].get(token * r + i);
      const double weight = std::exp(score / std::sqrt(d + r));
      total += weight;
      for (int64_t i = 0; i < d; ++i) out[row * d + i] += weight * p["kv_cache"].get(token * d + i);
    }
    for (int64_t i = 0; i < d; ++i) out[row * d + i] /= total;
  }
  return out;
}

TEST_P(Attention, EqualsDenseCausalAttentionWhenEveryBlockIsSelected) {
  const Problem problem = small({"batch=1", "queries=45", "length=45", "page_size=64", "dtype=float16"});
  for (int64_t i = 0; i < problem["indices"].count(); ++i)
    problem["indices"].set(i, -1);  // not needed when all blocks fit
  EXPECT_THAT(values(problem.run(options())),
              testing::Pointwise(testing::DoubleNear(0x1p-11), dense_causal_attention(problem, 45)));
}

TEST_P(Attention, NaNInUnusedCacheRowsChangesNothing) {
  for (const char* block_size : {"block_size=8", "block_size=64"}) {
    const Problem problem = small({"batch=1", "length=17", block_size});
    const auto with_unused_rows = [&](double stale) {
      const auto first_row = static_cast<int64_t>(problem["block_table"].get(1)) * 16 + 1;
      for (const Tensor& cache : {problem["kv_cache"], problem["rope_cache"]})
        for (int64_t i = 0; i < 15 * cache.shape()[1]; ++i) cache.set(first_row * cache.shape()[1] + i, stale);
      return problem.run(options());
    };
    EXPECT_TRUE(same_bits(with_unused_rows(0), with_unused_rows(NAN)));
  }
}

TEST_P(Attention, APageOutOfRangeIsNamed) {
  const Problem problem = small({});
  for (const int page : {14, -1, INT32_MAX}) {
    problem["block_table"].set(13, page);
    EXPECT_THAT(
        error_of([&] { problem.run(options()); }),
        AllOf(testing::ContainsRegex("selected_attention_kernel.cpp:[0-9]+: "),
              HasSubstr(fmt::format("`block_table`[1, 6] is page {}", page)), HasSubstr("`kv_cache` has 14 pages")));
  }
}

TEST(Check, FindsEveryKindOfMismatch) {
  ops::Expected expected(f32, {1, 2, NAN, HUGE_VAL, 5, 6});
  for (int64_t i = 0; i < 6; ++i) expected.set(i, ops::Bounded::within(expected.values[i], 0.25));
  EXPECT_EQ(ops::compare(vector_of(f32, {1.25, 2, NAN, HUGE_VAL, 5, 6}), expected).mismatches, 0);
  EXPECT_EQ(ops::compare(vector_of(f32, {1.5, NAN, 3, -HUGE_VAL, HUGE_VAL, 6}), expected).mismatches, 5);
}

}  // namespace
}  // namespace kw::test
