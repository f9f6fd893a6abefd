// Threads, fork, the float mode and the kernel cache.
#include <sys/stat.h>
#include <sys/wait.h>

#include <cfenv>
#include <thread>

#include "compiler/disk_cache.h"
#include "compiler/program.h"
#include "runtime/cpu/pace.h"
#include "runtime/cpu/sharing.h"
#include "support.h"
#include "support/files.h"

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

TEST(Threads, AreTakenToBeUnevenAfterSeveralSuchLoopsButNotAfterOne) {
  const auto loop = [](int64_t quick_tasks, double quick_seconds, int64_t slow_tasks) {
    LoopPace timing;
    timing.add_thread(quick_tasks, quick_seconds);
    timing.add_thread(slow_tasks, 1);
    timing.add_thread(0, 0.01);
    return timing;
  };
  Pace pace;
  pace.add(loop(1, 0.01, 1));
  EXPECT_FALSE(pace.is_uneven());
  // One task each, and then the smaller tasks that this leads to.
  for (const LoopPace& half_speed : {loop(1, 0.5, 1), loop(6, 1, 3)}) {
    for (int i = 0; i < 10; ++i) pace.add(half_speed);
    EXPECT_TRUE(pace.is_uneven());
  }
  for (int i = 0; i < 10; ++i) pace.add(loop(4, 0.95, 4));
  EXPECT_FALSE(pace.is_uneven());
}

TEST(Threads, AShortLoopMostlyRunsInTheQuickerWayAndALongOneIsNotTriedAlone) {
  Sharing sharing;
  const auto runs_alone = [&](int microseconds_alone, int microseconds_shared) {
    int count = 0;
    for (int run = 0; run < 5000; ++run) {
      count += sharing.uses_threads() ? 0 : 1;
      const int taken = sharing.uses_threads() ? microseconds_shared : microseconds_alone;
      sharing.add(std::chrono::microseconds(sharing.wants_time() ? taken : 0));
    }
    return count;
  };
  EXPECT_EQ(runs_alone(900, 500), 0);
  EXPECT_GT(runs_alone(3, 6), 4700);
  EXPECT_LT(runs_alone(9, 6), 400);
  EXPECT_GT(runs_alone(3, 6), 4500);
  EXPECT_LE(runs_alone(5000, 100), 1);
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

/// Rounds upwards and, on x86, flushes subnormals.
void choose_odd_float_mode() {
  std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#endif
}

TEST(FloatMode, OfTheCallerChangesNoBitAndIsKept) {
  Builder k("scale");
  const Value n = k.size("n");
  const TensorRef x = k.input("x", f32, {n}), y = k.output("y", f32, {n});
  const Value factor = k.scalar("factor", f32);
  for (const Value i : k.parallel(0, n, 4096)) y.store({i}, x.load({i}, {4096}) * factor);
  const Kernel kernel = k.finish();
  for (const auto& [options, count] :
       {std::pair(Options{.threads = 3, .cache = false}, kLarge), std::pair(kInterpreter, int64_t{64})}) {
    std::vector<float> given(count), wanted(count), got(count);
    for (int64_t i = 0; i < count; ++i) {
      given[i] = static_cast<float>(i) * (i % 2 == 0 ? 1e-44F : 0.1F);
      wanted[i] = given[i] * 0.7F;
    }
    // A new thread starts OpenMP's threads anew, and they inherit its mode.
    std::jthread([&, chosen = options] {
      choose_odd_float_mode();
      run_on_each_thread(3, [] {});
      const Shape shape{std::ssize(given)};
      compile(kernel, chosen)(Tensor::view(given.data(), f32, shape), Tensor::view(got.data(), f32, shape), 0.7);
      EXPECT_EQ(std::fegetround(), FE_UPWARD);
      const volatile float one = 1, little = 1e-10F;
      EXPECT_GT(one + little, 1);
    }).join();
    EXPECT_TRUE(got == wanted);
  }
}

class Cache : public testing::Test {
 protected:
  /// Gives whether the kernel came from the cache, having checked its result.
  bool cached(double constant, Options options = {}) const {
    options.context = Context({.cache_dir = folder / "cache"});
    const Program program = compile(add_constant(constant), options);
    const Tensor x = Tensor::zeros(f32, {3});
    program(x);
    EXPECT_THAT(values(x), Each(constant));
    return ProgramAccess::report(program).loaded == 1;
  }

  TemporaryFolder folder;
  DiskCache disk{folder / "cache", 1 << 20};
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

TEST_F(Cache, IsPrivateWhateverTheUmaskAndIsNotUsedOtherwise) {
  namespace fs = std::filesystem;
  const mode_t usual = umask(0);
  disk.save("key", "code");
  umask(usual);
  const fs::path cache = folder / "cache", entry = fs::directory_iterator(cache)->path();
  for (const fs::path& path : {cache, entry}) {
    const fs::perms made = fs::status(path).permissions();
    EXPECT_EQ(made & ~fs::perms::owner_all, fs::perms::none);
    for (const fs::perms opened : {fs::perms::group_write, fs::perms::others_write}) {
      fs::permissions(path, made | opened);
      EXPECT_EQ(disk.find("key"), std::nullopt);
    }
    fs::permissions(path, made);
    if (geteuid() == 0 && chown(path.c_str(), 65534, -1) == 0) {
      EXPECT_EQ(disk.find("key"), std::nullopt);
      ASSERT_EQ(chown(path.c_str(), 0, -1), 0);
    }
    EXPECT_EQ(disk.find("key"), "code");
  }
}

TEST_F(Cache, EvictsItsOwnFilesThatWereUsedLongestAgo) {
  namespace fs = std::filesystem;
  disk.save("favourite", "code");
  write_file(folder / "cache/notes.kernel", "the user's own");
  for (int i = 0; i < 40; ++i) {
    // The clock of a file system is too coarse to order these.
    for (const fs::directory_entry& file : fs::directory_iterator(folder / "cache"))
      fs::last_write_time(file, file.last_write_time() - std::chrono::minutes(1));
    ASSERT_EQ(disk.find("favourite"), "code");
    disk.save(std::to_string(i), std::string(50'000, 'x'));
    uintmax_t total = 0;
    for (const fs::directory_entry& file : fs::directory_iterator(folder / "cache")) total += file.file_size();
    ASSERT_LE(total, 1 << 20);
  }
  EXPECT_FALSE(disk.find("10"));
  EXPECT_TRUE(disk.find("30"));
  EXPECT_TRUE(fs::exists(folder / "cache/notes.kernel"));
}

TEST_F(Cache, IsOptional) {
  write_file(folder / "cache", "a file in the folder's place");
  EXPECT_FALSE(cached(1));
  EXPECT_FALSE(cached(1));
}

}  // namespace
}  // namespace kw::test
