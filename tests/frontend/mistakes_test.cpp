// An author's mistake is reported at the author's line, with the shapes and the remedy.
#include "support.h"

namespace kw::test {
namespace {

class Mistakes : public testing::Test {
 protected:
  Builder k{"mistaken"};
  Value n = k.size("n");
  TensorRef x = k.input("x", bf16, {n, 64});
  TensorRef y = k.output("y", f32, {n, 64});
  Value tile = x.load({0, 0}, {16, 64});

  /// `action` must stand on the line of this call.
  template <typename Action>
  static void expect(const Action& action, const std::vector<std::string>& parts, Here here = Here()) {
    const std::string message = error_of(action);
    EXPECT_THAT(message, at_line(here.line, here.file));
    for (const std::string& part : parts) EXPECT_THAT(message, HasSubstr(part));
  }
};

TEST_F(Mistakes, InShapes) {
  const Value other = x.load({0, 0}, {32, 64});
  expect([&] { matmul(tile, other); }, {"bfloat16<16x64>", "bfloat16<32x64>", "transpose()"});
  expect([&] { tile + other; }, {"bfloat16<16x64>", "bfloat16<32x64>", "axis 0"});
  expect([&] { tile.reshape({10, 100}); }, {"1024", "1000"});
  expect([&] { concatenate({tile, other}, 1); }, {"except on axis 1"});
  expect([&] { sum(tile, 2); }, {"no axis 2"});
  expect([&] { tile.permute({0, 0}); }, {"each axis"});
  expect([&] { tile.broadcast({1, 64}); }, {"slice()"});
  expect([&] { tile.slice({0}, {4}); }, {"each of its 2 axes"});
  expect([&] { x.load({0}, {8}); }, {"`x`", "2 axes"});
  expect([&] { x.load({0, 0}, {0, 64}); }, {"positive", "upto("});
  expect([&] { x.load(); }, {"not all constants"});
}

TEST_F(Mistakes, InTypes) {
  expect([&] { y.store({0, 0}, tile); }, {"`y`", "float32", "bfloat16<16x64>", ".to()"});
  expect([&] { x.store({0, 0}, tile); }, {"`x`", "inout()"});
  expect([&] { x.load({tile, 0}, {8}); }, {"integer scalar"});
  expect([&] { x.load({0.5, 0}, {8}); }, {"integer scalar"});
  expect([&] { exp(n); }, {"floats", ".to()"});
  expect([&] { tile << 1; }, {"integers"});
  expect([&] { tile.to(i8) + 300; }, {"300 does not fit int8"});
  expect([&] { minimum(tile.to(u8), -1); }, {"-1 does not fit uint8"});
  expect([&] { tile.to(f16) / 65536.0; }, {"65536 does not fit float16"});
  expect([&] { maximum(tile.to(f8e4m3), -500); }, {"-500 does not fit float8_e4m3fn"});
  expect([&] { where(tile < 0, tile.to(f8e4m3), HUGE_VAL); }, {"inf does not fit float8_e4m3fn"});
  expect([&] { tile.to(f32) * 1e39; }, {"1e+39 does not fit float32"});
  expect([&] { k.when(tile > 0, [] {}); }, {"bool<16x64>", "where()"});
  expect([&] { k.when(n, [] {}); }, {"compare"});
  expect([&] { !n; }, {"bools"});
}

TEST_F(Mistakes, AssigningAcrossAParallelLoop) {
  for (const Value i : k.parallel(n)) expect([&] { tile = tile + i.to(bf16); }, {"parallel loop", "range()"});
}

TEST_F(Mistakes, ChangingACarriedType) {
  for (const Value i : k.range(n)) expect([&] { tile += i; }, {"bfloat16<16x64>", "float32<16x64>"});
}

TEST_F(Mistakes, UsingAValueAfterItsLoop) {
  std::vector<Value> escaped;
  for (const Value i : k.range(n)) escaped.push_back(i + 1);
  expect([&] { escaped[0] * 2; }, {fmt::format("line {}", __LINE__ - 1), "declare a variable"});
}

TEST_F(Mistakes, UsingALocalTensorAfterItsLoop) {
  std::optional<TensorRef> local;
  for (const Value i : k.range(n)) local = k.local("t", f32, {i});
  local->store({0}, 1);  // NOLINT(bugprone-unchecked-optional-access)
  EXPECT_THAT(error_of([&] { k.finish(); }), AllOf(at_line(__LINE__ - 1), HasSubstr("`t`")));
}

TEST_F(Mistakes, BreakingOutOfALoop) {
  for ([[maybe_unused]] const Value i : k.range(n)) break;
  EXPECT_THAT(error_of([&] { k.finish(); }), AllOf(at_line(__LINE__ - 1), HasSubstr("break")));
}

TEST_F(Mistakes, MixingKernels) {
  Builder other("other");
  expect([&] { other.size("m") + n; }, {"`mistaken`", "`other`"});
  k.finish();
  expect([&] { tile + 1; }, {"already finished"});
}

TEST_F(Mistakes, AComputedSizeInADeclaration) {
  k.input("z", f32, {n * 2});
  EXPECT_THAT(error_of([&] { k.finish(); }), AllOf(at_line(__LINE__ - 1), HasSubstr("require()")));
}

TEST_F(Mistakes, ARepeatedName) {
  k.input("x", f32, {n});
  EXPECT_THAT(error_of([&] { k.finish(); }), AllOf(at_line(__LINE__ - 1), HasSubstr("`x` is taken")));
}

TEST_F(Mistakes, PastTheLimits) {
  expect([&] { k.zeros(f32, {1LL << 40, 1LL << 40}); }, {"2^28"});
  expect([&] { k.zeros(f32, Dims(9, 1)); }, {"at most 8 axes"});
  const std::function<void()> nest = [&] { k.when(n > 0, nest); };
  EXPECT_THAT(error_of(nest), HasSubstr("64 deep"));
}

TEST_F(Mistakes, InArguments) {
  const Program program = compile(k.finish(), kCompiled);
  const Tensor good_x = Tensor::zeros(bf16, {3, 64});
  const Tensor good_y = Tensor::zeros(f32, {3, 64});
  EXPECT_THAT(error_of([&] { program(good_x); }), HasSubstr("takes 2 arguments, but is given 1"));
  EXPECT_THAT(error_of([&] { program(good_x, 1); }), HasSubstr("`y` must be a tensor"));
  EXPECT_THAT(error_of([&] { program(good_y, good_y); }),
              HasSubstr("`x` must be bfloat16[n, 64], but is float32[3, 64]"));
  EXPECT_THAT(error_of([&] { program(good_x, Tensor::zeros(f32, {4, 64})); }), HasSubstr("`n` is already 3"));
  EXPECT_THAT(error_of([&] { program(good_x, Tensor::view(good_y.data(), f32, {3, 64})); }), HasSubstr("read-only"));
  EXPECT_THAT(error_of([&] { program(good_x, Tensor::view(good_y.mutable_data(), f32, {3, 64}, {0, 1})); }),
              HasSubstr("overlap"));
}

}  // namespace
}  // namespace kw::test
