// One entry of the operator registry: all that the rest of the product knows about an operator.
#pragma once

#include <cmath>
#include <functional>
#include <optional>

#include "compiler/context.h"
#include "kernwright/program.h"
#include "kernwright/safetensors.h"
#include "ops/framework/expected.h"
#include "ops/framework/settings.h"
#include "runtime/binding.h"
#include "support/random.h"

namespace kw::ops {

struct Slot {
  std::string name;
  std::string description;
  bool optional = false;
  std::string file_stem{};      ///< Of its golden file, if that is not its name.
  bool is_list = false;         ///< Its tensors are named by its name and 0, 1, 2, ...
  bool takes_hifloat8 = false;  ///< And not uint8, so that is what a file's U8 means.

  /// The names of its tensors that are there, in order.
  std::vector<std::string> names_in(const NamedTensors& tensors) const;
};

/// Arguments that keep their tensors alive.
using HeldArguments = std::vector<std::variant<Tensor, std::vector<Tensor>, int64_t, double>>;
std::vector<Argument> borrow(const HeldArguments& arguments);
inline void launch(const Program& program, const HeldArguments& arguments) { program.launch(borrow(arguments)); }

/// A kernel with its arguments, ready to compile and launch.
struct Call {
  /// Names all that `kernel` depends on. It is empty for a kernel that is not the library's.
  std::string variant;
  std::function<Kernel()> kernel;
  HeldArguments arguments;
  NamedTensors outputs{};
  /// Launches that come before this one, in order. They have none of their own.
  std::vector<Call> earlier{};
  /// Memory that was allocated for this call, and that another like it needs anew; with whether it starts as zeros.
  std::vector<std::pair<Tensor, bool>> allocations{};
  /// For the tuner.
  std::function<Alternatives()> alternatives{};
  /// What to ship instead, if `kernel` refuses sizes that the operator takes.
  std::function<Kernel()> for_any_sizes{};

  static Call of(const Kernel& kernel, HeldArguments arguments = {}, NamedTensors outputs = {});
  Call with_outputs(NamedTensors named) && {
    outputs = std::move(named);
    return std::move(*this);
  }
  /// The earlier launches, and then this.
  std::vector<const Call*> steps() const;
  /// Launches a kernel of the library, which is traced and compiled only on its first use.
  void run(const Options& options) const;

  /// Those that the arguments need machine code for.
  Layouts layouts() const;
  Program compile(const Options& options) const;
};

struct Cost {
  double flops;
  double bytes;  ///< That must be read or written at least once.
  DType dtype;   ///< Of the operands of the multiply-adds.
};

struct Definition;

/// Changes valid random inputs into ones on which the usual mistakes show.
using Harden = void (*)(const NamedTensors&, const Settings&, Random&);

struct Operator {
  std::string name;
  std::vector<std::string> kernel_types;  ///< Ascend's names for it.
  std::string summary;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<Setting> attributes;
  /// Sizes and types of generated inputs.
  std::vector<Setting> sizes;

  /// Zeros of the right shapes, which is enough to choose a kernel.
  std::function<NamedTensors(const Settings&)> blank_inputs;
  /// Fills blank inputs with valid values.
  std::function<void(const NamedTensors&, const Settings&, Random&)> randomise;
  /// Checks the inputs and attributes, and makes the outputs.
  std::function<Call(const NamedTensors&, const Settings&)> prepare;
  /// Plain loops in double precision, which share no code with the kernel.
  std::function<NamedExpected(const NamedTensors&, const Settings&)> reference;
  std::function<Cost(const NamedTensors&, const Settings&)> cost;
  /// Set if the kernel is the same whatever the inputs and settings.
  std::optional<Kernel> kernel{};
  /// As `prepare`, but it writes to the outputs that are among the tensors, and updates inputs in place.
  std::function<Call(const NamedTensors&, const Settings&)> plan{};
  /// Assignments to attributes that go with generated inputs.
  std::vector<std::string> example{};
  /// Ascend's inputs, in the order of a profiler's row. Each is an input here, an attribute, or not supported.
  std::vector<std::string> ascend_slots{};
  /// Null unless the operator is the library's.
  const Definition* definition = nullptr;
  Harden harden = nullptr;

  Settings settings(const std::vector<std::string>& assignments) const;
  /// The same for inputs that are generated.
  Settings example_settings(const std::vector<std::string>& assignments) const;
  NamedTensors random_inputs(const Settings& settings, uint64_t seed) const;
  /// For golden data. Timings use the usual ones.
  NamedTensors hard_inputs(const Settings& settings, uint64_t seed) const;
};

const std::vector<Operator>& registry();
/// By name or by Ascend kernel type; null if there is none.
const Operator* find_operator(std::string_view name);

/// Any kernel as an operator. Its reference is the interpreter, and it has no cost.
Operator operator_from_kernel(const Kernel& kernel);

/// Throws unless `holds`, naming the operator, the tensor and what it must be.
void require_tensor(bool holds, std::string_view op, std::string_view name, const Tensor& tensor,
                    std::string_view wanted);
/// Throws if the last `outputs` tensors may overlap any other, since one tile's result would be another's input.
void require_apart(std::string_view op, const HeldArguments& arguments, size_t outputs);

/// The tensors on the GPU for that back end, and otherwise in the host's memory.
NamedTensors placed_on(const Device& device, NamedTensors tensors);

void fill_uniform(const Tensor& tensor, Random& random, double low, double high);

}  // namespace kw::ops
