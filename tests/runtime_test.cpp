// Threads, fork and the kernel cache.
#include <sys/wait.h>

#include <thread>

#include "compiler/program.h"
#include "runtime/files.h"
#include "support.h"

namespace kw::test {
namespace {

constexpr int64_t kLarge = 1 << 20;  // enough work to be shared among threads

Kernel add_constant(double constant) {
  Builder k("add_constant");
  const TensorRef x = k.inout("x", f32, {k.size("n")});
  for (const Value i : k.parallel(0, x.size(0), 4096)) {
    const Value tile = x.load({i}, {4096});
    k.require(amin(tile, 0).item() >= 0, "negative near {}", {i});
    x.store({i}, tile + constant);
  }
  return k.finish();
}

TEST(Threads, TheFirstFaultIsReportedWhateverTheTiming) {
  const Program program = compile(add_constant(0), {.threads = 7, .cache = false});
  const Tensor x = Tensor::zeros(f32, {kLarge});
  for (int64_t i = 100; i < 256; ++i) x.set(i * 4096, -1);
  for (int trial = 0; trial < 30; ++trial) ASSERT_THAT(error_of([&] { program(x); }), testing::EndsWith("near 409600"));
}

TEST(Threads, OneProgramServesSeveralCallers) {
  const Program program = compile(add_constant(1), {.threads = 2, .cache = false});
  const Tensor memory = Tensor::zeros(f32, {4 * kLarge});
  {
    std::vector<std::jthread> callers;
    callers.reserve(4);
    for (int64_t caller = 0; caller < 4; ++caller)
      callers.emplace_back([&, caller] {
        // Strided, so that they also race to compile a second variant.
        const Tensor x = Tensor::view(static_cast<float*>(memory.mutable_data()) + caller, f32, {kLarge}, {4});
        for (int i = 0; i < 3; ++i) program(x);
      });
  }
  EXPECT_EQ(std::ranges::count(values(memory), 3), 4 * kLarge);
  EXPECT_EQ(ProgramAccess::report(program).compiled, 2);
}

TEST(Threads, WorkOnBothSidesOfAFork) {
  const Program program = compile(add_constant(1), {.threads = 2, .cache = false});
  const Tensor x = Tensor::zeros(f32, {kLarge});
  program(x);
  const pid_t child = fork();
  if (child == 0) alarm(20);
  program(x);
  if (child == 0) _exit(x.get(kLarge - 1) == 2 ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(x.get(0), 2);
}

class Cache : public testing::Test {
 protected:
  void SetUp() override { setenv("KERNWRIGHT_CACHE_DIR", (folder / "cache").c_str(), 1); }

  /// Gives whether the kernel came from the cache, having checked its result.
  static bool cached(double constant, const Options& options = {}) {
    const Program program = compile(add_constant(constant), options);
    const Tensor x = Tensor::zeros(f32, {3});
    program(x);
    EXPECT_THAT(values(x), Each(constant));
    return ProgramAccess::report(program).loaded == 1;
  }

  TemporaryFolder folder;
};

TEST_F(Cache, IsKeyedByCapturedConstantsAndTheInstructionSet) {
  EXPECT_FALSE(cached(1));
  EXPECT_FALSE(cached(2));
  EXPECT_FALSE(cached(1 + 0x1p-23));
  EXPECT_TRUE(cached(1));
  EXPECT_TRUE(cached(2, {.threads = 3}));
  EXPECT_FALSE(cached(1, {.isa = "generic"}));
  EXPECT_FALSE(cached(1, {.cache = false}));
}

TEST_F(Cache, ReplacesADamagedEntry) {
  cached(1);
  const std::filesystem::path entry = std::filesystem::directory_iterator(folder / "cache")->path();
  const std::string whole = read_file(entry);
  std::string flipped = whole;
  flipped[whole.size() - 1000] ^= 1;
  for (const std::string& damaged : {std::string(), whole.substr(0, whole.size() / 2), flipped}) {
    write_file(entry, damaged);
    EXPECT_FALSE(cached(1));
    EXPECT_TRUE(cached(1));
  }
}

TEST_F(Cache, IsOptional) {
  write_file(folder / "cache", "a file in the folder's place");
  EXPECT_FALSE(cached(1));
  EXPECT_FALSE(cached(1));
}

}  // namespace
}  // namespace kw::test
