// What the subcommands share: naming an operator, its settings and inputs, and rating its time.
#pragma once

#include "backend/backends.h"
#include "cli/command.h"
#include "ops/framework/operator.h"

namespace kw::cli {

/// A registry name, an Ascend kernel type, a file of IR text, or a .ttir file.
ops::Operator resolve_operator(const std::string& name);

/// For the value of --backend, or the default if that is empty.
Backend backend_for(const std::string& name);

enum class Backends : uint8_t {
  all,
  running,  ///< Not those that only emit source.
  timed,    ///< Nor the interpreter.
};
void add_backend_option(CLI::App& command, std::string& name, Backends offered);

struct Request {
  std::string op;
  std::string inputs_path;
  std::vector<std::string> assignments;
  std::string isa;
  std::string backend;

  void add_operator(CLI::App& command);
  void add_options(CLI::App& command);
  /// The assignments, after the attributes of the golden data that `inputs_path` may name.
  ops::Settings settings(const ops::Operator& op) const;
};

/// Gives `command` the flags and the action of `run`, for `op` or else for the operator that the user names.
void make_run_command(CLI::App& command, const std::optional<ops::Operator>& op = {});

/// A request that launches the operator.
struct LaunchRequest : Request {
  int threads = 0;
  uint64_t seed = 0;
  std::optional<bool> tuned;
  bool json = false;

  void add_launch_options(CLI::App& command);
  Options options() const { return {.backend = backend_for(backend), .threads = threads, .isa = isa, .tuned = tuned}; }
  const Device& device() const { return device_for(backend_for(backend)); }
  /// Read or generated.
  NamedTensors inputs(const ops::Operator& op, const ops::Settings& settings) const;
};

/// Each roof is measured when it is first needed.
class Roofline {
 public:
  Roofline(const Device& device, int threads)
      : device_(device), threads_(threads), bandwidth_(device.measure_bandwidth(threads)) {}

  /// The rates of a call, and the least time that it could take as a share of `microseconds`.
  Json rates(const ops::Operator& op, const NamedTensors& inputs, const ops::Settings& settings, double microseconds) {
    const ops::Cost cost = op.cost(inputs, settings);
    if (!peaks_.contains(cost.dtype)) peaks_[cost.dtype] = device_.measure_peak_flops(cost.dtype, threads_);
    const double arithmetic = cost.flops / peaks_[cost.dtype], traffic = cost.bytes / bandwidth_;
    return {{"gflops", cost.flops / microseconds / 1e3},
            {"gbytes_per_second", cost.bytes / microseconds / 1e3},
            {"peak_gflops", peaks_[cost.dtype] / 1e9},
            {"peak_gbytes_per_second", bandwidth_ / 1e9},
            {"bound", arithmetic > traffic ? "arithmetic" : "memory"},
            {"roofline_us", 1e6 * std::max(arithmetic, traffic)},
            {"share_of_roofline", 1e6 * std::max(arithmetic, traffic) / microseconds}};
  }

 private:
  const Device& device_;
  int threads_;
  double bandwidth_;
  std::map<DType, double> peaks_;
};

}  // namespace kw::cli
