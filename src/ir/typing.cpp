#include "ir/typing.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include "ir/scaled_matmul.h"

namespace kw::ir {
namespace {

class Rules {
 public:
  Rules(const Kernel& kernel, const Op& op) : kernel_(kernel), op_(op) {}

  Type result(const Type& requested) const {
    if (!has_one_result(op_.code)) error("it has no result");
    Type type = rule(requested);
    check_limits(type.shape);
    return type;
  }

  void statement() const {
    if (has_one_result(op_.code)) error("it must have one result");
    rule({});
  }

 private:
  template <typename... Args>
  [[noreturn]] void error(fmt::format_string<Args...> format, Args&&... args) const {
    const std::string subject = op_.tensor >= 0 ? fmt::format(" `{}`", tensor().name) : "";
    fail_at(op_.location, "{}{}: {}", name_of(op_.code), subject, fmt::format(format, std::forward<Args>(args)...));
  }

  const TensorInfo& tensor() const { return kernel_.tensors[op_.tensor]; }
  const Type& operand(size_t position) const {
    if (position >= op_.operands.size()) error("it has too few operands");
    return kernel_.type(op_.operands[position]);
  }
  std::string shown(size_t position) const { return to_string(operand(position)); }
  void arity(size_t count) const {
    if (op_.operands.size() != count) error("it takes {} operands, but has {}", count, op_.operands.size());
  }

  void check_limits(const Shape& shape) const {
    if (shape.size() > kMaxRank) error("a tile has at most {} axes, but {} has more", kMaxRank, kw::to_string(shape));
    if (std::ranges::any_of(shape, [](int64_t size) { return size < 1; }))
      error("capacities must be positive, but are {}; for an empty axis use upto(capacity, 0)", kw::to_string(shape));
    if (checked_byte_count(i8, shape).value_or(INT64_MAX) > kMaxTileElements)
      error("a tile holds at most 2^28 elements, but {} has more; loop over smaller tiles", kw::to_string(shape));
  }

  void indices(size_t first, size_t count, std::string_view what) const {
    for (size_t position = first; position < first + count; ++position)
      if (operand(position) != Type{i64})
        error("each {} must be an integer scalar, but one is {}; item() takes the scalar from a tile of one element",
              what, shown(position));
  }

  void axis_of(const Type& type) const {
    if (op_.axis < 0 || op_.axis >= type.rank()) error("{} has no axis {}", to_string(type), op_.axis);
  }

  Shape broadcast_shapes(Shape a, Shape b, const Type& left, const Type& right) const {
    if (a.size() < b.size()) std::swap(a, b);
    b.insert(b.begin(), a.size() - b.size(), 1);
    for (size_t axis = 0; axis < a.size(); ++axis) {
      if (a[axis] != b[axis] && a[axis] != 1 && b[axis] != 1)
        error("{} and {} do not broadcast: sizes {} and {} meet on axis {}; make them equal, or reshape one to 1 there",
              to_string(left), to_string(right), a[axis], b[axis], axis);
      a[axis] = std::max(a[axis], b[axis]);
    }
    return a;
  }

  void check_takes(Opcode code, DType dtype) const {
    const auto require = [&](bool holds, std::string_view wanted) {
      if (!holds) error("it works on {}, not {}; convert with .to()", wanted, name_of(dtype));
    };
    switch (info_of(code).takes) {
      case Takes::any: return;
      case Takes::numbers: return require(dtype != boolean, "numbers");
      case Takes::floats: return require(is_float(dtype), "floats");
      case Takes::integers: return require(is_integer(dtype), "integers");
      case Takes::bits: return require(!is_float(dtype), "integers or bools");
    }
  }

  DType converted(DType from, DType to) const {
    if (op_.code == Opcode::bitcast && (size_of(from) != size_of(to) || from == boolean || to == boolean))
      error("{} and {} must be numbers of the same size", name_of(from), name_of(to));
    if (op_.rounding)
      if (const std::optional<std::string> objection = objection_to(op_.rounding->mode, from, to))
        error("{}", *objection);
    return to;
  }

