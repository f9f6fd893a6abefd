// What the subcommands share: naming an operator, and its settings and inputs.
#pragma once

#include <CLI/App.hpp>

#include "backend/backends.h"
#include "ops/framework/operator.h"

namespace kw::cli {

/// A registry name, an Ascend kernel type, or a file of IR text.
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
  /// Reads `inputs_path`, and checks that it holds the operator's inputs.
  NamedTensors read_inputs(const ops::Operator& op, const ops::Settings& settings) const;
};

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

}  // namespace kw::cli
