#include "compiler/program.h"
#include "fuzz/differential.h"
#include "ir/ir.h"
#include "kernwright/recording.h"
#include "support.h"
#include "target/matmul_blocking.h"

namespace kw::test {
namespace {

/// Adds `step` to each element, and takes `rounds` passes over it.
Kernel adder(int64_t rounds, double step) {
  Builder k("adder");
  auto x = k.inout("x", f32, {k.size("n")});
  for (auto i : k.parallel(0, x.size(0), 1024))
    for ([[maybe_unused]] auto round : k.range(rounds))
      x.store({i}, x.load({i}, {1024}) + step / static_cast<double>(rounds));
  return k.finish();
}

TEST(Tuner, TakesAQuickerVariantOnlyIfItGivesTheSameResult) {
  const Alternatives others{{"right", [] { return adder(64, 1); }}, {"wrong", [] { return adder(1, 2); }}};
  const Tensor x = Tensor::zeros(f32, {8192});
  const Program program = ProgramAccess::create(adder(4096, 1), {.threads = 1, .cache = false}, others);
  const Tuning tuning = program.tune({x});
  EXPECT_THAT(tuning.choices, testing::HasSubstr("tiles=right"));
  EXPECT_EQ(tuning.rejected, 1);
  EXPECT_EQ(x.get(0), 0);
  program(x);
  EXPECT_EQ(x.get(8191), 1);

  const auto runs_the_winner = [&](int64_t count) {
    const Tensor other = Tensor::zeros(f32, {count});
    return ProgramAccess::variant(program, std::vector<Argument>{other}).kernel.text() == adder(64, 1).text();
  };
  EXPECT_TRUE(runs_the_winner(8000));
  EXPECT_FALSE(runs_the_winner(100));
}

TEST(Tuner, ChoosesAKernelsOwnConstantsAndKeepsThemOnDisk) {
  const TemporaryFolder folder;
  const auto program = [&](bool tuned) {
    const auto build = [](const Constants& chosen) {
      if (chosen.at("rounds") == 2) throw Error("ruled out");
      return adder(chosen.at("rounds"), static_cast<double>(chosen.at("step")));
    };
    return compile(build, {{"rounds", {4096, 64, 2}}, {"step", {1, 2}}},
                   {.threads = 1, .tuned = tuned, .context = Context({.cache_dir = folder / "cache"})});
  };
  const Tensor x = Tensor::zeros(f32, {8192});
  const auto runs_the_winner = [](const Program& which, const Tensor& tensor) {
    return ProgramAccess::variant(which, std::vector<Argument>{tensor}).kernel.text() == adder(64, 1).text();
  };
  const Program first = program(false);
  EXPECT_FALSE(runs_the_winner(first, x));
  EXPECT_THAT(first.tune({x}).choices, testing::StartsWith("rounds=64 step=1"));
  first(x);
  EXPECT_THAT(values(x), Each(1));
  EXPECT_TRUE(runs_the_winner(first, x));
  EXPECT_FALSE(runs_the_winner(first, Tensor::zeros(f32, {100})));
  EXPECT_TRUE(runs_the_winner(program(true), x));
  EXPECT_FALSE(runs_the_winner(program(false), x));
  EXPECT_THAT(error_of([] { compile([](const Constants&) { return adder(1, 1); }, {{"rows", {}}}); }),
              HasSubstr("`rows` needs at least one value"));
}

TEST(Tuner, AMicrokernelOfThreeVectorsCoversEveryRow) {
  Builder k("three_vectors");
  k.output("y", f32, {24, 5}).store({0, 0}, matmul(k.full(f32, {24, 33}, 1), k.full(f32, {33, 5}, 1)));
  const Kernel kernel = k.finish();
  CompileOptions options{host_target("generic")};
  options.tunables.values[kMicrokernelVectors.name] = 3;
  options.target.work_worth_sharing = 0;
  const Tensor y = Tensor::zeros(f32, {24, 5});
  Binding binding;
  bind_arguments(KernelAccess::ir(kernel), std::vector<Argument>{y}, binding);
  fuzz::run_in_process(KernelAccess::ir(kernel), binding, {}, options, 2);
  EXPECT_THAT(values(y), testing::Each(33));
}

TEST(Recording, ClearsThePaddingOfAnNzOutput) {
  Builder k("ones");
  k.output("y", f32, {3, 5}).store({0, 0}, k.full(f32, {3, 5}, 1));
  const Program program = compile(k.finish());
  const Tensor y = Tensor::zeros_nz(f32, {3, 5});
  const Recording recording([&] { program(y); });
  y.storage().set(7, 9);
  recording.replay();
  EXPECT_EQ(y.storage().get(7), 0);
}

TEST(Recording, RepeatsEachLaunchInOrderOnAnyNumberOfThreads) {
  for (const int threads : {1, 2, 7}) {
    const Program program = compile(adder(2, 1), {.threads = threads});
    const Tensor x = Tensor::zeros(f32, {1 << 18});
    const Recording recording([&] {
      for (int i = 0; i < 5; ++i) program(x);
    });
    for (int i = 0; i < 20; ++i) recording.replay();
    EXPECT_EQ(recording.size(), 5);
    for (int64_t i = 0; i < x.count(); i += 511) ASSERT_EQ(x.get(i), 105);
  }
}

}  // namespace
}  // namespace kw::test