  Type map(const Type& requested) const {
    const size_t first = op_.code == Opcode::select ? 1 : 0;
    arity(first == 1 ? 3 : std::max(1, info_of(op_.code).arity));
    if (first == 1 && operand(0).dtype != boolean) error("the condition is {}, not bool; compare it", shown(0));
    const DType dtype = operand(first).dtype;
    for (size_t i = first + 1; i < op_.operands.size(); ++i)
      if (operand(i).dtype != dtype) error("the types differ: {} and {}; cast one", shown(first), shown(i));
    check_takes(op_.code, dtype);
    Type type = operand(0);
    for (size_t i = 1; i < op_.operands.size(); ++i)
      type.shape = broadcast_shapes(type.shape, operand(i).shape, type, operand(i));
    type.dtype = op_.code == Opcode::cast || op_.code == Opcode::bitcast ? converted(dtype, requested.dtype) : dtype;
    if (is_comparison(op_.code)) type.dtype = boolean;
    return type;
  }

  /// Checks the operands, and gives the type of the result if there is one.
  Type rule(const Type& requested) const {
    switch (op_.code) {
      case KW_ELEMENTWISE: return map(requested);
      case Opcode::iota: return iota(requested);
      case Opcode::broadcast: return broadcast(requested.shape);
      case Opcode::reshape: return reshape(requested.shape);
      case Opcode::transpose: return transpose();
      case Opcode::slice: return slice(requested.shape);
      case Opcode::concat: return concat();
      case Opcode::reduce: return reduce();
      case Opcode::scan: return scan();
      case Opcode::sort: return sort(requested.shape);
      case Opcode::gather: return gather(requested.shape);
      case Opcode::atomic: return atomic();
      case Opcode::matmul: return matmul();
      case Opcode::load: return load(requested.shape);
      case Opcode::extent:
        arity(1);
        axis_of(operand(0));
        return {i64};
      case Opcode::copy:
      case Opcode::pack: return operand(0);
      case Opcode::lookup: return lookup();
      case Opcode::scaled_matmul: return scaled_matmul();
      case Opcode::pad: return pad();
      case Opcode::extreme: return extreme();
      case Opcode::task_count: return {i64};
      case Opcode::size:
        if (tensor().role != Role::item)
          error("it is for an item of a list; other tensors' sizes are named where they are declared");
        if (op_.axis < 0 || op_.axis >= tensor().rank) error("there is no axis {}", op_.axis);
        return {i64};
      case Opcode::alloc: indices(0, tensor().rank, "size"); break;
      case Opcode::view: view(); break;
      case Opcode::strided:
        arity(static_cast<size_t>(kernel_.tensors[tensor().source].rank) * (1 + tensor().rank));
        indices(0, op_.operands.size(), "offset and step");
        break;
      case Opcode::pick:
        arity(1);
        indices(0, 1, "index");
        break;
      case Opcode::store: store(); break;
      case Opcode::scatter: scatter(); break;
      case Opcode::loop:
        range(0);
        if (op_.is_while && operand(kRangeOperands) != Type{boolean})
          error("the condition of a while is {}, not a bool scalar", shown(kRangeOperands));
        break;
      case Opcode::parallel:
        if (op_.operands.empty()) error("it needs an index");
        for (size_t first = 0; first < op_.operands.size(); first += kRangeOperands) range(first);
        break;
      case Opcode::branch:
        arity(1);
        condition();
        break;
      case Opcode::check: check(); break;
      case Opcode::print:
        if (tensor().role != Role::local) error("it shows a local tensor; store the tile in one");
        break;
    }
    return {};
  }

  Type iota(const Type& requested) const {
    arity(1);
    indices(0, 1, "extent");
    if (requested.rank() != 1 || !is_integer(requested.dtype))
      error("it gives one axis of integers, not {}; reshape or cast the result", to_string(requested));
    return requested;
  }

