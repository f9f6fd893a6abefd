// The checks that only the interpreter makes.
#include "support.h"

namespace kw::test {
namespace {

class Interpreter : public testing::Test {
 protected:
  Builder k{"checked"};

  std::string error(const Options& options = kInterpreter) {
    return error_of([&] { compile(k.finish(), options)(counting(f32, {8})); });
  }
};

TEST_F(Interpreter, ReportsAReadOfUnwrittenData) {
  const TensorRef y = k.inout("y", f32, {8});
  const TensorRef t = k.local("t", f32, {8});
  t.store({0}, k.zeros(f32, {5}));
  y.store({0}, t.load());
  EXPECT_THAT(error(), AllOf(at_line(__LINE__ - 1), HasSubstr("`t`[5] is read before it is written")));
}

TEST_F(Interpreter, ReportsAnOutputLeftUnwritten) {
  k.output("y", f32, {8}).store({0}, k.zeros(f32, {7}));
  EXPECT_THAT(error(), AllOf(at_line(__LINE__ - 1), HasSubstr("`y`[7] is never written")));
}

TEST_F(Interpreter, ReportsTwoIterationsThatWriteOnePlace) {
  const TensorRef y = k.inout("y", f32, {8});
  for (const Value i : k.parallel(0, 6, 2)) y.store({i}, k.zeros(f32, {3}));
  EXPECT_THAT(error(), AllOf(at_line(__LINE__ - 1), HasSubstr("`y`[2] is written by two parallel iterations")));
}

TEST_F(Interpreter, ReportsAWriteToWhatAnotherIterationRead) {
  const TensorRef y = k.inout("y", f32, {8});
  for (const Value i : k.parallel(7)) y.store({i}, y.at({i}) + y.at({i + 1}));
  EXPECT_THAT(error(), AllOf(at_line(__LINE__ - 1), HasSubstr("`y`[1] is written here and read by another")));
}

TEST_F(Interpreter, ReportsAReadOfWhatAnotherIterationWrote) {
  const TensorRef y = k.inout("y", f32, {8});
  for (const Value i : k.parallel(1, 8)) y.store({i}, y.at({i - 1}));
  EXPECT_THAT(error(), AllOf(at_line(__LINE__ - 1), HasSubstr("`y`[1] is read here and written by another")));
}

TEST_F(Interpreter, AllowsLaterStagesToReadAnything) {
  const TensorRef y = k.inout("y", f32, {8});
  for ([[maybe_unused]] const Value pass : k.range(2))
    for (const Value i : k.parallel(8)) y.store({(i + pass) % 8}, y.at({(i + pass) % 8}) + 1);
  EXPECT_EQ(error(), "no error");
}

TEST_F(Interpreter, NamesTheFirstNaNOnRequest) {
  const TensorRef y = k.inout("y", f32, {8});
  const Value root = sqrt(y.load() - 1);
  const int line = __LINE__ - 1;
  y.store({0}, root + 1);
  EXPECT_THAT(error({.backend = Backend::interp, .stop_at_nan = true}),
              AllOf(at_line(line), HasSubstr("sqrt gives the first NaN")));
}

}  // namespace
}  // namespace kw::test
