// What a back end provides. Each is a folder beside this file, and a line of the table in backends.cpp.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "passes/passes.h"
#include "runtime/binding.h"

namespace kw {

class Device;

/// All that code depends on, apart from the kernel.
struct CompileOptions {
  TargetInfo target;
  Layouts layouts{};  ///< Empty to keep those that the kernel has.
  Tunables tunables{};
  bool verifies_each_pass = false;  ///< Otherwise only the last one's result is verified.
  bool tells_perf = false;          ///< Whether Linux's perf is told the name of the code that is loaded.
  bool marks_lines = false;         ///< Whether the code says which source line it is at, for a profile.
  bool optimises = true;            ///< Whether the code generator takes care, which is most of the time of a test.
  // For code that is compiled ahead of time: its function's name, and the largest sizes that it accepts, if not any.
  std::string symbol{};
  Shape most_sizes{};
};

struct Pass {
  Pass(std::string_view name, void (*run)(ir::Kernel&, PassContext&)) : name(name), run(run) {}
  Pass(std::string_view name, void (*run)(ir::Kernel&))
      : name(name), run([run](ir::Kernel& kernel, PassContext& /*context*/) { run(kernel); }) {}

  std::string_view name;
  std::function<void(ir::Kernel&, PassContext&)> run;
};

/// Something that `kernwright compile --emit` can ask a back end for.
struct Stage {
  std::string_view name;
  std::string_view description;
  bool holds_one_kernel = false;        ///< Otherwise the texts of several may be joined.
  std::string_view binary_extension{};  ///< Of its file, if it is not text.
};

struct Artifact {
  std::string code;
  /// Files that go beside it, by name. A name such as ".h" is an extension for the code's own name.
  std::map<std::string, std::string> companions{};
};

/// The values that autotuning tries, by the labels that it reports.
struct TunableRange {
  Tunable tunable;
  std::map<std::string, double> candidates;
};
/// With labels such as "x0.5".
TunableRange scale_factors(const Tunable& tunable, std::initializer_list<double> factors);

/// What can be told of a kernel without generating its code.
struct CostEstimate {
  std::string fingerprint;  ///< Equal for code that would run alike.
  double cost = 1;          ///< Of one unit of work. Only its ratio to another estimate means anything.
};

/// It has no state and no destructor, so a compilation that was abandoned may still use it at exit.
class TargetBackend {
 public:
  /// As --backend takes it.
  virtual std::string_view name() const = 0;
  /// A named target is the same on every host. An empty name gives the default, and another back end's gives nothing.
  virtual std::optional<TargetInfo> find_target(std::string_view name) const = 0;
  /// For help and errors.
  virtual std::vector<std::string_view> target_names() const { return {}; }

  virtual std::vector<Pass> passes() const { return {}; }
  virtual std::vector<Stage> stages() const { return {}; }
  /// `stage` is one of stages().
  virtual Artifact emit(const ir::Kernel& lowered, const CompileOptions& options, std::string_view stage) const;

  virtual std::vector<TunableRange> tunables(const TargetInfo& /*target*/) const { return {}; }
  /// Unless it is overridden, kernels that lower alike run alike, and all cost the same.
  virtual CostEstimate estimate(const ir::Kernel& lowered, const CompileOptions& options, const Binding& binding) const;

  /// -1 is the thread's current one. Null for a back end that only emits source.
  virtual const Device* device(int /*number*/) const { return nullptr; }

 protected:
  ~TargetBackend() = default;
};

}  // namespace kw