  Type broadcast(const Shape& shape) const {
    Type type{operand(0).dtype, shape};
    arity(1 + shape.size());
    indices(1, shape.size(), "extent");
    check_limits(shape);
    if (broadcast_shapes(shape, operand(0).shape, type, operand(0)) != shape)
      error("{} is larger than {}; use slice() to shrink a tile", shown(0), kw::to_string(shape));
    return type;
  }

  Type reshape(const Shape& shape) const {
    arity(1);
    check_limits(shape);
    if (element_count(shape) != element_count(operand(0).shape))
      error("{} has {} elements, but {} has {}; make the products equal", shown(0), element_count(operand(0).shape),
            kw::to_string(shape), element_count(shape));
    return {operand(0).dtype, shape};
  }

  Type transpose() const {
    arity(1);
    std::vector<int> axes(operand(0).rank());
    std::iota(axes.begin(), axes.end(), 0);
    if (!std::ranges::is_permutation(op_.order, axes))
      error("[{}] must name each axis of {} once", fmt::join(op_.order, ", "), shown(0));
    Type type{operand(0).dtype};
    for (const int axis : op_.order) type.shape.push_back(operand(0).shape[axis]);
    return type;
  }

  Type slice(const Shape& shape) const {
    const size_t rank = operand(0).shape.size();
    if (shape.size() != rank || op_.operands.size() != 1 + 2 * rank)
      error("{} needs an offset and a size for each of its {} axes", shown(0), rank);
    indices(1, 2 * rank, "offset and extent");
    return {operand(0).dtype, shape};
  }

  Type pad() const {
    const size_t rank = operand(0).shape.size();
    arity(2 + 2 * rank);
    indices(1, 2 * rank, "offset and extent");
    if (operand(1 + 2 * rank) != Type{operand(0).dtype}) error("the fill must be a scalar of the type of {}", shown(0));
    return operand(0);
  }

  Type extreme() const {
    if (op_.operands.size() != 2) arity(1);
    if (!is_integer(operand(0).dtype) || (op_.combiner != Opcode::min && op_.combiner != Opcode::max))
      error("it gives the min or the max of integers");
    if (op_.operands.size() == 2 && operand(1).dtype != boolean) error("the mask must be bool, but is {}", shown(1));
    broadcast_shapes(operand(0).shape, kernel_.type(op_.operands.back()).shape, operand(0), operand(0));
    return {i64};
  }

  Type concat() const {
    Type type = operand(0);
    axis_of(type);
    for (size_t i = 1; i < op_.operands.size(); ++i) {
      Type piece = operand(i);
      const int64_t length =
          piece.rank() == type.rank() ? std::exchange(piece.shape[op_.axis], type.shape[op_.axis]) : 0;
      if (piece != type)
        error("{} and {} must have the same type, and the same sizes except on axis {}", shown(0), shown(i), op_.axis);
      type.shape[op_.axis] += length;
    }
    return type;
  }

  Type reduce() const {
    Type type = scan();
    type.shape[op_.axis] = 1;
    return type;
  }

  Type scan() const {
    arity(1);
    Type type = operand(0);
    axis_of(type);
    if (std::ranges::count(kAxisCombiners, op_.combiner) == 0)
      error("it combines with add, min, max, fmin, fmax, and, or or xor, not {}", name_of(op_.combiner));
    if (op_.combiner == Opcode::add && type.dtype != accumulator_type(type.dtype))
      error("{} is too narrow to sum in; cast it to {}", shown(0), name_of(accumulator_type(type.dtype)));
    check_takes(op_.combiner, type.dtype);
    return type;
  }

  Type sort(const Shape& shape) const {
    arity(1);
    Type type = operand(0);
    axis_of(type);
    if (type.dtype != i32 && type.dtype != i64) error("it orders int32 or int64 keys, not {}", shown(0));
    if (shape.size() == type.shape.size()) type.shape[op_.axis] = std::min(type.shape[op_.axis], shape[op_.axis]);
    return type;
  }

