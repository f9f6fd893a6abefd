#include "backend/triton/hazards.h"

#include <set>

#include "backend/triton/model/dataflow.h"

namespace kw::triton {
namespace {

class HazardFinder {
  using Opcode = ir::Opcode;
  using Value = ir::Value;
  using enum Hazard::Kind;

 public:
  HazardFinder(const ir::Kernel& program, const TargetInfo& target, const ttir::Constructs& constructs)
      : kernel_(program),
        flow_(program, constructs),
        constructs_(constructs),
        is_950_(target.architecture == Architecture::ascend_950) {
    ir::walk(program.body, [&](const ir::Op& op) {
      location_ = op.location;
      check_operation(op);
    });
  }

  std::vector<Hazard> found;

 private:
  void report(bool applies, Hazard::Kind kind, std::string_view message) {
    if (applies && seen_.emplace(location_.file, location_.line, message).second)
      found.push_back({kind, location_, std::string(message)});
  }

  DType dtype(Value value) const { return kernel_.type(value).dtype; }
  bool is_made_by(Value value, std::initializer_list<Opcode> codes) const {
    const ir::Op* op = flow_.definition(value);
    return op != nullptr && std::ranges::count(codes, op->code) > 0;
  }
  /// Without the operations that change only its shape or its type.
  Value stripped(Value value) const {
    while (is_made_by(value, {Opcode::cast, Opcode::broadcast, Opcode::reshape}))
      value = flow_.definition(value)->operands[0];
    return value;
  }

  void check_operation(const ir::Op& op) {
    report(op.code == Opcode::check && op.message.starts_with("assertion failed") &&
               op.message.find("overflow detected") == std::string::npos,
           other_meaning, "tl.device_assert does nothing; store a flag for the host to read, and skip the access");
    const auto construct = op.results.empty() ? constructs_.end() : constructs_.find(op.result());
    report(op.code == Opcode::pick ||
               (construct != constructs_.end() && construct->second.kind == ttir::Construct::Kind::chosen_pointer),
           refused, "a pointer that `if` or tl.where chooses crashes the compiler; put the access inside each branch");
    if (!flow_.is_needed(op)) return;
    if (construct != constructs_.end() && construct->second.is_expanded()) return check_construct(construct->second);
    for (const ir::Values* values : {&op.operands, &op.results})
      for (const Value value : *values) {
        report(dtype(value) == f64, refused, "there is no float64; use float32");
        report(is_float8(dtype(value)), refused, "there are no 8-bit floats; keep their bits in int8");
      }
    if (ir::is_indexed(op.code)) return check_access(op);
    if (ir::is_control(op.code) || op.operands.empty() || !flow_.has(op.result(), model::Use::vector)) return;
    if (ir::works_along_axis(op.code)) check_along_axis(op);
    if (ir::is_arithmetic(op.code)) check_arithmetic(op);
    if (op.code == Opcode::cast) check_cast(op);
  }

  void check_sort(Value tile) {
    report(is_integer(dtype(tile)) && !is_950_, refused, "tl.sort takes no integers; sort floats, or repeat a maximum");
  }

  void check_scan(Value tile, int axis) {
    report(axis + 1 == kernel_.type(tile).rank(), scalar_loop, "a scan along the last axis; scan along another one");
  }

  void check_construct(const ttir::Construct& construct) {
    using Kind = ttir::Construct::Kind;
    report(construct.kind == Kind::custom_reduce, other_meaning,
           "tl.reduce with a function of one's own becomes a plain sum, or crashes the compiler; use sums, products, "
           "minima and maxima");
    report(construct.kind == Kind::arg_reduce && is_950_, refused,
           "there is no tl.argmax; take the least index at which the maximum stands");
    if (construct.kind == Kind::custom_scan) check_scan(construct.operands[0], construct.axis);
    if (construct.kind == Kind::sort) check_sort(construct.operands[0]);
  }

  void check_along_axis(const ir::Op& op) {
    if (op.code == Opcode::sort) check_sort(op.operands[0]);
    if (op.code == Opcode::scan) check_scan(op.operands[0], op.axis);
    report(op.code == Opcode::reduce && is_integer(dtype(op.result())) && size_of(dtype(op.result())) == 8, scalar_loop,
           "a reduction of an int64 tile; use int32");
  }

