#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "kernwright/kernel.h"
#include "kernwright/tensor.h"

namespace kw {

enum class Backend : uint8_t {
  cpu,     ///< Native code for this machine.
  interp,  ///< Slow, and reports every misuse that it can see.
  cuda,    ///< For an NVIDIA GPU. Tensors in the host's memory are copied there and back.
};

struct Options {
  /// KERNWRIGHT_BACKEND=interp or cuda in the environment overrides it. Tensors on a GPU turn `cpu` into `cuda`.
  Backend backend = Backend::cpu;
  /// 0 means every core that the process may use, or fewer if OpenMP is told so. Results do not depend on it.
  int threads = 0;
  /// One of those in docs/architecture.md, such as "avx2" or "neon"; empty picks the best for this CPU.
  /// One that the CPU lacks is emulated, which is for testing.
  std::string isa{};
  /// Whether compiled code is kept on disk.
  bool cache = true;
  /// Interpreter only: the first operation that makes a NaN is an error.
  bool stop_at_nan = false;
  /// Use what tuning has found on this CPU, which may change the last bits. KERNWRIGHT_TUNED=1 does the same.
  bool tuned = false;
};

/// What Program::tune found.
struct Tuning {
  double usual_us = 0;
  double tuned_us = 0;
  std::string choices{};  ///< Empty if the usual code is the best. The wording may change.
  int considered = 0;
  int measured = 0;  ///< The rest would have run alike, or were forecast to be slower.
  int rejected = 0;  ///< For a different result, or an error.
};

/// One argument of a launch: a tensor, a list of tensors or a number.
class Argument {
 public:
  Argument(const Tensor& tensor) : value_(&tensor) {}
  Argument(const std::vector<Tensor>& list) : value_(static_cast<const Tensor*>(nullptr)), list_(&list) {}
  Argument(std::integral auto number) : value_(static_cast<int64_t>(number)) {}
  Argument(std::floating_point auto number) : value_(static_cast<double>(number)) {}

  const std::variant<const Tensor*, int64_t, double>& value() const { return value_; }
  /// Null unless it is a list.
  const std::vector<Tensor>* list() const { return list_; }

 private:
  std::variant<const Tensor*, int64_t, double> value_;
  const std::vector<Tensor>* list_ = nullptr;
};

/// A kernel that can be launched, from any number of threads at once.
class Program {
 public:
  /// Runs the kernel. Tensors and scalars come in the order of their declarations; sizes follow from the tensors.
  template <typename... Arguments>
  void operator()(const Arguments&... arguments) const {
    const std::initializer_list<Argument> list{Argument(arguments)...};
    launch({list.begin(), list.size()});
  }
  void launch(std::span<const Argument> arguments) const;

  /// Searches for the fastest code for arguments of about these sizes, and uses it from then on. The result is kept in
  /// the cache, for programs that are `tuned`. No argument is changed.
  Tuning tune(std::initializer_list<Argument> arguments) const {
    return tune(std::span(arguments.begin(), arguments.size()));
  }
  Tuning tune(std::span<const Argument> arguments) const;

  /// Why loops run in order, each with its source line, for tensors that do not overlap. The wording may change.
  std::vector<std::string> remarks() const;

 private:
  friend struct ProgramAccess;
  class State;
  explicit Program(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

Program compile(const Kernel& kernel, const Options& options = {});

}  // namespace kw