  Type matmul() const {
    if (op_.operands.size() != 3) arity(2);
    const Type& a = operand(0);
    const Type& b = operand(1);
    if (a.rank() < 2 || b.rank() < 2)
      error("{} and {} each need two axes or more; reshape a vector to one row or one column", shown(0), shown(1));
    if (a.dtype != b.dtype || a.dtype == boolean)
      error("{} and {} must be numbers of one type; convert with .to()", shown(0), shown(1));
    const int64_t k = a.shape.back();
    if (k != b.shape[b.rank() - 2])
      error("inner sizes differ: {} times {}; {}", shown(0), shown(1),
            k == b.shape.back() ? "did you mean to transpose() the second?"
                                : "the first must have as many columns as the second has rows");
    Shape shape = broadcast_shapes({a.shape.begin(), a.shape.end() - 2}, {b.shape.begin(), b.shape.end() - 2}, a, b);
    shape.insert(shape.end(), {a.shape[a.rank() - 2], b.shape.back()});
    Type product{accumulator_type(a.dtype), shape};
    if (op_.operands.size() == 3 && operand(2) != product)
      error("the product is {}, but the addend is {}; convert or broadcast it", to_string(product), shown(2));
    return product;
  }

  Type lookup() const {
    arity(1 + kLookupEntries);
    const DType dtype = operand(1).dtype;
    const auto is_entry = [&](Value entry) { return kernel_[entry].constant && kernel_.type(entry).dtype == dtype; };
    if (!is_integer(operand(0).dtype) || dtype == boolean || size_of(dtype) > 4 ||
        !std::all_of(op_.operands.begin() + 1, op_.operands.end(), is_entry))
      error("it takes integers, and then constants of one type of up to 32 bits");
    return {dtype, operand(0).shape};
  }

  Type scaled_matmul() const {
    arity(ScaledMatmul::kOperands);
    for (size_t i = ScaledMatmul::kTiles; i < ScaledMatmul::kOperands; ++i)
      if (operand(i) != Type{i64} || !kernel_.known(op_.operands[i])) error("its last operands must be constants");
    const ScaledMatmul op(kernel_, op_);
    const Type &rows = operand(0), &codes = operand(2);
    const bool are_bytes = is_integer(codes.dtype) && size_of(codes.dtype) == 1;
    if (rows.rank() != 2 || codes.rank() != 2 || rows.shape[1] != codes.shape[1] ||
        !(rows.dtype == f32 ? are_bytes || codes.dtype == f32 : rows.dtype == i8 && are_bytes))
      error("it cannot multiply {} by {}", shown(0), shown(2));
    for (const size_t i : {1, 3, 4})
      if (operand(i) != Type{f32} && operand(i) != Type{f32, (i == 1 ? rows : codes).shape})
        error("a scale or an offset is {}, which does not match its codes", shown(i));
    if ((op.group != kLeastScaledGroup && op.group != 2 * kLeastScaledGroup) || op.block < op.group ||
        op.block % op.group != 0 || op.block > kMostScaledBlock || op.least < INT8_MIN || op.greatest > UINT8_MAX)
      error("its group must be 16 or 32, its block up to {} of whole groups, and its codes bytes", kMostScaledBlock);
    return {f32, {rows.shape[0], codes.shape[0]}};
  }

  void window(size_t offset_count, const Shape& shape) const {
    if (tensor().role == Role::list) error("it is a list; pick one of its tensors first");
    if (std::cmp_not_equal(offset_count, tensor().rank))
      error("it has {} axes, but {} offsets are given; give one for each axis", tensor().rank, offset_count);
    if (std::cmp_greater(shape.size(), tensor().rank))
      error("it has {} axes, fewer than the tile {}; reshape the tile", tensor().rank, kw::to_string(shape));
  }

  Type load(const Shape& shape) const {
    window(op_.operands.size() - std::min(shape.size(), op_.operands.size()), shape);
    indices(0, op_.operands.size(), "offset and extent");
    return {tensor().dtype, shape};
  }

