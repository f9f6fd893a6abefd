#include "support.h"

namespace kw::test {
namespace {

/// Values that every type holds, and never 0, which is padding.
Tensor nonzero(DType dtype, const Shape& shape) {
  Tensor tensor = Tensor::zeros(dtype, shape);
  for (int64_t i = 0; i < tensor.count(); ++i) tensor.set(i, static_cast<double>(i * i % 1009 % 7 + 1));
  return tensor;
}

/// The storage of a batch of matrices, by the layout's formula.
std::vector<double> by_formula(const Tensor& batch, int64_t c0) {
  const int64_t rows = batch.shape()[1], columns = batch.shape()[2];
  const int64_t matrix = round_up(rows, 16) * round_up(columns, c0);
  std::vector<double> stored(batch.shape()[0] * matrix);
  for (int64_t position = 0; position < batch.count(); ++position) {
    const int64_t i = position / columns % rows, j = position % columns;
    stored[position / columns / rows * matrix + (j / c0 * round_up(rows, 16) + i) * c0 + j % c0] = batch.get(position);
  }
  return stored;
}

KW_ON_EVERY_ENGINE(FractalNz);

TEST_P(FractalNz, ConvertsBothWaysWithBatchesAndRaggedEdges) {
  for (const auto& [dtype, c0] : std::map<DType, int64_t>{{i8, 32}, {f8e4m3, 32}, {bf16, 16}, {f32, 8}, {i32, 16}}) {
    const Tensor x = nonzero(dtype, {2, 131, 149});
    const Tensor nz = ops::to_nz(x, 0, options());
    EXPECT_EQ(nz.storage().shape(), (Shape{2, ceil_div(149, c0), 9, 16, c0}));
    EXPECT_EQ(values(nz.storage()), by_formula(x, c0));
    EXPECT_EQ(values(nz), values(x));
    EXPECT_TRUE(same_bits(ops::to_nd(nz, options()), x));
    EXPECT_EQ(values(ops::to_nd(nz.transposed(), options())), values(x.transposed()));
  }
  const Tensor x = nonzero(f32, {1, 5, 21});
  EXPECT_EQ(values(ops::to_nz(x, 16, options()).storage()), by_formula(x, 16));
  EXPECT_EQ(ops::to_nz(Tensor::zeros(f16, {0, 5}), 0, options()).storage().shape(), (Shape{1, 0, 16, 16}));
}

TEST_P(FractalNz, AnyKernelReadsAndWritesItAtAnyOffset) {
  Builder k("shift");
  const Value shift = k.scalar("shift", i64);
  const TensorRef x = k.input("x", f16, {1, 19, 90});
  const TensorRef y = k.output("y", f16, {1, 19, 70});
  for (const Value j : k.range(0, 70, 35)) y.store({0, 0, j}, x.load({0, 0, j + shift}, {19, 35}) * 2);
  const Program program = compile(k.finish(), options());

  const Tensor source = nonzero(f16, {1, 19, 90});
  for (const int64_t by : {0, 3, 16}) {
    const Tensor wanted = Tensor::zeros(f16, {1, 19, 70});
    for (int64_t i = 0; i < wanted.count(); ++i) wanted.set(i, 2 * source.get(i / 70 * 90 + i % 70 + by));
    // The launch must clear the padding too.
    std::vector<uint16_t> memory(size_t{32} * 80, 0xFFFF);
    const Tensor out = Tensor::view_nz(memory.data(), f16, {1, 19, 70});
    program(by, ops::to_nz(source), out);
    EXPECT_EQ(values(out.storage()), by_formula(wanted, 16));
  }
}

TEST(FractalNzTensors, BadShapesAreRefused) {
  EXPECT_THAT(error_of([] { Tensor::zeros_nz(f16, {8}); }), HasSubstr("under two axes"));
  EXPECT_THAT(error_of([] { Tensor::zeros_nz(f16, {8, 8}, 12); }), HasSubstr("power of two"));
  EXPECT_THAT(error_of([] { Tensor::zeros_nz(f16, {-1, 8}); }), HasSubstr("negative"));
}

}  // namespace
}  // namespace kw::test
