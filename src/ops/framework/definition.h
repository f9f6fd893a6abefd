// An operator, declared. Its entry in the registry is worked out from this.
#pragma once

#include "ops/framework/operator.h"
#include "ops/framework/signature.h"

namespace kw::ops {

class Generator;
class Invocation;
class Reference;

/// Gives a generated input its values.
using Fill = std::function<void(const Tensor&, Generator&)>;

struct Declaration : Signature {
  Declaration(const char* signature, const char* meaning = "", Fill fill = {}, bool may_be_nz = false)
      : Signature(signature), meaning(meaning), fill(std::move(fill)), may_be_nz(may_be_nz) {}

  std::string meaning;
  Fill fill;  ///< If there is none: normal floats, integers up to 127 in magnitude, or fair bools.
  bool may_be_nz;
};

struct Definition {
  std::string name;
  std::vector<std::string> kernel_types{};
  std::string summary;
  std::vector<Declaration> inputs;
  /// One that has the name of an input is that input, updated in place.
  std::vector<Declaration> outputs;
  std::vector<Setting> attributes{};
  /// "t=1024 d=7168": sizes, types and attributes for generated inputs. `with` lists the optional inputs to make.
  std::string example;
  /// See Operator::ascend_slots. If empty, they are the inputs.
  std::string ascend_slots{};
  /// Whether an output may be the very same view as an input, because each tile is read before it is written.
  bool works_in_place = false;

  void (*plan)(Invocation&);
  void (*reference)(Reference&);
  /// Formulas of the sizes, and of `count`, the elements of the largest tensor, and `e`, the bytes in an element of the
  /// first. Without `bytes`, every tensor is read or written once.
  std::string flops = "0";
  std::string bytes{};
  /// In place of the formulas, where the work depends on the data.
  Cost (*cost)(const Invocation&) = nullptr;
  /// Makes the inputs whose shapes their signatures do not give, before the others are made.
  void (*generate)(Generator&) = nullptr;
  /// From ops/library/hard_inputs.h.
  Harden harden = nullptr;
};

/// `definition` must outlive the result.
Operator operator_of(const Definition& definition);

}  // namespace kw::ops