  /// The shape to which the index operands of a gather, scatter or atomic broadcast.
  Shape index_shape() const {
    size_t named = 0;
    for (const OperandGroup& group : info_of(op_.code).operands)
      if (group.count != Count::zero) named += kernel_.operands(op_, group.group).size();
    if (named != op_.operands.size()) error("it has too many operands; give one offset for each of its axes");
    window(kernel_.offsets(op_).size(), {});
    for (const Value value : kernel_.offsets(op_)) {
      const Type& offset = kernel_.type(value);
      if (offset.is_scalar() ? offset.dtype != i64 : !is_integer(offset.dtype))
        error("each offset must hold integers, but one is {}", to_string(offset));
      if (!casts_exactly(offset.dtype, i64)) error("an offset is {}; cast it to int64", to_string(offset));
    }
    const auto must_hold = [&](Group group, DType dtype, std::string_view what) {
      for (const Value value : kernel_.operands(op_, group))
        if (kernel_.type(value).dtype != dtype)
          error("the {} must be {}, but is {}", what, name_of(dtype), to_string(kernel_.type(value)));
    };
    must_hold(Group::mask, boolean, "mask");
    must_hold(Group::fill, tensor().dtype, "fill");
    must_hold(Group::expected, tensor().dtype, "expected value");
    Type all{i64};
    for (const Value value : kernel_.index_operands(op_))
      all.shape = broadcast_shapes(all.shape, kernel_.type(value).shape, all, kernel_.type(value));
    return all.shape;
  }

  Type gather(const Shape& requested) const {
    const size_t given = kernel_.offsets(op_).size() + kernel_.extents(op_).size();
    const size_t extents = std::min(requested.size(), kernel_.extents(op_).size());
    const Shape capacities(requested.end() - static_cast<ptrdiff_t>(extents), requested.end());
    window(given - extents, capacities);
    indices(tensor().rank, extents, "extent");
    Shape shape = index_shape();
    shape.insert(shape.end(), capacities.begin(), capacities.end());
    return {tensor().dtype, shape};
  }

  void indexed_write() const {
    const Type& tile = operand(0);
    const Type index{i64, index_shape()};
    const auto split = tile.shape.begin() + std::min(index.rank(), tile.rank());
    const Shape leading(tile.shape.begin(), split);
    if (broadcast_shapes(leading, index.shape, tile, index) != leading)
      error("the offsets are {}, so the tile's first axes must be that too, but it is {}", kw::to_string(index.shape),
            shown(0));
    window(tensor().rank, {split, tile.shape.end()});
    written(tile);
  }

  void scatter() const {
    indexed_write();
    const Opcode how = op_.combiner;
    const bool is_arithmetic = how == Opcode::add || how == Opcode::mul;
    if (how != Opcode::store && how != Opcode::min && how != Opcode::max &&
        (!is_arithmetic || tensor().dtype == boolean))
      error("it cannot combine {} with {}", name_of(tensor().dtype), name_of(how));
  }

  Type atomic() const {
    indexed_write();
    const auto* kind = std::ranges::find(kAtomics, op_.combiner, &std::pair<Opcode, std::string_view>::first);
    if (kind == kAtomics.end()) error("there is no atomic {}", name_of(op_.combiner));
    const bool on_bits = op_.combiner == Opcode::eq || info_of(op_.combiner).takes == Takes::bits;
    if (on_bits ? !is_integer(tensor().dtype) : tensor().dtype == boolean)
      error("{} works on {}, not {}", kind->second, on_bits ? "integers" : "numbers", name_of(tensor().dtype));
    return operand(0);
  }

  void view() const {
    const TensorInfo& viewed = kernel_.tensors[tensor().source];
    if (viewed.role == Role::list) error("`{}` is a list; pick one of its tensors first", viewed.name);
    if ((viewed.dtype == boolean) != (tensor().dtype == boolean))
      error("`{}` holds {}, and only numbers can be viewed as other numbers", viewed.name, name_of(viewed.dtype));
    indices(0, tensor().rank, "size");
  }

  void store() const {
    window(op_.operands.size() - 1, operand(0).shape);
    indices(1, op_.operands.size() - 1, "offset and extent");
    written(operand(0));
  }

