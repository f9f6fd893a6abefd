// What cannot be imported is an error that says what and where.
#include "frontend/ttir/modules.h"
#include "support/files.h"
#include "support/random.h"

namespace kw::test {
namespace {

std::string refusal(const std::string& body, const std::string& after = "") {
  return error_of([&] { import_ttir(module_of("%p: *f32, %n: i32, %x: f32", body, after), "k.ttir"); });
}

TEST(TtirErrors, NameTheOperationAndTheLineOfTheText) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"(%r = tt.elementwise_inline_asm "nop;" {pure = true} %x : f32 -> f32)",
       "tt.elementwise_inline_asm: this operation cannot be imported, because"},
      {"%r = tt.ptr_to_int %p : *f32 -> i64", "tt.ptr_to_int: this operation cannot be imported"},
      {"%r = tt.make_tensor_ptr %p, [%n], [%n], [%n] {order = array<i32: 0>} : <[4 f32]>",
       "tt.make_tensor_ptr: this operation cannot be imported; run"},
      {"%r = tt.load %p {swizzle = 2 : i32} : *f32", "tt.load: the attribute `swizzle` is not understood"},
      {"%r = arith.truncf %x upward : f32 to f16", "arith.truncf: the attribute `upward` is not understood"},
      {"%r = arith.cmpi near, %n, %n : i32", "arith.cmpi: `predicate = near` is not understood"},
      {"scf.for unsigned %i = %n to %n step %n : i32 { }", "scf.for: the attribute `unsignedCmp` is not understood"},
      {"%r = tt.fp_to_fp %x, rounding = rtne : f32 -> f8E4M3FNUZ",
       "tt.fp_to_fp: the type `f8E4M3FNUZ` cannot be imported"},
      {R"(%r = tt.extern_elementwise %x {symbol = "__nv_j0f"} : (f32) -> f32)",
       "tt.extern_elementwise: the function `__nv_j0f` cannot"},
      {"%r = arith.constant dense<[1, 2]> : [2 i32]", "arith.constant: "},
      {"%r = arith.constant 256 : i8", "arith.constant: 256 does not fit in int8"},
      {"%r = arith.addf %n, %n : i32", "arith.addf: it works on floats, not i32"},
      {"%r = arith.addi %n, %n, %n : i32", "arith.addi: it has too many operands"},
      {"%r = arith.addi %n, %n : i64", "arith.addi: it gives i32 where i64 is expected"},
      {"%r = tt.load %n : i32", "tt.load: operand 0 is i32, not a pointer"},
      {"%r = tt.call @absent() : () -> i32", "tt.call: there is no function @absent"},
      {"%r = arith.addi %n, %m : i32", "%m is not defined before this use"},
      {"%n = arith.constant 1 : i32", "%n is defined twice"},
      {"%r = tt.splat %n : i32 -> [65536x65536 i32]", "a tensor must have"}};
  for (const auto& [line, message] : cases) EXPECT_THAT(refusal(line), testing::StartsWith("k.ttir:2: " + message));
  EXPECT_THAT(refusal("cf.br ^again\n^again:\ncf.br ^again\n^never:"), HasSubstr("its jumps make a cycle"));
  EXPECT_THAT(error_of([] { import_ttir("", "k.ttir"); }), HasSubstr("one public tt.func"));
}

TEST(TtirErrors, NameTheUsersLineAndNotOneOfTritonsOwn) {
  const std::string places = R"(#mine = loc("kernel.py":12:4)
      #helper = loc("v"("helper.py":30:1 to :9))
      #theirs = loc("/site-packages/triton/language/standard.py":200:8)
      #inlined = loc(callsite(#theirs at callsite(#helper at #mine)))
      tt.func private @theirs() {
        tt.odd loc(#theirs)
        tt.return
      })";
  EXPECT_THAT(refusal("tt.odd loc(#mine)", places), testing::StartsWith("kernel.py:12: tt.odd: "));
  EXPECT_THAT(refusal("tt.odd loc(#inlined)", places), testing::StartsWith("helper.py:30: "));
  EXPECT_THAT(refusal("tt.odd loc(callsite(unknown at #mine))", places), testing::StartsWith("kernel.py:12: "));
  EXPECT_THAT(refusal("tt.call @theirs() : () -> () loc(#mine)", places), testing::StartsWith("kernel.py:12: "));
  EXPECT_THAT(refusal("tt.odd loc(unknown)", places), testing::StartsWith("k.ttir:2: "));
}

TEST(TtirErrors, LimitsStopWhatWouldNeverEnd) {
  EXPECT_THAT(refusal("tt.call @k(%p, %n, %x) : (*f32, i32, f32) -> ()"), HasSubstr("or a function calls itself"));
  EXPECT_THAT(refusal("", "#a = loc(#b)\n#b = loc(#a)"), HasSubstr("locations refer to themselves"));
  std::string doubling = "tt.func private @f40() {\ntt.return\n}\n", nested = "%c = arith.constant true\n";
  for (int i = 0; i < 40; ++i)
    doubling += fmt::format(
        "tt.func private @f{0}() {{\ntt.call @f{1}() : () -> ()\ntt.call @f{1}() : () -> ()\ntt.return\n}}\n", i,
        i + 1);
  EXPECT_THAT(refusal("tt.call @f0() : () -> ()", doubling), HasSubstr("once calls are inlined, there are more than"));
  for (int i = 0; i < 100; ++i) nested += "scf.if %c {\n";
  EXPECT_THAT(refusal(nested), HasSubstr("regions nest more than 64 deep"));
}

TEST(TtirErrors, DamagedTextIsRefusedOrGivesAValidKernel) {
  Random random(0);
  int imported = 0, refused = 0;
  for (const char* name : {"/tour_custom.ttir", "/tour_generic.ttir"}) {
    const std::string sample = read_file(KERNWRIGHT_TTIR_SAMPLES + std::string(name));
    const int64_t code = std::ssize(sample.substr(0, sample.rfind("tt.return")));
    const auto word = [&] {
      const size_t begin = sample.find_first_of(" (<x", random.integer(0, code)) + 1;
      return std::pair(begin, sample.find_first_of(" ,)>x\n", begin) - begin);
    };
    for (int trial = 0; trial < 400; ++trial) {
      const auto [at, length] = word();
      const auto [from, count] = word();
      const std::string text =
          std::string(sample).replace(at, trial % 8 == 0 ? random.integer(0, 200) : length, sample, from, count);
      std::string printed;
      if (error_of([&] { printed = import_ttir(text).text(); }) != "no error") {
        ++refused;
        continue;
      }
      ++imported;
      EXPECT_EQ(error_of([&] { Kernel::parse(printed); }), "no error") << name << ", trial " << trial;
    }
  }
  EXPECT_GT(imported, 10);
  EXPECT_GT(refused, 400);
}

}  // namespace
}  // namespace kw::test
