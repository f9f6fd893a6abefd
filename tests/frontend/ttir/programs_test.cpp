// Pointers, masks and control flow of imported kernels.
#include "frontend/ttir/modules.h"
#include "support/random.h"

namespace kw::test {
namespace {

std::string numbers() {
  return R"(%c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c2 = arith.constant 2 : i32
    %i = tt.make_range {start = 0 : i32, end = 4 : i32} : [4 i32]
)";
}

/// Defines %NAMEs, which points to the four elements from %NAME on.
std::string four_from(const std::string& name) {
  return fmt::format("%{0}.0 = tt.splat %{0} : *i32 -> [4 *i32]\n%{0}s = tt.addptr %{0}.0, %i : [4 *i32], [4 i32]\n",
                     name);
}

TEST_P(Ttir, MaskedLanesAreNotAccessedAndHoldTheirFill) {
  const std::string module = module_of("%x: *i32, %y: *i32", numbers() + four_from("x") + four_from("y") + R"(
      %two = tt.splat %c2 : i32 -> [4 i32]
      %late = arith.cmpi sge, %i, %two : [4 i32]
      %fill = arith.constant dense<-7> : [4 i32]
      %v = tt.load %xs, %late, %fill : [4 *i32]
      tt.store %ys, %v : [4 *i32])");
  const Tensor x = vector_of(i32, {10, 11}), y = Tensor::zeros(i32, {5});
  launch(module, {x, -2, y, 1});
  EXPECT_THAT(values(y), ElementsAre(0, -7, -7, 10, 11));
  EXPECT_THAT(error_of([&] { launch(module, {x, -1, y, 0}); }), testing::StartsWith("<ttir>:14: "));
}

TEST_P(Ttir, OffsetsWrapInInt32AndThenExtendTheirSign) {
  const Tensor y = Tensor::zeros(i32, {4});
  launch(module_of("%y: *i32, %n: i32", numbers() + R"(%twice = arith.muli %n, %c2 : i32
      %p = tt.addptr %y, %twice : *i32, i32
      tt.store %p, %twice : *i32)"),
         {y, 3, INT32_MAX});
  EXPECT_THAT(values(y), ElementsAre(0, -2, 0, 0));
}

TEST_P(Ttir, ProgramsCoverTheGridAndMeetInAtomics) {
  const std::string module = module_of("%count: *i32, %y: *i32", numbers() + R"(%px = tt.get_program_id x : i32
      %pz = tt.get_program_id z : i32
      %ny = tt.get_num_programs y : i32
      %ten = arith.constant 10 : i32
      %a = arith.muli %pz, %ten : i32
      %b = arith.addi %a, %px : i32
      %id = arith.muli %b, %ny : i32
      %ticket = tt.atomic_rmw add, acq_rel, gpu, %count, %c1 : (*i32, i32) -> i32
      %p = tt.addptr %y, %ticket : *i32, i32
      tt.store %p, %id : *i32)");
  const Tensor count = Tensor::zeros(i32, {1}), y = Tensor::zeros(i32, {6});
  launch(module, {count, 0, y, 0}, {3, 0, 2});
  launch(module, {count, 0, y, 0}, {3, 1, 2});
  EXPECT_THAT(values(y), testing::UnorderedElementsAre(0, 1, 2, 10, 11, 12));
  EXPECT_THAT(error_of([&] { launch(module, {count, 0, y, 0}, {1, -1, 1}); }), HasSubstr("grid.y is -1"));
}

TEST_P(Ttir, EveryAtomic) {
  const std::map<std::string, double> after{{"and", 4},  {"or", -2},   {"xor", -6}, {"add", 2},  {"max", 6},
                                            {"min", -4}, {"umax", -4}, {"umin", 6}, {"exch", -4}};
  for (const auto& [name, expected] : after) {
    const Tensor x = vector_of(i32, {6, 0});
    launch(module_of("%x: *i32, %v: i32", numbers().append("%old = tt.atomic_rmw ").append(name) +
                                              R"(, relaxed, gpu, %x, %v : (*i32, i32) -> i32
        %next = tt.addptr %x, %c1 : *i32, i32
        tt.store %next, %old : *i32)"),
           {x, 0, -4});
    EXPECT_THAT(values(x), ElementsAre(expected, 6)) << name;
  }
}

TEST_P(Ttir, ASpinLockGuardsAnUpdate) {
  const Tensor lock = Tensor::zeros(i32, {1}), sum = Tensor::zeros(i32, {1});
  launch(module_of("%lock: *i32, %sum: *i32", numbers() + R"(scf.while : () -> () {
        %old = tt.atomic_cas acq_rel, gpu, %lock, %c0, %c1 : (*i32, i32, i32) -> i32
        %taken = arith.cmpi eq, %old, %c1 : i32
        scf.condition(%taken)
      } do {
        scf.yield
      }
      %v = tt.load %sum : *i32
      %w = arith.addi %v, %c2 : i32
      tt.store %sum, %w : *i32
      %one = tt.atomic_rmw exch, acq_rel, gpu, %lock, %c0 : (*i32, i32) -> i32)"),
         {lock, 0, sum, 0}, {500, 1, 1});
  EXPECT_EQ(sum.get(0), 1000);
}

