// Kernels made with ir::Builder alone, as an importer of another SSA form makes them.
#include "ir/builder.h"
#include "ir/verify.h"

#include "ir/text.h"
#include "support.h"

namespace kw::test {
namespace {

ir::Kernel build_kernel(const std::string& name, const ir::Location& location,
                        const std::function<void(ir::Builder&)>& body) {
  ir::Kernel kernel;
  kernel.name = name;
  kernel.location = location;
  ir::Builder builder(kernel, kernel.body.ops, location);
  body(builder);
  verify(kernel);
  return kernel;
}

using ir::Opcode;
using ir::Role;
using ir::Values;

/// y[row] is the sum of the row's positive elements, minus `penalty` for each other one.
void score_rows(ir::Builder& b) {
  ir::Kernel& kernel = b.kernel();
  const ir::Value zero = kernel.constant(0), one = kernel.constant(1);
  const ir::Value rows = b.size("rows"), columns = b.size("columns");
  const int x = b.tensor("x", i64, Role::input, {rows, columns});
  const ir::Value penalty = b.scalar("penalty", i64);
  const int y = b.tensor("y", i64, Role::output, {rows});
  b.parallel({zero, rows, one}, [&](ir::Value row) {
    const Values total = b.loop({zero, columns, one}, {zero}, [&](ir::Value column, const Values& sum) {
      const ir::Value element = b.value({.code = Opcode::load, .operands = {row, column}, .tensor = x});
      return b.branch(
          b.map(Opcode::lt, {zero, element}), [&] { return Values{b.map(Opcode::add, {sum[0], element})}; },
          [&] { return Values{b.map(Opcode::sub, {sum[0], penalty})}; });
    });
    b.statement({.code = Opcode::store, .operands = {total[0], row}, .tensor = y});
  });
}

TEST(IrBuilder, BuildsLoopsAndBranchesThatRun) {
  const Kernel kernel = KernelAccess::wrap(build_kernel("score_rows", {"model.ttir", 1}, score_rows));
  EXPECT_EQ(Kernel::parse(kernel.text()).text(), kernel.text());
  for (const Options& options : {kInterpreter, kCompiled}) {
    const Tensor y = Tensor::zeros(i64, {2});
    compile(kernel, options)(Tensor::from(i64, {2, 3}, {1, -2, 3, 0, -5, 60}), 100, y);
    EXPECT_THAT(values(y), ElementsAre(4 - 100, 60 - 200));
  }
}

TEST(IrBuilder, RefusesArmsThatYieldDifferentTypesAtTheLineOfTheBranch) {
  const auto body = [](ir::Builder& b) {
    const ir::Value flag = b.scalar("flag", boolean);
    b.at({"model.ttir", 7})
        .branch(flag, [&] { return Values{flag}; }, [&] { return Values{b.at({"model.ttir", 9}).cast(flag, f32)}; });
  };
  EXPECT_EQ(error_of([&] { build_kernel("k", {"model.ttir", 1}, body); }),
            "model.ttir:7: if gives bool, but one of its yielded values is float32");
}

TEST(IrBuilder, OperandGroupsCoverEachOperationsOperandsInOrder) {
  const ir::Kernel kernel = ir::parse(R"(kernel @k {
    inout @x : float32[8, 4]
    %rows = iota 2 : int64<2>
    %g = gather @x[%rows, 1] [3] : float32<2x3>
    %s = slice %g[0, 1] [2, 2] exact : float32<2x2>
    %m = matmul %s, %s, %s : float32<2x2>
    %n = matmul %s, %m : float32<2x2>
    store %n to @x[5, 0]
  })",
                                      "k.kw");
  const auto constants = [&](size_t op, ir::Group group) {
    std::vector<int64_t> all;  // -1 for one that is no constant
    for (const ir::Value value : kernel.operands(kernel.body.ops[op], group))
      all.push_back(kernel.known(value).value_or(-1));
    return all;
  };
  using enum ir::Group;
  EXPECT_THAT(constants(1, offsets), ElementsAre(-1, 1));
  EXPECT_THAT(constants(1, extents), ElementsAre(3));
  EXPECT_THAT(constants(2, offsets), ElementsAre(0, 1));
  EXPECT_THAT(constants(2, extents), ElementsAre(2, 2));
  EXPECT_THAT(constants(3, addend), ElementsAre(-1));
  EXPECT_THAT(constants(4, addend), ElementsAre());
  EXPECT_THAT(constants(5, offsets), ElementsAre(5, 0));
  EXPECT_THAT(constants(5, extents), ElementsAre());
}

}  // namespace
}  // namespace kw::test
