#include "ir/verify.h"

#include <algorithm>
#include <set>

#include "ir/typing.h"

namespace kw::ir {
namespace {

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel)
      : kernel_(kernel), visible_(kernel.values.size()), allocated_(kernel.tensors.size()) {}

  void run() {
    signature();
    block(kernel_.body, 0, kernel_.location);
    if (kernel_.scheduled) verify_schedule(kernel_);
  }

 private:
  void signature() {
    check_name(kernel_.name, kernel_.location);
    std::set<std::string> names;
    const auto declare = [&](const std::string& name, const Location& location) {
      check_name(name, location);
      if (!names.insert(name).second) fail_at(location, "the name `{}` is taken; choose another", name);
    };
    std::set<Value> bound;
    for (const TensorInfo& tensor : kernel_.tensors) {
      if (tensor.role != Role::strided) declare(tensor.name, tensor.location);  // that has its source's name
      if (tensor.unit_axis < -1 || tensor.unit_axis >= tensor.rank)
        fail_at(tensor.location, "`{}` has no axis {}", tensor.name, tensor.unit_axis);
      for (const Value size : tensor.shape) {
        const bool constant = kernel_.type(size) == Type{i64} && kernel_.known(size).value_or(-1) >= 0;
        if (!constant && std::ranges::count(kernel_.sizes, size) == 0)
          fail_at(tensor.location,
                  "each size of `{}` must be a constant from 0 up, or come straight from size(); "
                  "state a relation between sizes with require()",
                  tensor.name);
        bound.insert(size);
      }
    }
    for (const Value size : kernel_.sizes) {
      declare(kernel_[size].name, kernel_.location);
      if (!bound.contains(size))
        fail_at(kernel_.location, "no tensor has the size `{}`; pass it as a scalar() instead", kernel_[size].name);
      show({size}, true);
    }
    for (const Parameter& parameter : kernel_.parameters) {
      if (parameter.is_tensor()) continue;
      const ValueInfo& info = kernel_[parameter.scalar];
      declare(info.name, kernel_.location);
      if (!info.type.is_scalar() ||
          (bits_of(info.type.dtype) < 64 && info.type.dtype != f32 && info.type.dtype != boolean))
        fail_at(kernel_.location, "the scalar `{}` is {}; use int64, uint64, float32, float64 or bool", info.name,
                to_string(info.type));
      show({parameter.scalar}, true);
    }
  }

  void show(const Values& values, bool visible) {
    for (const Value value : values) visible_[static_cast<size_t>(value)] = visible;
  }

  void use(const Values& values, const Location& location) const {
    for (const Value value : values)
      if (!visible_[static_cast<size_t>(value)] && !kernel_[value].constant)
        fail_at(location, "a value is used outside the loop or branch that made it; yield it from there");
  }

  void extents(const Values& values, const Location& location) const {
    for (const Value value : values) {
      const ValueInfo& info = kernel_[value];
      const auto is_index = [&](Value extent) { return kernel_.type(extent) == Type{i64}; };
      if (info.extents.size() != (kernel_.lowered ? info.type.shape.size() : 0) ||
          !std::ranges::all_of(info.extents, is_index))
        fail_at(location, "once lowered, and only then, {} has an int64 extent for each axis", to_string(info.type));
      use(info.extents, location);
    }
  }

  void block(const Block& block, size_t depth, const Location& location) {
    if (depth > kMaxNesting) fail_at(location, "loops and branches nest more than {} deep", kMaxNesting);
    show(block.arguments, true);
    for (const Op& op : block.ops) operation(op, depth);
    use(block.yields, location);
    // The extents of a tile that crosses a block's edge may be computed after it, though before its first use.
    extents(block.arguments, location);
    for (const Op& op : block.ops) extents(op.results, op.location);
    show(block.arguments, false);
    for (const Op& op : block.ops) {
      show(op.results, false);
      if (declares_tensor(op.code)) allocated_[op.tensor] = false;
    }
  }

  void operation(const Op& op, size_t depth) {
    use(op.operands, op.location);
    extents(op.operands, op.location);
    if (!is_control(op.code)) extents(op.results, op.location);
    if ((is_access(op.code) || op.code == Opcode::slice) && (op.bounds == Bounds::unchecked) != kernel_.lowered)
      fail_at(op.location, "once lowered, and only then, {} is unchecked", name_of(op.code));
    if (is_lowered(op.code) && !kernel_.lowered)
      fail_at(op.location, "`{}` is internal to the compiler", name_of(op.code));
    if (declares_tensor(op.code)) allocated_[op.tensor] = true;
    for (int tensor = op.tensor; tensor >= 0; tensor = kernel_.tensors[tensor].source)
      if (is_scoped(kernel_.tensors[tensor].role) && !allocated_[tensor])
        fail_at(op.location, "`{}` ended with the loop or branch that declared it; declare it outside",
                kernel_.tensors[tensor].name);
    check_types(kernel_, op);
    const size_t indices = op.independent && !kernel_.lowered ? index_count(op) : 0;
    program_indices_ += indices;
    if (program_indices_ > kMaxProgramIndices)
      fail_at(op.location, "independent loops have at most {} indices, with those around them", kMaxProgramIndices);
    for (const Block& inner : op.blocks) block(inner, depth + 1, op.location);
    program_indices_ -= indices;
    show(op.results, true);
  }

  const Kernel& kernel_;
  std::vector<bool> visible_;
  std::vector<bool> allocated_;
  size_t program_indices_ = 0;
};

}  // namespace

void verify(const Kernel& kernel) { Verifier(kernel).run(); }

}  // namespace kw::ir
