// Which loops the compiler proves independent.
#include "support.h"

namespace kw::test {
namespace {

struct Loops {
  Builder k{"loops"};
  Value n = k.size("n");
  Value m = k.size("m");
  TensorRef table = k.input("table", i32, {n, m});
  TensorRef y = k.inout("y", f32, {k.size("rows"), k.size("columns")});

  void write(const Operand& row, const Dim& rows = 1) { y.store({row, 0}, k.zeros(f32, {rows, 4})); }
};

/// The remark on a loop over `n` with this body, or nothing.
std::string remark(const std::function<void(Loops&, const Value&)>& body, int64_t step = 1) {
  Loops loops;
  for (const Value i : loops.k.range(0, loops.n, step)) body(loops, i);
  const std::vector<std::string> remarks = compile(loops.k.finish(), kCompiled).remarks();
  return remarks.empty() ? "" : remarks.back();
}

TEST(Dependence, TilesThatKeepToTheirStepAreIndependent) {
  EXPECT_EQ(remark([](Loops& l, const Value& i) { l.write(i, 8); }, 8), "");
  EXPECT_EQ(remark([](Loops& l, const Value& i) { l.write(l.n * 3 - i * 3, 3); }), "");
  EXPECT_EQ(remark([](Loops& l, const Value& i) { l.y.store({i, 0}, l.y.load({i, 1}, {1, 4}) + 1); }), "");
  EXPECT_EQ(remark([](Loops& l, const Value& i) { l.y.store({i / l.m, i % l.m}, 1); }), "");
  EXPECT_EQ(remark([](Loops& l, const Value& i) { l.y.store({l.table.at({i, 0}), i}, 1); }), "");
  EXPECT_EQ(remark([](Loops& l, const Value& i) {
              l.y.scatter({i, l.table.load({i, 0}, {8})}, l.k.zeros(f32, {upto(8, l.m)}));
            }),
            "");
}

TEST(Dependence, TruncatingDivisionIsUnderstoodWhereNothingIsNegative) {
  EXPECT_EQ(remark([](Loops& l, const Value& i) { l.y.store({quot(i, 6), rem(i, 6)}, 1); }), "");
  const auto within_a_row = [](const Operand& first) {
    return remark([&](Loops& l, const Value& i) { l.write(i * (l.m + 1) + rem(first + i, l.m + 1)); });
  };
  EXPECT_EQ(within_a_row(5), "");
  EXPECT_THAT(within_a_row(-5), HasSubstr("two iterations may write"));
}

TEST(Dependence, InnerLoopsAndSymbolicSizesAreBounded) {
  const auto nest = [](bool clips) {
    return remark([&](Loops& l, const Value& i) {
      for (const Value j : l.k.range(0, l.m, 8)) l.write(i * l.m + j, clips ? upto(8, l.m - j) : Dim(8));
    });
  };
  EXPECT_EQ(nest(true), "");
  EXPECT_THAT(nest(false), HasSubstr("two iterations may write the same part of `y`"));
  const auto whole_tiles = [](Loops& l, const Value& i) {
    for (const Value j : l.k.range(l.m / 8)) l.write(i * l.m + j * 8, 8);
  };
  EXPECT_EQ(remark(whole_tiles), "");
}

TEST(Dependence, ALoopThatMayDependOnItselfStaysInOrderWithARemark) {
  EXPECT_THAT(remark([](Loops& l, const Value& i) { l.write(i, 9); }, 8),
              AllOf(HasSubstr("dependence_test.cpp:"), HasSubstr("this loop runs in order: two iterations")));
  EXPECT_NE(remark([](Loops& l, const Value& i) { l.write(l.table.at({i, 0})); }), "");
  EXPECT_NE(remark([](Loops& l, const Value& i) { l.write(i / 2); }), "");
  EXPECT_NE(remark([](Loops& l, const Value& i) { l.write(i * l.m); }), "");  // m may be 0
  EXPECT_NE(remark([](Loops& l, const Value& i) { l.write(minimum(i, 5)); }), "");
  EXPECT_THAT(remark([](Loops& l, const Value& i) { l.y.store({i, 0}, l.y.load({i + 1, 0}, {1, 4})); }),
              HasSubstr("another may read"));
  const auto reshaped = [](Loops& l, const Value& i) {
    l.y.store({i, 0}, l.y.reshape({l.n, l.m}).load({i, 0}, {1, 4}));
  };
  EXPECT_THAT(remark(reshaped), HasSubstr("shares memory with"));
}

TEST(Dependence, TensorsThatOverlapAtALaunchRunInOrder) {
  constexpr int64_t kRows = 64, kWidth = 8192;
  Builder k("shift");
  const Value rows = k.size("rows");
  const TensorRef x = k.input("x", f32, {rows, kWidth});
  const TensorRef y = k.inout("y", f32, {rows, kWidth});
  for (const Value i : k.range(rows - 1)) y.store({i + 1, 0}, x.load({i, 0}, {kWidth}) + 1);
  const Program program = compile(k.finish(), {.threads = 4, .cache = false});
  EXPECT_THAT(program.remarks(), testing::IsEmpty());
  const Tensor both = Tensor::zeros(f32, {kRows, kWidth});
  program(both, both);
  EXPECT_EQ(both.get(both.count() - 1), kRows - 1);
}

}  // namespace
}  // namespace kw::test
