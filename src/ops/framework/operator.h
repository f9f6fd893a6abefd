// The definition of an operator. The command line, the C++ and Python functions, the reference page, golden data,
// sweeps and the cost model all work from it, and know nothing else of the operator.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>

#include "ops/framework/call.h"
#include "ops/framework/expected.h"
#include "ops/framework/settings.h"
#include "ops/framework/signature.h"
#include "support/random.h"
#include "target/cpu.h"

namespace kw::ops {

class Generator;
class Invocation;
class Reference;

/// Gives a generated input its values.
using Fill = std::function<void(const Tensor&, Generator&)>;
/// Changes valid random inputs into ones on which common mistakes show.
using Harden = void (*)(const NamedTensors&, const Settings&, Random&);

/// An input or an output.
struct Declaration : Signature {
  Declaration(const char* signature, const char* meaning = "", Fill fill = {}, const char* file_stem = "")
      : Signature(signature), meaning(meaning), fill(std::move(fill)), file_stem(file_stem) {}

  std::string description() const { return type_and_shape + (meaning.empty() ? "" : ": " + meaning); }

  std::string meaning;
  Fill fill;              ///< If there is none: normal floats, integers up to 127 in magnitude, or fair bools.
  std::string file_stem;  ///< Of its golden file, if that is not its name.
};

/// A list that is written as one text, with spaces between its items.
struct Words : std::vector<std::string> {
  Words(const char* text = "");
};

struct Cost {
  double flops;
  double bytes;  ///< That must be read or written at least once.
  DType dtype;   ///< Whose peak rate the arithmetic is measured against.
};

struct Operator {
  std::string name;
  std::vector<std::string> kernel_types{};  ///< Ascend's names for it.
  std::string summary;
  std::vector<Declaration> inputs{};
  /// One that has the name of an input is that input, updated in place.
  std::vector<Declaration> outputs{};
  std::vector<Attribute> attributes{};
  /// "t=1024 d=7168": sizes, types and attributes for generated inputs. `with` lists the optional inputs to make. The
  /// registry moves all but the attributes to `sizes`, and adds a setting there for each type variable.
  Words example{};
  /// The settings of generated inputs, if they are not to follow from `example`.
  std::vector<Setting> sizes{};
  /// Ascend's inputs, in the order of a profiler's row, if they are not `inputs`. Each is an input here, an attribute,
  /// or not supported.
  Words ascend_slots{};
  /// The parameters of the C++ function, as in "x gamma y RmsNormAttributes{epsilon rstd}". If none are given they are
  /// the required inputs, attributes and outputs, and a struct of the optional attributes, inputs and outputs.
  std::string cpp_parameters{};
  /// Whether an output may be the very same view as an input, because each tile is read before it is written.
  bool works_in_place = false;

  /// Checks what the signatures cannot, chooses kernels and adds their launches. It looks at types, shapes and
  /// attributes but never at data, because its launches are cached and replayed on other memory.
  std::function<void(Invocation&)> dispatch{};
  /// Plain loops in double precision, which share no code with the kernels.
  std::function<void(Reference&)> reference{};

  // The cost model. A formula may name the signatures' sizes, what `measure` gives, #x for the elements of the tensor
  // x, and `count` for those of the largest.
  std::string flops = "0";  ///< Empty if they are not known.
  /// "table=2*t*half": the elements that are read of each input, or written of each output, where that is not all.
  Words reads{}, writes{};
  /// If the FLOPs are those of matmuls, an input that has the type of their operands.
  std::string matmul_operand{};
  /// For work that depends on attributes or data, such as the number of experts that have rows.
  Quantities (*measure)(const Invocation&) = nullptr;

  /// Makes the inputs whose shapes their signatures do not give, before the others are made.
  std::function<void(Generator&)> generate{};
  /// Gives all generated inputs their values, in place of each one's Fill.
  void (*randomise)(const NamedTensors&, const Settings&, Random&) = nullptr;
  Harden harden = nullptr;
  /// Set if the kernel is the same whatever the inputs and settings.
  std::optional<Kernel> kernel{};

  /// The attributes, and then the sizes.
  std::vector<Setting> all_settings() const;
  Settings settings(const std::vector<std::string>& assignments) const { return {all_settings(), assignments}; }
  /// The same for inputs that are generated.
  Settings example_settings(const std::vector<std::string>& assignments) const;
  /// The defaults of those that a call may set.
  Settings call_settings() const;
  /// The setting that gives a generated input its type: that of its type variable, or else its own, such as `x_dtype`.
  std::string dtype_setting(const Declaration& input) const;
  DType generated_type(const Declaration& input, const Settings& settings) const;

  /// Zeros of the right shapes, which is enough to choose a kernel.
  NamedTensors blank_inputs(const Settings& settings) const;
  NamedTensors random_inputs(const Settings& settings, uint64_t seed) const;
  /// For golden data. Timings use random_inputs.
  NamedTensors hard_inputs(const Settings& settings, uint64_t seed) const;

  /// Checks the arguments, and gives launches that write to the outputs among `tensors` and make the others.
  Call call(const NamedTensors& tensors, const Settings& settings, const TargetInfo& target,
            std::optional<void*> stream = {}) const;
  /// The same, but it updates copies of the inputs, and weights that the settings say to pack are packed at once.
  Call prepare(const NamedTensors& inputs, const Settings& settings, const TargetInfo& target = host_target()) const;
  NamedExpected expected(const NamedTensors& inputs, const Settings& settings) const;
  Cost cost(const NamedTensors& inputs, const Settings& settings) const;
  /// The elements of one of its tensors that it reads or writes. Nothing if a quantity that this needs is missing.
  std::optional<double> touched(const std::string& tensor, bool is_output, const Quantities& quantities) const;
};

/// A declaration or a setting; null if there is none.
template <typename Items>
auto find_named(const Items& items, std::string_view name) {
  const auto found = std::ranges::find(items, name, &Items::value_type::name);
  return found == items.end() ? nullptr : &*found;
}

/// `Operator::cpp_parameters` of one whose function is written by hand in kernwright/ops.h, with types of its own.
inline constexpr const char* kDeclaredInOpsHeader = "ops.h";

const std::vector<Operator>& registry();
/// By name or by Ascend kernel type; null if there is none.
const Operator* find_operator(std::string_view name);
/// Fills in the `sizes` and `ascend_slots` that a definition leaves out.
void add_defaults(Operator& op);

/// Any kernel as an operator. Its reference is the interpreter, and its FLOPs are not known.
Operator operator_from_kernel(const Kernel& kernel);
/// The same for what import_ttir gives. A pointer's storage may have any shape, and offsets and the grid have defaults.
Operator operator_from_ttir(const Kernel& imported);

void fill_uniform(const Tensor& tensor, Random& random, double low, double high);

}  // namespace kw::ops
