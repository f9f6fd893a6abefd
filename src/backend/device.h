// Where a back end's code runs.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "backend/backend.h"
#include "runtime/launch_list.h"

namespace kw {

struct Executable;
class Watcher;

struct LaunchOptions {
  int threads = 0;  ///< As in Options.
  bool stop_at_nan = false;
  Watcher* watcher = nullptr;
  Stream stream{};
};

/// Code that is ready to be launched, from any number of threads at once.
class LoadedKernel {
 public:
  virtual ~LoadedKernel() = default;

  /// `kernel` is the one that was loaded, or another with the same parameters.
  virtual void launch(const ir::Kernel& kernel, const Binding& binding, const Layouts& layouts,
                      const LaunchOptions& options) const = 0;
  /// Null unless the code is a function in this process, which a launch may call with arguments packed beforehand.
  virtual std::shared_ptr<const Executable> host_function() const { return nullptr; }
  /// The same for an accelerator. It is empty if launches like this one need more than their packed arguments.
  virtual DeviceCall device_call(const ir::Kernel& /*kernel*/, const Binding& /*binding*/, const Layouts& /*layouts*/,
                                 bool /*defers_errors*/) const {
    return {};
  }

  int64_t shared_scratch = 0;  ///< In bytes, for the whole launch ...
  int64_t core_scratch = 0;    ///< ... and for each thread of a CPU, or block of a GPU.
};

/// Gives the binary that is kept under `key`, or else calls `compile` and keeps what that gives.
using BinaryCache = std::function<std::string(const std::string& key, const std::function<std::string()>& compile)>;

/// Making one opens nothing. It lasts as long as the process.
class Device {
 public:
  explicit Device(const TargetBackend& owner) : backend(owner) {}
  virtual ~Device() = default;

  /// Such as "NVIDIA H100 80GB HBM3".
  virtual std::string name() const = 0;
  /// "cpu" or "gpu", which reports have as the key of its name.
  virtual std::string_view kind() const = 0;
  /// This very machine. `isa` is as in Options.
  virtual const TargetInfo& target(std::string_view isa) const = 0;
  /// Whether it works in the host's memory, on the host's cores. Any other queues its launches, and keeps its own time.
  virtual bool is_host() const { return false; }
  /// How many of the host's threads work on a launch that asks for `requested`.
  virtual int threads(int /*requested*/) const { return 1; }
  /// Then it can stop at a NaN, and its times say nothing of the machine.
  virtual bool is_interpreter() const { return false; }
  /// Whether its code can mark source lines, and tells a Watcher of its tasks.
  virtual bool can_profile() const { return false; }

  /// Compiles a kernel as it was written. That cannot be interrupted, so callers use run_compilation.
  virtual std::shared_ptr<const LoadedKernel> load(const ir::Kernel& kernel, const CompileOptions& options,
                                                   const BinaryCache& cache) const = 0;

  // The rest is for set-up and timing, on the device's default stream.

  /// Waits for all the work that it has been given, on any stream.
  virtual void synchronise() const {}
  /// Row-major zeros in its memory.
  virtual Tensor allocate(DType dtype, Shape shape) const = 0;
  virtual bool holds(const Tensor& tensor) const = 0;
  /// A copy in its memory, unless the tensor is there already.
  virtual Tensor place(const Tensor& tensor) const = 0;
  /// Memory this large is not held in its caches from one pass over it to the next.
  virtual int64_t bytes_beyond_caches() const = 0;

  /// From the start of these launches until the last has finished. They go to the stream that they are given.
  virtual double milliseconds_of(const std::function<void(const Stream&)>& launches) const = 0;
  // The two roofs of its roofline, measured now, each in a fraction of a second: operations a second of the best
  // multiply-add for operands of `dtype`, and bytes a second of its main memory.
  virtual double measure_peak_flops(DType dtype, int threads) const = 0;
  virtual double measure_bandwidth(int threads) const = 0;

  const TargetBackend& backend;
};

/// The BinaryCache that keeps nothing.
inline std::string uncached(const std::string& /*key*/, const std::function<std::string()>& compile) {
  return compile();
}

}  // namespace kw