  void check_arithmetic(const ir::Op& op) {
    const DType type = dtype(op.operands[0]);
    const auto is = [&](std::initializer_list<Opcode> codes) { return std::ranges::count(codes, op.code) > 0; };
    const bool is_narrow_integer = is_integer(type) && size_of(type) < 8;
    report(type == u32 && is({Opcode::lt, Opcode::le}), refused, "uint32 tiles cannot be compared; use int32");
    report(op.code == Opcode::rint, refused,
           "there is no rint; add and subtract 12582912.0, for magnitudes below 2^22");
    report(is_integer(type) && size_of(type) == 4 && is({Opcode::quot, Opcode::div}), other_meaning,
           "`//` on int32 tiles divides in float32, which is wrong past 2^24; divide scalars, shift, or use int64");
    report(type == u32 && op.code == Opcode::shr, other_meaning,
           "`>>` on uint32 tiles shifts the sign in; shift as int32, and then mask");
    report(is_float(type) && is({Opcode::rem, Opcode::mod}), other_meaning,
           "`%` on floats is a - trunc(a / b) * b with each step rounded, which is wrong where the quotient is large");
    const auto rounds = [](const ir::Op* each) {
      return each != nullptr && ir::is_arithmetic(each->code) && info_of(each->code).takes != ir::Takes::any &&
             each->code != Opcode::neg && each->code != Opcode::abs;
    };
    report(type == bf16 && rounds(&op) &&
               std::ranges::any_of(op.operands,
                                   [&](Value it) { return kernel_.is_tile(it) && rounds(flow_.definition(it)); }),
           other_meaning,
           "a chain of bfloat16 operations runs in float32 and rounds once; compute in float32, and cast where a "
           "rounding is meant");
    report(is_integer(type) && size_of(type) == 8, scalar_loop, "arithmetic or a comparison on int64 tiles; use int32");
    report(is_narrow_integer && is({Opcode::rem, Opcode::mod}), scalar_loop, "`%` on integer tiles; use `&`");
    report(is_narrow_integer && is({Opcode::shl, Opcode::shr}) && !flow_.addresses.is_uniform(op.operands[1]),
           scalar_loop, "a shift by a tile; shift by a scalar");
    report(op.code == Opcode::mulhi, scalar_loop, "tl.umulhi");
  }

  /// Whether a minimum or a maximum stands shortly before it.
  bool is_clamped(Value value, int steps = 6) const {
    if (is_made_by(value, {Opcode::min, Opcode::max, Opcode::fmin, Opcode::fmax})) return true;
    const ir::Op* op = flow_.definition(value);
    return steps > 0 && op != nullptr && ir::is_map(op->code) && std::ranges::any_of(op->operands, [&](Value operand) {
             return kernel_.is_tile(operand) && is_clamped(operand, steps - 1);
           });
  }

  void check_cast(const ir::Op& op) {
    const DType from = dtype(op.operands[0]), to = dtype(op.result());
    if (!is_float(from))
      return report(from == u32 && is_float(to), refused, "uint32 tiles cannot be cast to floats; use int32");
    report(is_float(to) && size_of(to) < size_of(from) && kernel_.rounding(op).mode == Round::trunc, other_meaning,
           "fp_downcast_rounding=\"rtz\" rounds to nearest even; work on the bits");
    report(is_integer(to) && size_of(to) == 1 && !is_clamped(op.operands[0]), other_meaning,
           "a float that is cast to 8 bits wraps if it is out of range; clamp it first");
  }

  static constexpr size_t kMostBounds = 64;

  /// A scalar that a range mask compares an index with.
  struct Bound {
    Value scalar;
    std::optional<int> axis;
    bool is_lower;
  };

