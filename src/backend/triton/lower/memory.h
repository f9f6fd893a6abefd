// Turns a stage's tensors into pointers and strides, and its accesses into Triton's.
#pragma once

#include "backend/triton/lower/code.h"

namespace kw::triton {

/// A tile of the stage as a program holds it: without its axes of capacity 1.
struct Outline {
  Shape capacities;
  Terms extents;

  Shape held_shape() const;
  /// Where an axis stands among those that are held.
  int held_axis(int axis) const;
  /// A tile that broadcasts with this one, and whose own axes are `own`, the last of them being axis `end - 1` here.
  Term aligned(Term held, const Shape& own, std::optional<int> end = {}) const;
  /// The positions along an axis, in int32.
  Term positions(Code& code, int axis) const;
  /// Which of those are within the extent. For an axis of capacity 1 it is a scalar.
  Term within(Code& code, int axis) const;
  /// The same for a selection. The compiler of CANN 8.5 compares int32 tiles one element at a time.
  Term selects_within(Code& code, int axis) const;
  /// Which elements are within all the extents, provided that a scalar holds. It is a range on each axis, the only kind
  /// of mask that Ascend keeps.
  Term mask(Term gate) const;
};

/// One access, in the program's terms.
struct Reference {
  int tensor;
  Outline tile;
  Terms offsets;  ///< One for each axis of the tensor. Those that are tiles are aligned with `tile`.
  int window_rank;
  Term gate;  ///< False once a check has failed.
  std::optional<Term> mask{};
};

class Memory {
 public:
  Memory(const ir::Kernel& kernel, const TargetInfo& target, Program& program, Code& code)
      : kernel_(kernel), target_(target), program_(program), code_(code) {}

  /// The parameter for something that the host passes, which is added if it is new.
  Term parameter(const Passing& passing, const std::string& name, DType dtype = i64);
  Term program_id() { return parameter({Passing::Kind::program_id}, "program"); }
  int error_flags() { return pointer({Passing::Kind::errors}, "errors", i64, -2); }

  bool knows(int tensor) const { return places_.contains(tensor); }
  /// A parameter of the kernel, or a local tensor that the host allocates. Those have `sizes`.
  void add_passed(int tensor, const Terms& sizes);
  /// Any other tensor, by its declaration.
  void declare(const ir::Op& op, const Terms& operands, Term gate);
  bool moves_along(int tensor, int axis) const { return places_.at(tensor).strides[axis].known() != 0; }
  Term size_of_item(int tensor, int axis) const { return places_.at(tensor).sizes[axis]; }

  Term read(const Reference& reference, Term fill);
  void write(const Reference& reference, Term tile);
  Term update(const Reference& reference, ir::Opcode combiner, Term tile, std::optional<Term> expected);

 private:
  struct Place {
    Term base;
    Terms strides;
    Terms sizes{};
  };

  int pointer(const Passing& passing, const std::string& name, DType dtype, int memory);
  int pointer_to(int tensor);
  Terms row_major(const Terms& sizes);
  Term offsets_of(const Reference& reference);
  Term load(int pointer, Term offsets, Term mask, Term fill);

  const ir::Kernel& kernel_;
  const TargetInfo& target_;
  Program& program_;
  Code& code_;
  std::map<int, Place> places_;
};

/// The type of an element in memory, where a bool is a byte.
DType stored_type(DType dtype);

}  // namespace kw::triton
