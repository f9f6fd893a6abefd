#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernwright/argument.h"
#include "kernwright/context.h"
#include "kernwright/kernel.h"

namespace kw {

/// An option that is given always holds. The context has the defaults of `backend` and `tuned`.
struct Options {
  /// Tensors on a GPU turn `cpu` into `cuda`.
  std::optional<Backend> backend{};
  /// 0 means every core that the process may use, or fewer if OpenMP is told so. Results do not depend on it.
  int threads = 0;
  /// An instruction set, such as "avx2" or "neon"; empty picks the best for this CPU.
  /// One that the CPU lacks is emulated, which is for testing.
  std::string isa{};
  /// Whether compiled code is kept on disk.
  bool cache = true;
  /// Interpreter only: the first operation that makes a NaN is an error.
  bool stop_at_nan = false;
  /// Use what autotuning has found on this machine, which may change the last bits.
  std::optional<bool> tuned{};
  /// The cudaStream_t of all work on a GPU. Without one, each call takes its thread's from set_cuda_stream.
  std::optional<void*> stream{};
  /// Without one, default_context() serves.
  std::optional<Context> context{};
};

/// What Program::tune found.
struct Tuning {
  double usual_us = 0;
  double tuned_us = 0;
  std::string choices{};  ///< Empty if the default is the best. The wording may change.
  int considered = 0;
  int measured = 0;  ///< The rest would have run alike, or were estimated to be slower.
  int rejected = 0;  ///< For a different result, or an error.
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
  /// A `stream` takes the place of Options::stream.
  void launch(std::span<const Argument> arguments, std::optional<void*> stream = std::nullopt) const;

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

/// A value for each of a kernel's own constants, such as the sizes of its tiles.
using Constants = std::map<std::string, int64_t>;
/// The values that each may have. The first is its usual one.
using Candidates = std::map<std::string, std::vector<int64_t>>;
/// A program whose `tune` also chooses the constants. `build` is called now, for every combination of them, and may
/// throw an Error to rule out any but the usual one.
Program compile(const std::function<Kernel(const Constants&)>& build, const Candidates& candidates,
                const Options& options = {});

}  // namespace kw
