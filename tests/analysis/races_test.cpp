// Parallel loops whose iterations may meet through updates, or through arguments that share memory.
#include "backend/backends.h"
#include "backend/driver.h"
#include "ir/ir.h"
#include "support.h"

namespace kw::test {
namespace {

KW_ON_EVERY_ENGINE(Races);

TEST_P(Races, UpdatesOfOnePlaceAreAppliedInOrder) {
  constexpr int64_t kCount = 4096;
  Builder k("histogram");
  const TensorRef x = k.input("x", f32, {kCount}), bins = k.inout("bins", f32, {3});
  for (const Value i : k.parallel(0, kCount, 64))
    for (const Value j : k.parallel(0, 64, 16))
      bins.scatter({(k.iota(16) + i + j) % 3}, 1 / x.load({i + j}, {16}), Combine::add);
  Options threaded = options();
  threaded.threads = 4;
  const Tensor got = Tensor::zeros(f32, {3});
  compile(k.finish(), threaded)(counting(f32, {kCount}, 1), got);
  std::array<float, 3> wanted{};
  for (int i = 0; i < kCount; ++i) wanted[i % 3] += 1 / static_cast<float>(i + 1);
  EXPECT_THAT(values(got), testing::ElementsAreArray(wanted));
}

TEST(ParallelUpdates, ByALoadAndAStoreAreNotLostEither) {
  constexpr int64_t kCount = 1 << 20;
  Builder k("count");
  const TensorRef total = k.inout("total", i64, {1});
  for (const Value i : k.parallel(kCount)) total.store({0}, total.at({0}) + i);
  const Program program = compile(k.finish(), {.threads = 4, .cache = false});
  const Tensor got = Tensor::zeros(i64, {1});
  program(got);
  EXPECT_EQ(got.get(0), kCount * (kCount - 1) / 2);
  EXPECT_THAT(program.remarks(), ElementsAre(HasSubstr("this loop runs in order")));
}

std::vector<std::string> remarks_on_updating(const std::function<Indices(const Value& i, const Value& bins)>& place) {
  Builder k("updates");
  const Value n = k.size("n");
  const TensorRef x = k.input("x", i32, {n, 8}), y = k.inout("y", f32, {n, 100});
  for (const Value i : k.parallel(n)) y.scatter(place(i, x.load({i, 0}, {8})), k.full(f32, {8}, 1), Combine::add);
  return compile(k.finish(), kCompiled).remarks();
}

TEST(ParallelUpdates, KeepTheirThreadsOnlyIfTheyAreApart) {
  EXPECT_THAT(remarks_on_updating([](auto& i, auto& bins) { return Indices{i, bins}; }), testing::IsEmpty());
  EXPECT_THAT(remarks_on_updating([](auto& i, auto& bins) { return Indices{i / 2, bins}; }),
              ElementsAre(HasSubstr("this loop runs in order: two iterations may write the same part of `y`")));
}

TEST(ParallelUpdates, RaceWithPlainReadsAndWritesInTheInterpreter) {
  const auto error = [](bool updates_first, bool reads) {
    Builder k("mixed");
    const TensorRef y = k.inout("y", f32, {1});
    for (const Value i : k.parallel(2))
      k.when(
          i == (updates_first ? 0 : 1), [&] { y.scatter({k.iota(1)}, k.full(f32, {1}, 1), Combine::add); },
          [&] { reads ? void(y.at({0})) : y.store({0}, 1); });
    return error_of([&] { compile(k.finish(), kInterpreter)(Tensor::zeros(f32, {1})); });
  };
  for (const bool updates_first : {false, true})
    for (const bool reads : {false, true}) EXPECT_THAT(error(updates_first, reads), HasSubstr("parallel iteration"));
}

/// Whether y[i] = x[i + shift] + 1, row by row, is shared among threads with these arguments.
bool copies_in_parallel(const Tensor& from, const Tensor& to, int shift) {
  Builder k("rows");
  const Value n = k.size("n");
  const TensorRef x = k.input("x", f32, {n, 4}), y = k.inout("y", f32, {n, 4});
  for (const Value i : k.parallel(n - shift)) y.store({i, 0}, x.load({i + shift, 0}, {4}) + 1);
  const ir::Kernel kernel = KernelAccess::ir(k.finish());
  Binding binding;
  Layouts layouts;
  bind_arguments(kernel, std::array<Argument, 2>{from, to}, binding);
  find_layouts(kernel, binding, layouts);
  PassLog log;
  lower(backend_of(Backend::cpu), kernel, {host_target(), layouts}, &log);
  return log.remarks.empty();
}

TEST(OverlappingArguments, PutAParallelLoopInOrderUnlessItsIterationsAreApart) {
  std::vector<float> memory(200);
  const auto view = [&](int64_t start, const Shape& strides) {
    return Tensor::view(&memory[start], f32, {8, 4}, strides);
  };
  EXPECT_TRUE(copies_in_parallel(view(0, {4, 1}), view(0, {4, 1}), 0));
  EXPECT_FALSE(copies_in_parallel(view(0, {4, 1}), view(0, {4, 1}), 1));
  EXPECT_FALSE(copies_in_parallel(view(0, {4, 1}), view(4, {4, 1}), 0));
  EXPECT_FALSE(copies_in_parallel(view(0, {4, 1}), view(0, {1, 8}), 0));
  // Slices that lie between each other.
  EXPECT_TRUE(copies_in_parallel(view(0, {8, 1}), view(4, {8, 1}), 1));
  EXPECT_TRUE(copies_in_parallel(view(1, {8, 2}), view(0, {8, 2}), 1));
  EXPECT_TRUE(copies_in_parallel(view(3, {8, -1}), view(60, {-8, 1}), 1));
  EXPECT_FALSE(copies_in_parallel(view(0, {8, 1}), view(3, {8, 1}), 0));
  EXPECT_FALSE(copies_in_parallel(view(0, {8, 1}), view(5, {8, 1}), 0));
  EXPECT_FALSE(copies_in_parallel(view(4, {8, -1}), view(4, {8, 1}), 0));
}

}  // namespace
}  // namespace kw::test
