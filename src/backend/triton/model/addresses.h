// What Huawei's compiler makes of tiles of offsets and of masks. It goes by how they are written, so this proves
// nothing.
#pragma once

#include <unordered_set>

#include "frontend/ttir/constructs.h"

namespace kw::triton::model {

/// How an integer tile changes along one axis.
struct Stride {
  enum class Kind : uint8_t { constant, variable, irregular };

  Kind kind = Kind::constant;
  int64_t step = 0;  ///< If it is constant.

  bool is(int64_t constant) const { return kind == Kind::constant && step == constant; }
  bool operator==(const Stride&) const = default;
};
using Strides = std::vector<Stride>;

/// How a gather, a scatter or an atomic moves its data.
struct Transfer {
  enum class Pattern : uint8_t {
    scalar,
    window,    ///< One transfer.
    rows,      ///< A loop of transfers.
    elements,  ///< A scalar loop.
  };

  Pattern pattern;
  bool has_range_mask;           ///< Or none at all.
  bool keeps_mask;               ///< If not, every lane is accessed, and the mask selects afterwards.
  Stride innermost;              ///< Along the last axis that is longer than 1.
  bool has_unit_stride = false;  ///< Along any.
};

class Addresses {
 public:
  Addresses(const ir::Kernel& kernel, const ttir::Constructs& constructs);

  Transfer transfer(const ir::Op& access) const;
  /// Whether it is a sum of scalars, and of ranges times scalars.
  bool is_regular(ir::Value value) const;
  /// Whether it is the same in every lane.
  bool is_uniform(ir::Value value) const;
  /// One for each axis of a tile of `rank` to which `value` broadcasts.
  Strides strides(ir::Value value, int rank) const;

 private:
  struct Form {
    Strides strides;
    bool is_index = false;  ///< A range plus scalars.
    bool is_range = false;  ///< A mask that cuts a window short.

    bool operator==(const Form&) const = default;
  };

  void visit(const ir::Block& block);
  void visit_loop(const ir::Op& loop);
  Form form(ir::Value value) const;
  Form unknown(ir::Value value) const;
  Form form_of(const ir::Op& op) const;
  Form elementwise(const ir::Op& op) const;
  Form reshaped(const ir::Op& op) const;
  bool is_range(const ir::Op& op) const;

  const ir::Kernel& kernel_;
  const ttir::Constructs& constructs_;
  ir::ValueMap<Form> forms_;
  std::unordered_set<ir::Value> changing_;  ///< Carried tiles that do not keep their form.
};

}  // namespace kw::triton::model
