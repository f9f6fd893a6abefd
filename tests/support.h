#pragma once

#include <dlfcn.h>
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <numeric>

#include "kernwright/kernwright.h"
#include "numeric/dtype.h"
#include "target/cpu.h"

namespace kw::test {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

inline const Options kInterpreter{.backend = Backend::interp};
inline const Options kCompiled{.cache = false};

/// Without KERNWRIGHT_TEST_GPU in the environment, the stand-in is loaded first and so takes the driver's place.
inline Options on_gpu() {
  for (const char* library : {KERNWRIGHT_STAND_IN "/libcuda.so.1", KERNWRIGHT_STAND_IN "/libnvrtc.so.13"})
    if (std::getenv("KERNWRIGHT_TEST_GPU") == nullptr && dlopen(library, RTLD_NOW) == nullptr)
      throw std::runtime_error(dlerror());
  return {.backend = Backend::cuda, .cache = false};
}

inline std::vector<double> values(const Tensor& tensor) {
  std::vector<double> all(tensor.count());
  for (int64_t i = 0; i < tensor.count(); ++i) all[i] = tensor.get(i);
  return all;
}

/// first, first + 1, ...
inline Tensor counting(DType dtype, const Shape& shape, double first = 0) {
  std::vector<double> numbers(element_count(shape));
  std::iota(numbers.begin(), numbers.end(), first);
  return Tensor::from(dtype, shape, numbers);
}

inline Tensor vector_of(DType dtype, const std::vector<double>& numbers) {
  return Tensor::from(dtype, {std::ssize(numbers)}, numbers);
}

inline bool same_bits(const Tensor& a, const Tensor& b) {
  return std::memcmp(a.data(), b.data(), a.count() * size_of(a.dtype())) == 0;
}

template <typename Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

/// Matches an error at a line of the calling file.
inline auto at_line(int line, const char* file = __builtin_FILE()) {
  return testing::StartsWith(fmt::format("{}:{}: ", file, line));
}

/// Runs a test in the interpreter, on every instruction set, and on a GPU.
class Engines : public testing::TestWithParam<std::string_view> {
 protected:
  static Options options() {
    if (GetParam() == "cuda") return on_gpu();
    return GetParam() == "interp" ? kInterpreter : Options{.isa = std::string(GetParam()), .cache = false};
  }

  /// The tile that `body` makes of whole input tensors, cut to its extents and in row-major order.
  static std::vector<double> evaluate(const std::vector<Tensor>& inputs,
                                      const std::function<Value(Builder&, const std::vector<Value>&)>& body) {
    Builder k("evaluate");
    std::vector<Value> tiles;
    tiles.reserve(inputs.size());
    for (const Tensor& input : inputs)
      tiles.push_back(
          k.input(fmt::format("x{}", tiles.size()), input.dtype(), {input.shape().begin(), input.shape().end()})
              .load());
    const Value result = body(k, tiles);
    const Shape shape = result.shape();
    k.inout("y", result.dtype(), {shape.begin(), shape.end()}).store(Indices(shape.size(), 0), result);
    k.inout("written", boolean, {shape.begin(), shape.end()})
        .store(Indices(shape.size(), 0), result.to(boolean) || true);

    const Tensor y = Tensor::zeros(result.dtype(), shape);
    const Tensor written = Tensor::zeros(boolean, shape);
    std::vector<Argument> arguments(inputs.begin(), inputs.end());
    arguments.insert(arguments.end(), {y, written});
    compile(k.finish(), options()).launch(arguments);
    std::vector<double> numbers;
    for (int64_t i = 0; i < y.count(); ++i)
      if (written.get(i) != 0) numbers.push_back(y.get(i));
    return numbers;
  }
};

/// Where it is emulated, an instruction set with dot products differs from its base only in products.
inline std::vector<std::string_view> engine_names(bool multiplies = false) {
  std::vector<std::string_view> names = instruction_set_names();
  std::erase_if(names, [&](std::string_view name) {
    return !multiplies && instruction_set(name).vector.dot_products != 0 && name != host_target().name;
  });
  names.insert(names.end(), {"interp", "cuda"});
  return names;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type's name
#define KW_ON_ENGINES(Suite, multiplies)                                               \
  using Suite = Engines;                                                               \
  INSTANTIATE_TEST_SUITE_P(Engine, Suite, testing::ValuesIn(engine_names(multiplies)), \
                           [](const auto& info) { return std::string(info.param); })
// NOLINTEND(bugprone-macro-parentheses)
#define KW_ON_EVERY_ENGINE(Suite) KW_ON_ENGINES(Suite, false)
#define KW_ON_EVERY_MULTIPLIER(Suite) KW_ON_ENGINES(Suite, true)

class TemporaryFolder {
 public:
  TemporaryFolder() { std::filesystem::create_directories(path_); }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  std::string operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_ = std::filesystem::temp_directory_path() / fmt::format("kernwright-test-{}", getpid());
};

}  // namespace kw::test