  void written(const Type& tile) const {
    if (is_read_only(kernel_.tensors[kernel_.root(op_.tensor)].role))
      error("it is an input; declare it with output() or inout() to write it");
    if (tile.dtype != tensor().dtype)
      error("it holds {}, but the tile is {}; convert the tile with .to()", name_of(tensor().dtype), shown(0));
  }

  void condition() const {
    if (operand(0) != Type{boolean})
      error("the condition is {}, not a bool scalar; compare a number, and use where() on a tile", shown(0));
  }

  void check() const {
    condition();
    const size_t count = op_.operands.size() - 1;
    const size_t most = kMaxCheckValues + (kernel_.lowered ? kMaxProgramIndices : 0);
    if (count > most) error("a message shows at most {} values, not {}", most, count);
    indices(1, count, "value");
  }

  void range(size_t first) const {
    indices(first, kRangeOperands, "bound");
    const int64_t step = kernel_.known(op_.operands[first + 2]).value_or(1);
    if (step < 1 && !kernel_.lowered) error("the step is {}; it must be positive", step);
  }

  const Kernel& kernel_;
  const Op& op_;
};

}  // namespace

Type result_type(const Kernel& kernel, const Op& op, const Type& requested) {
  return Rules(kernel, op).result(requested);
}

void check_statement(const Kernel& kernel, const Op& op) { Rules(kernel, op).statement(); }

void check_types(const Kernel& kernel, const Op& op) {
  if (!is_control(op.code) && op.results.size() == 1) {
    const Type& declared = kernel.type(op.result());
    if (const Type actual = result_type(kernel, op, declared); actual != declared)
      fail_at(op.location, "{} gives {}, not {}", name_of(op.code), to_string(actual), to_string(declared));
    return;
  }
  check_statement(kernel, op);
  const auto match = [&](std::span<const Value> values, std::string_view what) {
    if (values.size() != op.results.size())
      fail_at(op.location, "{} has {} results, but {} {}", name_of(op.code), op.results.size(), values.size(), what);
    for (size_t i = 0; i < values.size(); ++i)
      if (kernel.type(values[i]) != kernel.type(op.results[i]))
        fail_at(op.location, "{} gives {}, but one of its {} is {}", name_of(op.code),
                to_string(kernel.type(op.results[i])), what, to_string(kernel.type(values[i])));
  };
  if (op.code == Opcode::parallel && !op.results.empty())
    fail_at(op.location, "a parallel loop carries nothing; store to a tensor instead");
  if (op.code == Opcode::loop) {
    match(kernel.operands(op, Group::initial), "initial values");
    match(std::span(op.blocks[0].arguments).subspan(1), "carried values");
  }
  for (const Block& inner : op.blocks) match(inner.yields, "yielded values");
}

void check_name(const std::string& name, const Location& location) {
  const auto allowed = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_' || letter == '.'; };
  if (name.empty() || std::isdigit(static_cast<unsigned char>(name[0])) != 0 || !std::ranges::all_of(name, allowed))
    fail_at(location, "`{}` is not a name; use letters, digits, _ and ., and no digit first", name);
}

DType accumulator_type(DType input) {
  if (bits_of(input) >= 32) return input;
  return is_float(input) ? f32 : i32;
}

std::vector<AxisGroup> reshape_groups(const Shape& from, const Shape& to) {
  std::vector<AxisGroup> groups;
  int i = 0;
  int j = 0;
  while (i < std::ssize(from) || j < std::ssize(to)) {
    AxisGroup group{i, i, j, j};
    const bool from_unit = i < std::ssize(from) && from[i] == 1;
    const bool to_unit = j < std::ssize(to) && to[j] == 1;
    if (from_unit || to_unit) {
      i += from_unit ? 1 : 0;
      j += to_unit ? 1 : 0;
    } else {
      int64_t from_count = from[i++];
      int64_t to_count = to[j++];
      while (from_count != to_count) {
        if (from_count < to_count)
          from_count *= from[i++];
        else
          to_count *= to[j++];
      }
    }
    group.from_end = i;
    group.to_end = j;
    groups.push_back(group);
  }
  return groups;
}

}  // namespace kw::ir
