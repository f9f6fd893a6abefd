// One dispatch of an operator, written down as data: its memory, its launches and their arguments.
#pragma once

#include <variant>

#include "ops/framework/operator.h"

namespace kw::ops {

/// An index into DryRun::integers.
using Slot = size_t;
using Slots = std::vector<Slot>;

struct Memory {
  enum class Kind : uint8_t { input, empty, zeros, constant };

  Kind kind;
  DType dtype;
  Slots shape;
  std::string name{};  ///< Of an input.
  Slots contents{};    ///< Of a constant, whose type is an integer's.
};

struct View {
  size_t memory;
  DType dtype;
  Slot offset;
  Slots shape;
  Slots strides;    ///< None is negative.
  Shape flipped{};  ///< The axes that the kernel sees from their ends.
  /// If the kernel sees a matrix whose NZ storage this is: its rows and columns, before any transposition.
  Slots matrix{};
  bool is_transposed = false;
};

using PlannedArgument = std::variant<View, std::vector<View>, Slot, double>;

struct InputType {
  DType dtype;
  Shape shape;
};
using InputTypes = std::map<std::string, InputType>;

class DryRun {
 public:
  /// Throws what the operator does for such inputs.
  DryRun(const Operator& op, const InputTypes& inputs, const Settings& settings, const TargetInfo& target);

  /// Whether this one's kernels can make the other's launches, and the two differ only in their integers.
  bool covers(const DryRun& other) const;

  Call call;
  Quantities sizes;  ///< Those that the signatures name.
  std::vector<Memory> memories;
  std::vector<std::vector<PlannedArgument>> launches;
  std::map<std::string, View> outputs;
  Shape integers;
  /// For each integer, whether it matters. The stride of an axis of one element does not.
  std::vector<bool> matters;
  Slots advice;  ///< Those that only say how the work is shared, so that any run's values suit every other.

 private:
  Slot add(int64_t integer, bool does_matter = true);
  Slots add(const Shape& shape);
  size_t add_constant(const Tensor& tensor);
  View add(const Tensor& tensor);
  PlannedArgument add(const HeldArguments::value_type& argument, bool is_advice);

  /// All that is not an integer with a slot.
  Shape outline_;
};

}  // namespace kw::ops
