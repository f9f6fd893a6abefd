#include "ops/library/memory/chunk_cat.h"

#include "compiler/program.h"
#include "ops/framework/operator.h"
#include "runtime/copy.h"
#include "support.h"

namespace kw::test {
namespace {

Tensor joined(const std::vector<Tensor>& inputs, int dim, int64_t chunks, DType dtype, const Options& options = {}) {
  std::vector<Shape> shapes(inputs.size());
  std::ranges::transform(inputs, shapes.begin(), &Tensor::shape);
  Tensor out = counting(dtype, ops::chunk_cat_shape(shapes, dim, chunks), 1);
  ops::chunk_cat(inputs, dim, chunks, out, options);
  return out;
}

KW_ON_EVERY_ENGINE(ChunkCat);

TEST_P(ChunkCat, PadsEachInputToWholeChunks) {
  const Tensor out = joined({counting(f16, {5}, 1), Tensor::from(f16, {2, 2}, {10, 20, 30, 40})}, 0, 3, f32, options());
  EXPECT_EQ(out.shape(), (Shape{3, 4}));
  EXPECT_THAT(values(out), ElementsAre(1, 2, 10, 20, 3, 4, 30, 40, 5, 0, 0, 0));
}

TEST_P(ChunkCat, ATransposedViewIsNotReadAsIfPacked) {
  EXPECT_THAT(values(joined({counting(f32, {2, 3}, 1).transposed()}, 0, 2, f32, options())),
              ElementsAre(1, 4, 2, 5, 3, 6, 0, 0));
}

/// The same values, with the axes in any order in memory and gaps between them.
Tensor scattered(const Tensor& dense, Random& random) {
  std::vector<size_t> order(dense.shape().size());
  std::iota(order.begin(), order.end(), 0);
  random.shuffle(order);
  Shape strides(order.size());
  int64_t next = 1;
  for (const size_t axis : order) {
    strides[axis] = next;
    next = next * dense.shape()[axis] + random.integer(0, 2);
  }
  Tensor copy = TensorAccess::restrided(Tensor::zeros(dense.dtype(), {next}), dense.shape(), strides);
  copy_elements(dense, copy);
  return copy;
}

TEST_P(ChunkCat, RandomListsMatchTheReference) {
  const ops::Operator& op = *ops::find_operator("chunk_cat");
  Random random(5);
  for (int trial = 0; trial < 60; ++trial) {
    const auto [from, to] = random.pick(std::array{std::pair{bf16, f32}, std::pair{bf16, f16}, std::pair{i8, i8}});
    Shape leading(random.integer(0, 2));
    for (int64_t& size : leading) size = random.integer(1, 3);
    NamedTensors named;
    std::vector<Tensor> inputs;
    for (int64_t count = random.integer(1, 5); count > 0; --count) {
      Shape shape = leading;
      for (int64_t axes = random.integer(1, 3); axes > 0; --axes) shape.push_back(random.integer(1, 11));
      if (random.chance(0.03)) shape.back() = 70'001 / element_count(shape) * shape.back();
      const Tensor x = named.emplace(fmt::format("x{}", inputs.size()), Tensor::zeros(from, shape)).first->second;
      ops::fill_uniform(x, random, -100, 100);
      inputs.push_back(random.chance(0.4) ? scattered(x, random) : x);
    }
    const auto dim = static_cast<int>(leading.size());
    const int64_t chunks = random.integer(1, 7);
    const ops::Settings settings = op.settings(
        {fmt::format("dim={}", dim), fmt::format("num_chunks={}", chunks), fmt::format("out_dtype={}", name_of(to))});
    ASSERT_EQ(values(joined(inputs, dim, chunks, to, options())), op.expected(named, settings).at("y").values)
        << "trial " << trial;
  }
}

TEST(ChunkCatOperator, ThousandsOfInputsAndNewShapesNeedOneCompilation) {
  const Program program = compile(ops::chunk_cat_kernel(f32, f32, 3), kCompiled);
  for (const int count : {1, 7, 5000}) {
    NamedTensors inputs;
    std::vector<Shape> shapes;
    for (int i = 0; i < count; ++i) {
      const Tensor x = i % 2 == 0 ? counting(f32, {2}, i) : counting(f32, {1 + count % 3, 2}, i).transposed();
      shapes.push_back(inputs.emplace(fmt::format("x{}", i), x).first->second.shape());
    }
    const ops::ChunkCatGeometry geometry(shapes, 0, 2);
    const ops::Operator& op = *ops::find_operator("chunk_cat");
    const ops::Call call = op.prepare(inputs, op.settings({"num_chunks=2"}));
    ops::launch(program, call.arguments);
    const Tensor& out = call.outputs.at("y");
    for (int i = 0; i < count; ++i) ASSERT_EQ(out.get(geometry.columns + geometry.inputs[i].first_column), i + 1);
  }
  EXPECT_EQ(ProgramAccess::report(program).compiled, 1);
}

TEST(ChunkCatOperator, BadShapesAreRefused) {
  const auto error = [](const std::vector<Shape>& shapes, int dim, int64_t chunks) {
    return error_of([&] { ops::chunk_cat_shape(shapes, dim, chunks); });
  };
  EXPECT_EQ(ops::chunk_cat_shape({{2, 5}, {2, 1}}, -1, 2), (Shape{2, 2, 4}));
  EXPECT_THAT(error({}, 0, 2), HasSubstr("at least one input"));
  EXPECT_THAT(error({{4}}, 0, 0), HasSubstr("`num_chunks`"));
  EXPECT_THAT(error({{4}, {}}, 0, 2), HasSubstr("input 1 of `shapes` is []"));
  EXPECT_THAT(error({{3, 0}}, 0, 2), HasSubstr("each above 0"));
  EXPECT_THAT(error({{4, -1}}, 0, 2), HasSubstr("each above 0"));
  EXPECT_THAT(error({{2, 3, 4}, {3, 2, 4}}, 2, 2), HasSubstr("axes before `dim`"));
  EXPECT_THAT(error({{2, 3}, {2}}, -1, 2), HasSubstr("one rank"));
  EXPECT_THAT(error({{2, 3}}, 2, 2), HasSubstr("`dim` is 2"));
  EXPECT_THAT(error({{int64_t{1} << 32, (int64_t{1} << 31) + 16}}, 0, 1), HasSubstr("more than 2^60"));
  EXPECT_THAT(error({{4, 4}}, 0, INT64_MAX), HasSubstr("more than 2^60"));
  EXPECT_THAT(error_of([] { joined({counting(f16, {2}), counting(bf16, {2})}, 0, 1, f32); }),
              HasSubstr("`x1` must be T[*] (T is float16"));
}

}  // namespace
}  // namespace kw::test
