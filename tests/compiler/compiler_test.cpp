// What the passes and the back end achieve, seen in scratch sizes and instructions rather than in time.
#include "backend/backends.h"
#include "backend/cpu/generate.h"
#include "backend/driver.h"
#include "compiler/program.h"
#include "fuzz/differential.h"
#include "ir/text.h"
#include "ops/library/attention/attention.h"
#include "rms_norm.h"
#include "support.h"

namespace kw::test {
namespace {

int64_t scratch_of(const Kernel& kernel) { return ProgramAccess::report(compile(kernel, kCompiled)).scratch_bytes; }

std::string code_of(const Kernel& kernel, const TargetInfo& target, std::string_view stage) {
  const ir::Kernel& ir = KernelAccess::ir(kernel);
  return emit(backend_of(Backend::cpu), ir, {target, usual_layouts(ir)}, stage).code;
}
std::string lowered_text(const Kernel& kernel) { return code_of(kernel, cpu_target("avx2"), "lowered"); }
std::string assembly(const Kernel& kernel, std::string_view isa) { return code_of(kernel, cpu_target(isa), "asm"); }

Kernel attention() { return ops::selected_attention_kernel(bf16, {128, 1, 512, 64, 64, 128}); }

TEST(Compiler, FusesMapsAndViewsIntoTheStore) {
  Builder k("fused");
  const Value x = k.input("x", bf16, {200, 200}).load();
  const Value wide = exp(x.to(f32) * 2);
  k.output("y", f32, {200, 400}).store({0, 0}, concatenate({wide * wide + 1, x.to(f32)}, 1));
  EXPECT_LT(scratch_of(k.finish()), 2048);
}

TEST(Compiler, RunsAChainOfReductionsARowAtATime) {
  EXPECT_THAT(lowered_text(rms_norm(bf16, 7168, 1e-6F)),
              AllOf(HasSubstr("float32<1x7168>"), testing::Not(HasSubstr("<8x7168>"))));
}

TEST(Compiler, SplitsATileThatIsFarLargerThanTheCaches) {
  Builder k("whole");
  const Value left = k.input("a", f32, {4096, 4096}).load();
  const Value right = k.input("b", f32, {4096, 4096}).load();
  k.output("c", f32, {4096, 4096}).store({0, 0}, maximum(matmul(left, right), 0));
  EXPECT_LT(scratch_of(k.finish()), 4 * host_target().memory("l2").bytes);
}

TEST(Compiler, CutsACarriedTileForTheCacheAndAgainForThreads) {
  Builder k("twice");
  const Value rows = k.size("rows");
  const TensorRef x = k.inout("x", f32, {rows, 64});
  Value total = k.zeros(f32, {upto(4096, rows), 64});
  for (const Value i : k.range(12)) total = (total + 1).narrow(0, rows - i);
  x.store({0, 0}, total);
  const Kernel kernel = k.finish();
  EXPECT_THAT(lowered_text(kernel), testing::ContainsRegex("in 0 to 4096 step 1024, %[0-9]+ in 0 to 1024 step %"));
  const Tensor data = Tensor::zeros(f32, {3000, 64});
  compile(kernel, kCompiled)(data);
  EXPECT_EQ(data.get(2989 * 64 - 1), 12);
  EXPECT_EQ(data.get(2989 * 64), 0);
}

TEST(Compiler, MergesLoopsThatItProvesIndependentAndSplitsTheWorkBesideThem) {
  Builder k("loops");
  const Value n = k.size("n");
  const TensorRef x = k.inout("x", f32, {n, n, 64});
  const TensorRef y = k.inout("y", f32, {4096, 4096});
  y.store({0, 0}, y.load() * 2);
  for (const Value i : k.range(n))
    for (const Value j : k.range(n)) x.store({i, j, 0}, x.load({i, j, 0}, {64}) * 2);
  EXPECT_THAT(lowered_text(k.finish()),
              AllOf(testing::ContainsRegex("parallel %[0-9]+ in 0 to %n step 1, %[0-9]+ in 0 to %n"),
                    testing::Not(HasSubstr("<4096x4096>"))));
}

TEST(Compiler, ForwardsAssembledPiecesAndDropsExactRoundTrips) {
  Builder k("assembled");
  const Value rows = k.size("rows");
  const TensorRef x = k.input("x", bf16, {rows, 500});
  const TensorRef starts = k.input("starts", i32, {8});
  const TensorRef whole = k.local("whole", bf16, {80, 500});
  for (int i = 0; i < 8; ++i)
    whole.store({i * 10, 0},
                x.load({starts.at({i}), 0}, {10, 500}, Bounds::clipped).to(f32).to(bf16, Round::ceil, Saturation::off));
  k.inout("y", bf16, {80, 500}).store({0, 0}, whole.load({0, 0}, {upto(80, k.scalar("used", i64)), 500}));
  const Kernel kernel = k.finish();
  EXPECT_THAT(lowered_text(kernel),
              AllOf(HasSubstr("gather @x"), testing::Not(HasSubstr("alloc")), testing::Not(HasSubstr("float32"))));
  EXPECT_LT(scratch_of(kernel), 4096);

  const Program program = compile(kernel, kCompiled);
  const Tensor source = Tensor::zeros(bf16, {30, 500});
  source.set(29 * 500, 7);
  const Tensor y = Tensor::zeros(bf16, {80, 500});
  const Tensor places = vector_of(i32, {0, 20, 5, 5, 0, 0, 0, 27});  // the last piece has three rows
  program(source, places, y, 73);
  EXPECT_EQ(y.get(19 * 500) + y.get(72 * 500), 14);
  EXPECT_THAT(error_of([&] { program(source, places, y, 74); }), HasSubstr("`whole` is read before it is written"));
}

TEST(Compiler, UpdatesCarriedTilesInPlaceAndReusesBuffers) {
  Builder k("carried");
  const TensorRef x = k.inout("x", f32, {4000});
  for (int stage = 0; stage < 10; ++stage) {
    Value total = k.zeros(f32, {4000});
    for (const Value i : k.range(5)) k.when(i != stage, [&] { total = total * 2 + x.load(); });
    x.store({0}, total - sum(total, 0));
  }
  EXPECT_LT(scratch_of(k.finish()), 20'000);
}

TEST(Compiler, DropsExactRoundTripsAndChecksThatMustHold) {
  Builder k("copy");
  const Value n = k.size("n");
  const TensorRef x = k.input("x", bf16, {n});
  for (const Value i : k.parallel(0, n, 64))
    k.require(sum(x.load({i}, {64}).to(f32).to(bf16) > 0, 0).item() > 0, "mine");
  const std::string text = lowered_text(k.finish());
  EXPECT_THAT(text,
              AllOf(HasSubstr("mine"), testing::Not(HasSubstr("float32")), testing::Not(HasSubstr("out of range"))));
}

TEST(Compiler, PacksAnUnchangingOperandOnceAndSharesOneTaskAmongThreads) {
  const std::string text = lowered_text(attention());
  EXPECT_LT(text.find("= pack"), text.rfind("= for"));
  EXPECT_THAT(text, HasSubstr("= task_count"));
  EXPECT_LT(scratch_of(attention()), 8 << 20);
}

TEST(Compiler, UsesEachInstructionSet) {
  EXPECT_THAT(assembly(attention(), "avx2"), testing::ContainsRegex("vfmadd231ps[^\n]*ymm"));
  EXPECT_THAT(assembly(attention(), "avx512"), testing::ContainsRegex("vfmadd231ps[^\n]*zmm"));
  EXPECT_THAT(assembly(attention(), "avx512_bf16"), testing::ContainsRegex("vdpbf16ps[^\n]*zmm"));
  EXPECT_THAT(assembly(attention(), "neon"), testing::ContainsRegex("fmla[^\n]*\\.4s"));
  const auto product = [](DType dtype) {
    Builder k("product");
    auto sums = matmul(k.input("a", dtype, {64, 128}).load(), k.input("b", dtype, {128, 64}).load());
    k.output("c", sums.dtype(), {64, 64}).store({0, 0}, sums);
    return k.finish();
  };
  for (const auto& [isa, dtype, instruction] : {std::tuple("avx_vnni", i8, "vex.*vpdpbusd[^\n]*ymm"),
                                                {"avx512_vnni", i8, "vpdpbusd[^\n]*zmm"},
                                                {"amx", i8, "ldtilecfg.*tdpbssd"},
                                                {"amx", bf16, "tdpbf16ps"},
                                                {"amx", f16, "tdpbf16ps"},
                                                {"amx_fp16", f16, "tdpfp16ps"},
                                                {"neon_dot", i8, "sdot"},
                                                {"neon_bf16", bf16, "bfdot"},
                                                {"neon_mmla", i8, "smmla"},
                                                {"neon_mmla", bf16, "bfmmla"}})
    EXPECT_THAT(assembly(product(dtype), isa), testing::ContainsRegex(instruction)) << isa;
}

TEST(Compiler, TheProbeOfAmxsPeakDoesTheWorkThatItCounts) {
  constexpr int64_t kRounds = 5;
  alignas(kCacheLine) std::array<int64_t, 1024> words{};
  words.fill(0x0101'0101'0101'0101);
  words[0] = kRounds;
  cpu::load_object(cpu::generate_peak_probe(host_target("amx"), MultiplyAdd::int8_quads, true))
      ->entry(words.data(), nullptr);
  // One more round loads the operands.
  EXPECT_THAT(values(Tensor::view(&words[kCacheLine / 8], i32, {32, 32})), Each(64 * (kRounds + 1)));
}

TEST(Compiler, WritesALargeOutputPastTheCachesOrPrefetchesIt) {
  Builder k("large");
  const Value rows = k.size("rows");
  const TensorRef y = k.output("y", f32, {rows, 1001});
  for (const Value i : k.parallel(0, rows, 1)) y.store({i, 0}, k.zeros(f32, {1001}) + i.to(f32));
  const Kernel kernel = k.finish();
  const ir::Kernel& ir = KernelAccess::ir(kernel);
  for (const bool prefetches : {false, true}) {
    const auto asking = [&](TargetInfo target) {
      target.large_outputs = {0, prefetches};
      return target;
    };
    const std::string text = code_of(kernel, asking(cpu_target("avx2")), "asm");
    EXPECT_EQ(text.find("prefetcht0") != std::string::npos, prefetches);
    EXPECT_EQ(text.find("vmovnt") != std::string::npos, !prefetches);

    const Tensor result = Tensor::zeros(f32, {20, 1001});
    const std::vector<Argument> arguments{result};
    Binding binding;
    bind_arguments(ir, arguments, binding);
    fuzz::run_in_process(ir, binding, {}, {asking(host_target())}, 2);
    for (int64_t row = 0; row < 20; ++row)
      for (int64_t column = 0; column < 1001; ++column) ASSERT_EQ(result.get(row * 1001 + column), row);
  }
}

TEST(Compiler, AVeryLongChainCompiles) {
  Builder k("long");
  const TensorRef x = k.inout("x", f32, {20});
  Value value = x.load();
  for (int i = 0; i < 3000; ++i) value = value + 1;
  x.store({0}, value);
  const Tensor data = Tensor::zeros(f32, {20});
  compile(k.finish(), kCompiled)(data);
  EXPECT_THAT(values(data), Each(3000));
}

}  // namespace
}  // namespace kw::test
