// One stage of a kernel as a Triton program: tiles are full and have powers of two as their sizes, extents have become
// masks, tensors are pointers and strides, and each operation is one that Triton has, with the meaning it has there.
#pragma once

#include "analysis/prover.h"
#include "target/target_info.h"

namespace kw::triton {

/// The words of a program's row in the error flags: the number of the first check that failed, and then its values.
inline constexpr int64_t kErrorWords = 1 + ir::kMaxCheckValues + ir::kMaxProgramIndices;

/// What the host passes for one of a program's parameters.
struct Passing {
  enum class Kind : uint8_t {
    pointer,  ///< The memory of `tensor`, as the parameter's type.
    table,    ///< For the list `tensor`: the offset and the sizes of each item.
    errors,
    scalar,  ///< `value`.
    stride,  ///< Of `tensor`, along `axis`.
    slab,    ///< The elements of the local `tensor` that each program has.
    two,     ///< Huawei's compiler crashes on some accesses whose stride is the constant 2.
    // These two are not passed, but asked of Triton.
    program_id,
    program_count,
  };

  Kind kind;
  int tensor = -1;
  int axis = 0;
  ir::Value value{};
};

struct Program {
  /// Values from `first` up to the result are printed as a function.
  struct Call {
    std::string name;
    ir::Values arguments;
    ir::Value first;
  };

  /// In the form that the importer of TTIR gives. A run of `check` operations sets the error flag for the first that
  /// fails, which is the last if no other does. That does not end the program.
  ir::Kernel code;
  std::vector<Passing> passing;  ///< One for each parameter.
  std::map<ir::Value, Call> calls;
  /// For each value of the code, the tiles of the stage that it was made for.
  std::vector<ir::Values> origins;
  /// The tensors of the code whose first element is read in place of those that are masked off.
  std::set<int> gathered;
  /// How many to launch at most. Each takes every so many of the stage's tasks, unless it has only one.
  int64_t count = 1;
  bool loops_over_tasks = false;
};

/// The outermost parallel loops of a kernel that has been through `make_stages`.
std::vector<const ir::Op*> stages_in(const ir::Kernel& kernel);
/// The kernel must have been through the back end's passes, up to the last.
Program program_of(const ir::Kernel& kernel, const ir::Op& stage, const TargetInfo& target);
/// The results of the pure operations that work on scalars and ranges alone.
analysis::ValueSet index_values(const ir::Kernel& kernel, const ir::Block& body);

inline bool is_ascend(const TargetInfo& target) { return target.architecture != Architecture::nvidia; }
/// Whether `tl.dot` takes operands of that type, perhaps once they are widened.
bool has_dot(DType input);
/// The shortest side of a `tl.dot`.
inline int64_t shortest_dot_side(DType input, bool is_k) { return is_k && input == i8 ? 32 : 16; }
/// The type that a program holds such elements in. It has no unsigned integers and no 8-bit floats, but only their
/// bits.
DType held_type(DType dtype);
/// The elements by which the slabs of a local tensor are aligned.
inline int64_t slab_alignment(DType dtype) { return 512 / size_of(dtype); }

}  // namespace kw::triton