TEST_P(Ttir, AWhileLoopMayGiveOtherValuesThanItCarries) {
  const std::string module =
      module_of("%x: *i32", numbers() + R"(%end, %last = scf.while (%p = %x) : (*i32) -> (*i32, i32) {
        %v = tt.load %p {isVolatile = true} : *i32
        %more = arith.cmpi sgt, %v, %c0 : i32
        scf.condition(%more) %p, %v : *i32, i32
      } do {
      ^bb0(%q: *i32, %hop: i32):
        %next = tt.addptr %q, %hop : *i32, i32
        scf.yield %next : *i32
      }
      %twice = arith.muli %last, %c2 : i32
      tt.store %end, %twice : *i32)");
  const Tensor x = vector_of(i32, {2, -1, 1, -5});
  launch(module, {x, 0});
  launch(module, {x, 1});
  EXPECT_THAT(values(x), ElementsAre(2, -2, 1, -10));
}

TEST_P(Ttir, ARunTimeStepMustBePositiveUnlessTheRangeIsEmpty) {
  const std::string module = module_of("%y: *i32, %begin: i32, %end: i32, %step: i32", numbers() + R"(
      %sum = scf.for %k = %begin to %end step %step iter_args(%s = %c0) -> (i32) : i32 {
        %t = arith.addi %s, %k : i32
        scf.yield %t : i32
      }
      tt.store %y, %sum : *i32)");
  const Tensor y = Tensor::zeros(i32, {2});
  launch(module, {y, 0, 9, 0, -1});
  launch(module, {y, 1, -3, 8, 5});
  EXPECT_THAT(values(y), ElementsAre(0, -3 + 2 + 7));
  EXPECT_THAT(error_of([&] { launch(module, {y, 0, 0, 9, -1}); }), HasSubstr("the step is -1"));
}

TEST_P(Ttir, ALoopMaySwapItsPointers) {
  const Tensor x = counting(i32, {4}), y = Tensor::zeros(i32, {5});
  launch(module_of("%x: *i32, %y: *i32, %n: i32", numbers() + four_from("x") + four_from("y") + R"(
      %last:2 = scf.for %k = %c0 to %n step %c1 iter_args(%from = %xs, %to = %ys) -> ([4 *i32], [4 *i32]) : i32 {
        %v = tt.load %from : [4 *i32]
        %w = arith.addi %v, %v : [4 i32]
        tt.store %to, %w : [4 *i32]
        scf.yield %to, %from : [4 *i32], [4 *i32]
      })"),
         {x, 0, y, 1, 3});
  EXPECT_THAT(values(x), ElementsAre(0, 4, 8, 12));
  EXPECT_THAT(values(y), ElementsAre(0, 0, 8, 16, 24));
}

TEST_P(Ttir, EachLaneMayChooseItsTensor) {
  const Tensor x = vector_of(i32, {1, 2}), y = vector_of(i32, {3, 4});
  launch(module_of("%x: *i32, %y: *i32", numbers() + four_from("x") + four_from("y") + R"(
      %two = tt.splat %c2 : i32 -> [4 i32]
      %early = arith.cmpi slt, %i, %two : [4 i32]
      %ps = arith.select %early, %xs, %ys : [4 i1], [4 *i32]
      %v = tt.load %ps : [4 *i32]
      %w = arith.muli %v, %i : [4 i32]
      tt.store %ps, %w : [4 *i32])"),
         {x, 0, y, -2});
  EXPECT_THAT(values(x), ElementsAre(0, 2));
  EXPECT_THAT(values(y), ElementsAre(6, 12));
}

TEST_P(Ttir, APointerMayBeCastToAnotherSize) {
  const std::string module = module_of("%x: *i16", numbers() + R"(%words = tt.bitcast %x : *i16 -> *i32
      %v = tt.load %words : *i32
      %bytes = tt.bitcast %words : *i32 -> *i8
      %p = tt.addptr %bytes, %c1 : *i8, i32
      %sixteen = arith.constant 16 : i32
      %high = arith.shrui %v, %sixteen : i32
      %b = arith.trunci %high : i32 to i8
      tt.store %p, %b : *i8)");
  const Tensor x = vector_of(i16, {0, 0, 1, 2, 0});
  launch(module, {x, 2});
  EXPECT_THAT(values(x), ElementsAre(0, 0, 0x201, 2, 0));
  EXPECT_THAT(error_of([&] { launch(module, {x, 1}); }), HasSubstr("not aligned to 4 bytes"));
  EXPECT_NE(error_of([&] { launch(module, {x, 4}); }), "no error");
}

