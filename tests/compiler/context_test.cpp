// Defaults from the environment, and the bounds of a context's caches.
#include "compiler/context.h"

#include <cstdlib>
#include <fstream>
#include <thread>

#include "compiler/program.h"
#include "kernwright/library.h"
#include "support.h"

namespace kw::test {
namespace {

/// What the environment gives with one variable changed.
ContextOptions options_with(const char* variable, const char* value) {
  const char* old = std::getenv(variable);
  const std::shared_ptr<void> restore(nullptr, [variable, text = std::string(old == nullptr ? "" : old)](void*) {
    text.empty() ? unsetenv(variable) : setenv(variable, text.c_str(), 1);
  });
  setenv(variable, value, 1);
  return ContextOptions::from_environment();
}

Kernel increment(double step) {
  Builder k("increment");
  const TensorRef x = k.inout("x", f32, {2, 2, 2});
  x.store({0, 0, 0}, x.load() + step);
  return k.finish();
}

/// Of generated code: it is executable, and no file's.
int64_t mapped_code_bytes() {
  std::ifstream maps("/proc/self/maps");
  int64_t bytes = 0;
  for (std::string line; std::getline(maps, line);)
    if (line.find(" r-xp ") != std::string::npos && line.find_first_of("/[") == std::string::npos)
      bytes += std::stoll(line.substr(line.find('-') + 1), nullptr, 16) - std::stoll(line, nullptr, 16);
  return bytes;
}

TEST(Environment, EachVariableIsRead) {
  EXPECT_EQ(options_with("KERNWRIGHT_BACKEND", "interp").backend, Backend::interp);
  EXPECT_EQ(options_with("KERNWRIGHT_BACKEND", "").backend, Backend::cpu);
  EXPECT_TRUE(options_with("KERNWRIGHT_TUNED", "1").tuned);
  EXPECT_FALSE(options_with("KERNWRIGHT_TUNED", "0").tuned);
  EXPECT_TRUE(options_with("KERNWRIGHT_PERF", "1").perf);
  EXPECT_TRUE(options_with("KERNWRIGHT_VERIFY", "1").verify);
  EXPECT_EQ(options_with("KERNWRIGHT_CACHE_DIR", "some folder").cache_dir, "some folder");
  EXPECT_EQ(options_with("KERNWRIGHT_CACHE_MIB", "0").cache_mib, 0);
  EXPECT_EQ(options_with("KERNWRIGHT_FIT", "Ascend910B1").fit, "Ascend910B1");
}

TEST(Environment, ABadValueNamesItsVariable) {
  for (const char* variable :
       {"KERNWRIGHT_BACKEND", "KERNWRIGHT_TUNED", "KERNWRIGHT_PERF", "KERNWRIGHT_VERIFY", "KERNWRIGHT_CACHE_MIB"})
    for (const char* value : {"1G", "-1", "99999999999", "yes"})
      EXPECT_THAT(error_of([&] { options_with(variable, value); }), AllOf(HasSubstr(variable), HasSubstr(value)));
}

TEST(Contexts, GiveOnlyWhatTheOptionsLeaveOpen) {
  const Context context({.backend = Backend::cuda, .tuned = true});
  const Options open = resolved({.context = context});
  EXPECT_EQ(open.backend, Backend::cuda);
  EXPECT_EQ(open.tuned, true);
  const Options given = resolved({.backend = Backend::cpu, .tuned = false, .context = context});
  EXPECT_EQ(given.backend, Backend::cpu);
  EXPECT_EQ(given.tuned, false);
  EXPECT_THAT(error_of([] { Context({.max_calls = 0}); }), HasSubstr("max_calls"));
}

TEST(Contexts, UnmapTheCodeThatTheyEvict) {
  const int64_t before = mapped_code_bytes();
  {
    const Options options{.context = Context({.max_programs = 2})};
    const Tensor x = Tensor::zeros(f32, {2, 2, 2});
    int64_t when_full = 0;
    for (int i = 1; i <= 8; ++i) {
      shared_program(std::to_string(i), options, [i] { return increment(i); })(x);
      if (i == 2) when_full = mapped_code_bytes();
    }
    EXPECT_THAT(values(x), Each(36));
    EXPECT_GT(when_full, before);
    EXPECT_EQ(mapped_code_bytes(), when_full);
  }
  EXPECT_EQ(mapped_code_bytes(), before);
}

TEST(Contexts, BoundAProgramsCodeForEachLayout) {
  const Program program = compile(increment(1), {.context = Context({.max_binaries = 2})});
  const Tensor memory = Tensor::zeros(f32, {8});
  const std::vector<Shape> strides{{4, 2, 1}, {4, 1, 2}, {1, 2, 4}};
  const auto compiled_after = [&](int layout) {
    program(Tensor::view(memory.mutable_data(), f32, {2, 2, 2}, strides[layout]));
    return ProgramAccess::report(program).compiled;
  };
  std::vector<int> counts;
  for (const int layout : {0, 1, 0, 2, 0, 1}) counts.push_back(compiled_after(layout));
  EXPECT_THAT(counts, ElementsAre(1, 2, 2, 3, 3, 4));
  EXPECT_THAT(values(memory), Each(6));
}

TEST(Contexts, BoundTheCallsThatTheyKeep) {
  const Context context({.max_calls = 16});
  for (int64_t size = 1; size <= 200; ++size)
    for (const double first : {1, 7}) {  // planned, and then from the cache on other memory
      const Tensor y = Tensor::zeros(f32, {size});
      ops::neg(counting(f32, {size}, first), y, {.context = context});
      ASSERT_EQ(y.get(size - 1), -(first + static_cast<double>(size) - 1));
    }
  EXPECT_EQ(ContextState::of(context).calls.size(), 16);
}

TEST(Contexts, EvictSafelyUnderLaunchesAndReplays) {
  const TemporaryFolder folder;
  const Options options{
      .threads = 1,
      .context = Context({.cache_dir = folder / "cache", .max_programs = 1, .max_binaries = 1, .max_calls = 1})};
  const Tensor total = Tensor::zeros(f32, {2, 2, 2});
  // Its program is gone before the first replay.
  const Recording recording([&] { compile(increment(1), options)(total); });
  std::vector<std::jthread> callers;
  for (const DType dtype : {f32, i32, f16})
    callers.emplace_back([&, dtype] {
      for (int i = 0; i < 100; ++i) {
        const Tensor y = Tensor::zeros(dtype, {3});
        ops::neg(counting(dtype, {3}, i), y, options);
        ASSERT_THAT(values(y), ElementsAre(-i, -i - 1, -i - 2));
      }
    });
  for (int i = 0; i < 1000; ++i) recording.replay();
  EXPECT_THAT(values(total), Each(1001));
}

}  // namespace
}  // namespace kw::test
