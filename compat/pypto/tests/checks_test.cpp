#include "support.h"

namespace npu::tile_fwk::test {
namespace {

ON_BOTH_BACKENDS(Checks);

#define EXPECT_REFUSED(operation, message)                                                                \
  EXPECT_THAT(error_of([&] { apply(inputs(), [&]([[maybe_unused]] Tensors& t) { return operation; }); }), \
              AllOf(at_line(__LINE__), HasSubstr(message)))

/// A matrix, and the numbers -1, 0, 3 and 9 to read at run time.
std::vector<Data> inputs() { return {counting(DT_FP32, {4, 4}), {DT_INT32, {4}, {-1, 0, 3, 9}}}; }
SymbolicScalar loaded(const Tensors& t, int position) { return GetTensorData(t[1], {position}); }

TEST_P(Checks, WhatAChipLeavesUnspecifiedIsAnErrorAtItsLine) {
  EXPECT_REFUSED(View(t[0], {2, 2}, {loaded(t, 0), 0}), "the offset on axis 0 is -1");
  EXPECT_REFUSED(View(t[0], {2, 2}, {loaded(t, 0), 2}, {0, 0}), "valid extent of axis 0 is -1");
  EXPECT_REFUSED(View(t[0], {2, 2}, {2, loaded(t, 2)}, {0, 0}), "is 3, but must be from 0 to 2");
  EXPECT_REFUSED(View(t[0], {2, 2}, {2, 2}, {loaded(t, 2), 0}), "from offset 3 with extent 2");
  EXPECT_REFUSED(Reshape(t[0], {16}, {loaded(t, 3) * 2}), "Reshape: the valid extent");
  EXPECT_REFUSED(Add(t[0], partly(t[0], {4, 3})), "differ on axis 1: 4 and 3");
  EXPECT_REFUSED(Matrix::Matmul(DT_FP32, t[0], partly(t[0], {3, 4})), "differ on K: 4 and 3");
  EXPECT_REFUSED(Amax(partly(t[0], {4, loaded(t, 1)})), "no valid element to reduce");
  EXPECT_REFUSED(Full(GetTensorData(t[1], {loaded(t, 3)}), DT_INT32, {1}), "axis 0 is 9");
  EXPECT_REFUSED(TensorIndex(t[0], t[1]), "the index on axis 0 is -1");
  EXPECT_REFUSED(Full(1 / loaded(t, 1), DT_INT32, {1}), "division by zero");
  EXPECT_REFUSED((Assemble(t[1], {1}, t[1]), t[1]), "from offset 1 with extent 4");
}

TEST_P(Checks, MisuseIsFoundWhileTracing) {
  EXPECT_REFUSED(Add(t[0], t[1]), "DT_FP32[4, 4] and DT_INT32[4]");
  EXPECT_REFUSED(Mul(t[0], View(t[0], {3, 4}, {0, 0})), "do not broadcast");
  EXPECT_REFUSED(View(t[0], {8, 4}, {5, 4}, {0, 0}), "valid extent of axis 0 is 5");
  EXPECT_REFUSED(View(t[0], {4, 4}, {0}), "there are 1 offsets");
  EXPECT_REFUSED(Reshape(t[0], {5, -1}), "cannot take the shape [5, -1]");
  EXPECT_REFUSED(Sum(t[0], 2), "there is no axis 2");
  EXPECT_REFUSED(Exp(Tensor()), "this Tensor is empty");
  EXPECT_REFUSED(Cast(t[0], DT_INT4), "DT_INT4 is not supported");
  EXPECT_REFUSED(std::get<0>(Quant(t[0], false)), "Quant: asymmetric");
  EXPECT_REFUSED(Full(SymbolicScalar() + 1, DT_INT32, {1}), "before anything is assigned");
  EXPECT_EQ(Program::GetInstance().GetLastFunction(), nullptr);
  EXPECT_THAT(error_of([] { Abs(Tensor(DT_FP32, {1})); }), HasSubstr("inside a FUNCTION"));
}

TEST(Tracing, AssertThrowsWithItsMessage) {
  int evaluated = 0;
  ASSERT(1 + 1 == 2) << ++evaluated;
  ASSERT(7, SymbolicScalar(2) > 1);
  EXPECT_EQ(evaluated, 0);
  const std::string error = error_of([&] { ASSERT(evaluated > 0) << "it is " << 0; });
  EXPECT_THAT(error, AllOf(at_line(__LINE__ - 1), HasSubstr("ASSERT(evaluated > 0) failed: it is 0")));
  EXPECT_THAT(error_of([] { ASSERT(7, false); }), HasSubstr("ASSERT(7, false) failed"));
}

std::string tracing_error(const std::function<void()>& body) {
  return error_of([&] {
    FUNCTION("f", {}, {}) { body(); }
  });
}

TEST(Tracing, WhatOneTraceCannotExpressIsRefused) {
  const auto in_loop = [](const std::function<void(const SymbolicScalar&)>& body) {
    return tracing_error([&] {
      LOOP("i", kLoop, i, LoopRange(4)) {
        body(i);
      }
    });
  };
  EXPECT_THAT(in_loop([](const SymbolicScalar& i) { UNUSED(i < 3 ? 1 : 2); }), HasSubstr("to test it, use IF"));
  const auto escaping_list = [](const SymbolicScalar& i) {
    std::vector<SymbolicScalar> offsets;
    IF(i == 0) {
      offsets = {1};
    } ELSE {
      offsets = {2};
    }
    Full(offsets[0], DT_INT32, {1});
  };
  EXPECT_THAT(in_loop(escaping_list), HasSubstr("must be declared before it"));
  const auto two_shapes = [](const SymbolicScalar& i) {
    Tensor x = Full(0, DT_INT32, {1});
    IF(i == 0) {
      x = Full(0, DT_INT32, {2});
    }
    Abs(x);
  };
  EXPECT_THAT(in_loop(two_shapes), HasSubstr("different shape or type after each arm"));
  const auto escaping_index = [] {
    SymbolicScalar last;
    LOOP("i", kLoop, i, LoopRange(4)) {
      last = i;
    }
    Full(last, DT_INT32, {1});
  };
  EXPECT_THAT(tracing_error(escaping_index), HasSubstr("not carried out of a LOOP"));
  const auto breaking = [] {
    LOOP("i", kLoop, i, LoopRange(4)) {
      break;
    }
  };
  const int line = __LINE__ - 4;
  EXPECT_THAT(tracing_error(breaking), AllOf(at_line(line), HasSubstr("left by break")));
}

TEST(Tracing, ContinueCannotLeaveAnIf) {
  for (const bool is_constant : {false, true}) {
    const auto skipping = [&] {
      LOOP("i", kLoop, i, LoopRange(4)) {
        IF(is_constant ? SymbolicScalar(1) : i == 2) {
          continue;
        }
        Full(i, DT_INT32, {1});
      }
    };
    const int line = __LINE__ - 5;
    EXPECT_THAT(tracing_error(skipping), AllOf(at_line(line), HasSubstr("`continue` cannot leave an IF")));
  }
}

TEST(Interpreter, TheEnvironmentSelectsTheInterpreterWhichSeesUnwrittenData) {
  const Tensor x(DT_INT32, {1});
  Tensor y(DT_INT32, {2});
  FUNCTION("half", {x}, {y}) {
    Tensor local(DT_INT32, {2}, "local");
    Assemble(x, {GetTensorData(x, {0})}, local);
    y = Abs(local);
  }
  const int line = __LINE__ - 2;
  const auto run = [&] {
    DevFuncRunner::Run(Program::GetInstance().GetLastFunction(), {buffer_of(counting(DT_INT32, {1}))},
                       {buffer_of(counting(DT_INT32, {2}))});
  };
  const kw::Context usual = kw::default_context();
  kw::set_default_context(kw::Context({.backend = kw::Backend::interp}));
  EXPECT_THAT(error_of(run), AllOf(at_line(line), HasSubstr("`local`[1] is read before it is written")));
  kw::set_default_context(usual);
}

kw::pypto::FitReport cube_report(const std::string& chip, int inner, int outer) {
  const Tensor a(DT_FP16, {1024, 1024});
  Tensor c(DT_FP32, {1024, 1024});
  FUNCTION("product", {a}, {c}) {
    TileShape::Current().SetCubeTile({inner, outer}, {inner, outer}, {inner, outer});
    c = Matrix::Matmul(DT_FP32, a, a);
  }
  return kw::pypto::fit_report(chip);
}

std::vector<std::string> overflowing(const kw::pypto::FitReport& report) {
  std::vector<std::string> buffers;
  for (const kw::pypto::Fit& row : report.rows)
    if (!row.fits()) buffers.push_back(row.buffer + " " + std::to_string(row.needed));
  return buffers;
}

TEST(Fit, CubeTiles) {
  const kw::pypto::FitReport small = cube_report("Ascend910B1", 128, 128);
  EXPECT_TRUE(small.fits());
  EXPECT_THAT(small.text(),
              AllOf(HasSubstr("Matmul: L0C 65536 of 131072 bytes: fits"), HasSubstr("necessary, not sufficient")));
  EXPECT_FALSE(cube_report("Ascend910B1", 256, 256).fits());
  EXPECT_THAT(overflowing(cube_report("Ascend910B1", 256, 256)), ElementsAre("L0A 131072", "L0B 131072", "L0C 262144"));
  EXPECT_THAT(overflowing(cube_report("Ascend950PR_9589", 256, 256)), ElementsAre("L0A 131072", "L0B 131072"));
  EXPECT_THAT(overflowing(cube_report("Ascend910B1", 128, 512)), ElementsAre("L1 1048576"));
  EXPECT_THAT(error_of([] { kw::pypto::fit_report("Ascend1"); }), HasSubstr("Ascend1"));
}

TEST(Fit, VectorTilesHoldOperandsAndTheResult) {
  const Tensor x(DT_FP32, {512, 256});
  const Tensor column(DT_FP32, {512, 1});
  FUNCTION("sums", {x, column}, {}) {
    TileShape::Current() = {};
    Abs(x);
    TileShape::Current().SetVecTile(64, 1024);
    Add(x, column);
    Add(x, x);
  }
  const int line = __LINE__ - 2;
  const kw::pypto::FitReport report = kw::pypto::fit_report("Ascend910B1");
  ASSERT_EQ(report.rows.size(), 3);
  EXPECT_THAT(report.text(), HasSubstr("Abs: no tile is set"));
  EXPECT_EQ(report.rows[1].needed, 2 * 65536 + 256);
  EXPECT_THAT(overflowing(report), ElementsAre("UB 196608"));  // 256 bytes of the UB are not the kernel's
  EXPECT_EQ(report.rows[2].line, line);
}

}  // namespace
}  // namespace npu::tile_fwk::test