TEST_P(Ttir, AnAssertionFailsIfAnyLaneDoes) {
  const std::string module = module_of("%n: i32", numbers() + R"(%ns = tt.splat %n : i32 -> [4 i32]
      %below = arith.cmpi slt, %i, %ns : [4 i32]
      tt.assert %below, "n is \22small\22" : [4 i1] loc("mine.py":7:3))");
  launch(module, {4});
  EXPECT_THAT(error_of([&] { launch(module, {3}); }),
              testing::StartsWith("mine.py:7: in program (0, 0, 0): assertion failed: n is \"small\""));
}

TEST_P(Ttir, PrintShowsValuesWithTheirSigns) {
  testing::internal::CaptureStdout();
  launch(module_of("%n: i32", R"(tt.print " n: " {hex = false, isSigned = array<i32: 1, 0>} : %n, %n : i32, i32)"),
         {-1});
  EXPECT_THAT(testing::internal::GetCapturedStdout(), AllOf(HasSubstr("-1"), HasSubstr("4294967295")));
}

TEST_P(Ttir, AnyJumpsWithoutACycleBecomeBranches) {
  // Each block adds its number to a trace, and goes on by one bit of the program's id. Beyond the last is a return.
  constexpr int kBlocks = 9, kPrograms = 1 << kBlocks;
  for (uint64_t seed = 0; seed < 6; ++seed) {
    Random random(seed);
    std::vector<std::array<int64_t, 2>> next;
    std::string body =
        numbers() + "%id = tt.get_program_id x : i32\n%p = tt.addptr %y, %id : *i32, i32\ncf.br ^b0(%c0 : i32)\n";
    for (int block = 0; block < kBlocks; ++block) {
      next.push_back({random.integer(block + 1, std::min(block + 2, kBlocks)), random.integer(block + 1, kBlocks)});
      body += fmt::format(R"(^b{0}(%t{0}: i32):
          %bit{0} = arith.constant {1} : i32
          %u{0} = arith.addi %t{0}, %bit{0} : i32
          tt.store %p, %u{0} : *i32
          %and{0} = arith.andi %id, %bit{0} : i32
          %is{0} = arith.cmpi eq, %and{0}, %c0 : i32
          cf.cond_br %is{0}, ^b{2}(%u{0} : i32), ^b{3}(%u{0} : i32)
          )",
                          block, 1 << block, next[block][0], next[block][1]);
    }
    const Tensor y = Tensor::zeros(i32, {kPrograms});
    launch(module_of("%y: *i32", body + fmt::format("^b{}(%end: i32):", kBlocks)), {y, 0}, {kPrograms, 1, 1});
    for (int id = 0; id < kPrograms; ++id) {
      int trace = 0;
      for (int64_t block = 0; block < kBlocks; block = next[block][id >> block & 1]) trace += 1 << block;
      ASSERT_EQ(y.get(id), trace) << "seed " << seed << ", program " << id;
    }
  }
}

TEST(TtirImport, EachBlockIsWrittenOnce) {
  // Each of these may return, or go on by either of two ways.
  std::string body;
  for (int i = 0; i < 30; ++i)
    body += fmt::format(
        "cf.cond_br %a, ^l{0}, ^j{0}\n^l{0}:\ncf.cond_br %b, ^end, ^j{0}\n^j{0}:\ntt.store %y, %n : *i32\n", i);
  const ir::Kernel kernel =
      KernelAccess::ir(import_ttir(module_of("%y: *i32, %n: i32, %a: i1, %b: i1", body + "cf.br ^end\n^end:")));
  int stores = 0;
  ir::walk(kernel.body, [&](const ir::Op& op) { stores += op.code == ir::Opcode::scatter ? 1 : 0; });
  EXPECT_EQ(stores, 30);
}

TEST(TtirImport, OnlyWhatMayBeWrittenIsInout) {
  EXPECT_THAT(
      import_ttir(module_of(R"(%arg0: *i1 loc("again"("flags")), %y: *f16, %h: f16)", "tt.store %y, %h : *f16")).text(),
      AllOf(HasSubstr("input @flags : int8[%flags.size]"), HasSubstr("scalar %flags.offset : int64"),
            HasSubstr("inout @y : float16"), HasSubstr("scalar %h : float32")));
}

}  // namespace
}  // namespace kw::test