  /// `axis` counts from the last, and is known once a comparison has been reshaped.
  void collect_bounds(Value mask, std::optional<int> axis, std::vector<Bound>& bounds) const {
    const ir::Op* op = flow_.definition(mask);
    if (op == nullptr || flow_.addresses.is_uniform(mask) || bounds.size() > kMostBounds) return;
    const model::Strides along = flow_.addresses.strides(mask, kernel_.type(mask).rank());
    const auto varies = [](model::Stride stride) { return !stride.is(0); };
    if (!axis && std::ranges::count_if(along, varies) == 1) axis = along.end() - std::ranges::find_if(along, varies);
    if (ir::is_comparison(op->code)) {
      const bool is_lower = flow_.addresses.is_uniform(op->operands[0]);
      if (op->code != Opcode::eq) bounds.push_back({stripped(op->operands[is_lower ? 0 : 1]), axis, is_lower});
      return;
    }
    for (const Value operand : op->operands) collect_bounds(operand, axis, bounds);
  }

  bool is_ordered(Value low, Value high) const {
    if (const std::optional<int64_t> least = kernel_.known(low)) return *least <= kernel_.known(high).value_or(0);
    const auto has = [&](Value whole, Opcode code, Value part) {
      return is_made_by(whole, {code}) &&
             std::ranges::any_of(flow_.definition(whole)->operands, [&](Value it) { return stripped(it) == part; });
    };
    const bool adds = has(high, Opcode::add, low) && kernel_.known(flow_.definition(high)->operands[1]) >= 0;
    return low == high || adds || has(high, Opcode::max, low) || has(low, Opcode::min, high);
  }

  void check_range(Value mask) {
    std::vector<Bound> bounds;
    collect_bounds(mask, std::nullopt, bounds);
    for (const Bound& low : bounds) {
      const auto closes = [&](const Bound& high) { return low.is_lower && !high.is_lower && low.axis == high.axis; };
      const bool is_safe = std::ranges::none_of(bounds, closes) || std::ranges::any_of(bounds, [&](const Bound& high) {
                             return closes(high) && is_ordered(low.scalar, high.scalar);
                           });
      report(!is_safe, other_meaning,
             "`(i >= low) & (i < high)` is a transfer of negative length if low passes high; raise high to low first");
    }
  }

  void check_access(const ir::Op& op) {
    using enum model::Transfer::Pattern;
    const model::Transfer transfer = flow_.addresses.transfer(op);
    const bool loads = op.code == Opcode::gather;
    report(transfer.pattern == elements, scalar_loop,
           loads ? "a gather of elements; load a whole range, and then use tl.gather or tl.flip"
                 : "a scatter of elements; store whole ranges");
    const std::optional<Value> mask = kernel_.operand(op, ir::Group::mask), fill = kernel_.operand(op, ir::Group::fill);
    if (!mask) return;
    if (transfer.keeps_mask) {
      report(loads && fill && !flow_.addresses.is_uniform(*fill), refused,
             "a tile as `other` crashes the compiler; use tl.where");
      if (transfer.pattern == window) check_range(*mask);
    } else if (loads && transfer.pattern != window) {
      report(transfer.pattern == scalar, other_meaning, "a masked load of a scalar reads its address anyway; use `if`");
      report(transfer.pattern != scalar, other_meaning,
             "a masked gather reads every address, and every row to its full width; make each address valid, or loop "
             "over the rows");
    } else {
      report(true, other_meaning,
             fmt::format("this mask is not a range, so {}; write `i < n`, `i <= n` or `i >= n`, joined by `&`, and put "
                         "the rest in tl.where",
                         loads ? "the whole tile is read, in or out of bounds"
                               : "the whole tile is read and written back, which races with other programs"));
    }
  }

  const ir::Kernel& kernel_;
  const model::Dataflow flow_;
  const ttir::Constructs& constructs_;
  const bool is_950_;
  ir::Location location_;
  std::set<std::tuple<std::string, int, std::string>> seen_;
};

}  // namespace

std::vector<Hazard> hazards(const ir::Kernel& program, const TargetInfo& target, const ttir::Constructs& constructs) {
  if (target.architecture == Architecture::nvidia) return {};
  return HazardFinder(program, target, constructs).found;
}

std::string_view name_of(Hazard::Kind kind) {
  constexpr std::array<std::string_view, 3> kNames{"refused", "one element at a time", "computed differently"};
  return kNames[static_cast<size_t>(kind)];
}

std::string to_string(const Hazard& hazard) {
  return fmt::format("{}:{}: {}: {}", hazard.location.file, hazard.location.line, name_of(hazard.kind), hazard.message);
}

}  // namespace kw::triton
