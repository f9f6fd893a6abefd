// Which stream each call of the driver gets, and what is kept on a GPU.
#include <set>
#include <sstream>
#include <thread>

#include "kernwright/library.h"
#include "support.h"

namespace kw::test {
namespace {

class Streams : public testing::Test {
 protected:
  void SetUp() override {
    if (std::getenv("KERNWRIGHT_TEST_GPU") != nullptr) GTEST_SKIP() << "it looks inside the stand-in";
  }
  void TearDown() override { set_cuda_stream(nullptr); }

  template <typename Result>
  static Result ask(const char* function) {
    return reinterpret_cast<Result (*)()>(dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), function))();
  }
  static void* stream(intptr_t number) { return reinterpret_cast<void*>(number); }  // NOLINT(performance-no-int-to-ptr)

  template <typename Action>
  static std::set<int> streams_of(const Action& action) {
    ask<const char*>("stand_in_take_stream_log");
    action();
    std::istringstream log(ask<const char*>("stand_in_take_stream_log"));
    std::set<int> numbers;
    std::string call;
    for (int number = 0; log >> call >> number;)
      if (call != "free") numbers.insert(number);  // memory is freed on a stream of our own
    return numbers;
  }

  /// It has a check, so a launch waits for it.
  static Kernel count_down() {
    Builder k("count_down");
    const TensorRef x = k.inout("x", i32, {2, 2});
    k.require(amin(amin(x.load(), 0), 1).item() > 0, "it has run out");
    x.store({0, 0}, x.load() - 1);
    return k.finish();
  }

  Options options = on_gpu();
};

TEST_F(Streams, AllOfACallGoesToTheOneThatItNamesOrElseToTheThreads) {
  const Tensor x = to_cuda(counting(f32, {3, 5})), y = to_cuda(Tensor::zeros(f32, {3, 5}));
  const Tensor on_host = Tensor::zeros(f32, {5, 3}).transposed(), square = to_cuda(counting(f32, {3, 3}));
  const auto calls = [&] {
    ops::neg(x, y, options);
    ops::to_nd(ops::to_nz(x, 0, options), options);
    ops::prepack(x, false, options);
    ops::neg(square, square.transposed(), options);  // by way of scratch memory
    ops::neg(y, on_host, options);
    to_host(to_cuda(on_host, 0, options.stream), options.stream);
  };
  set_cuda_stream(stream(3));
  EXPECT_THAT(streams_of(calls), ElementsAre(3));
  for (const int named : {5, 0}) {
    options.stream = stream(named);
    EXPECT_THAT(streams_of(calls), ElementsAre(named));
  }
  EXPECT_EQ(values(on_host), values(to_host(x)));
}

TEST_F(Streams, OfALaunchAndOfAReplayAreChosenWhenTheyRun) {
  options.stream = stream(4);
  const Program program = compile(count_down(), options);
  const Tensor x = to_cuda(counting(i32, {2, 2}, 5));
  set_cuda_stream(stream(3));
  EXPECT_THAT(streams_of([&] { program(x); }), ElementsAre(4));
  EXPECT_THAT(streams_of([&] { program.launch(std::vector<Argument>{x}, stream(5)); }), ElementsAre(5));
  const Recording recording([&] { program(x); });
  EXPECT_THAT(streams_of([&] { recording.replay(); }), ElementsAre(3));
  EXPECT_THAT(streams_of([&] { recording.replay(stream(6)); }), ElementsAre(6));
  EXPECT_THAT(error_of([&] { recording.replay(stream(7)); }), HasSubstr("it has run out"));
}

TEST_F(Streams, AndModulesAreNotKeptWithoutBound) {
  options.context = Context({.max_binaries = 1});
  const int modules = ask<int>("stand_in_loaded_modules");
  const Program program = compile(count_down(), options);
  const Tensor x = to_cuda(counting(i32, {2, 2}, 1000));
  std::vector<size_t> bytes;
  std::jthread([&] {
    for (int number = 1; number <= 80; ++number) {
      program.launch(std::vector<Argument>{x}, stream(number));
      if (number % 40 == 0) bytes.push_back(ask<size_t>("stand_in_allocated_bytes"));
    }
  }).join();
  EXPECT_EQ(bytes[1], bytes[0]);
  program(x.transposed());
  EXPECT_EQ(ask<int>("stand_in_loaded_modules"), modules + 1);
  EXPECT_EQ(to_host(x).get(0), 1000 - 81);
}

}  // namespace
}  // namespace kw::test
