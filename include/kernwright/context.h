// Defaults and caches. A call that names no context uses the default one, which is made from the environment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace kw {

/// A position in the table of back ends. One that runs kernels needs an enumerator only for C++ to spell it.
enum class Backend : uint8_t {
  cpu,     ///< Native code for this machine.
  interp,  ///< Slow, and reports every misuse that it can see.
  cuda,    ///< For an NVIDIA GPU. Tensors in the host's memory are copied there and back.
};

struct ContextOptions {
  /// These defaults, changed by the environment variables that are named below. A bad value is an error.
  static ContextOptions from_environment();

  Backend backend = Backend::cpu;  ///< KERNWRIGHT_BACKEND: for calls whose Options name none.
  bool tuned = false;              ///< KERNWRIGHT_TUNED: the same for Options::tuned.
  /// KERNWRIGHT_CACHE_DIR, or else a folder in the user's cache: where compiled code is kept. Empty keeps none.
  std::string cache_dir{};
  uint32_t cache_mib = 512;  ///< KERNWRIGHT_CACHE_MIB: the most that the folder holds.
  bool perf = false;         ///< KERNWRIGHT_PERF: whether Linux's perf is told the names of compiled kernels.
  bool verify = false;       ///< KERNWRIGHT_VERIFY: whether the IR is verified after every pass, not only the last.
  std::string fit{};         ///< KERNWRIGHT_FIT: an Ascend chip that the PyPTO dialect checks tile hints against.

  // The most entries of each cache in memory. One that is full drops the entry that was used longest ago.
  size_t max_programs = 1024;  ///< Of the operator library, and of each Python kernel.
  size_t max_binaries = 32;    ///< Of each program: it has one for each device, tuning and layout of its tensors.
  size_t max_calls = 4096;     ///< Calls of operators whose launches are kept; and autotuning results of each program.

  /// KERNWRIGHT_DEFER_ERRORS: whether a launch on a GPU leaves the errors in its data to the next wait.
  bool defer_errors = false;
};

/// Copies share its caches, and any number of threads may use it at once. Programs may outlive it.
class Context {
 public:
  explicit Context(const ContextOptions& options);

  const ContextOptions& options() const;
  bool operator==(const Context&) const = default;

 private:
  friend struct ContextState;
  std::shared_ptr<struct ContextState> state_;
};

/// The first call reads the environment, unless set_default_context came before it.
Context default_context();
/// For every thread. A Program keeps the settings that it was compiled with.
void set_default_context(Context context);

}  // namespace kw
