// Takes the scales of quantised operands out of a matmul, so that they multiply each group's sum and not each element.
// If both operands are integer codes, the sums are integer dot products.
//
//   %w = reshape (mul (cast %codes), %d) : float32<64x4096>          %c = reshape %codes
//   %y = matmul %x, (transpose %w)                             ->    %s = reshape (broadcast %d)
//                                                                    %y = scaled_matmul %x, 1.0, %c, %s, 0.0, 32, ...
//
// This only changes where a sum is rounded, because codes are small. It stands after `raise_tables`, whose tables may
// be of codes, and before `hoist`, which would pack the operands.
#include <cmath>
#include <numeric>

#include "analysis/intervals.h"
#include "ir/scaled_matmul.h"
#include "ir/typing.h"
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

/// With more rows of floats, an ordinary matmul of the decoded weights is quicker.
constexpr int64_t kMostFloatRows = 32;
constexpr int kDeepestFactor = 16;
/// A run that never ends, and so the identity of gcd.
constexpr int64_t kEndless = 0;

/// codes * scale + offset. The last two broadcast to the first.
struct Factored {
  Value codes, scale, offset;
};

class ScaleFactoring {
 public:
  explicit ScaleFactoring(Kernel& kernel) : kernel_(kernel), intervals_(kernel) {}

  void run() {
    ValueMap<Value> replacements;
    bool has_tried = false;
    rewrite(kernel_, kernel_.body, [&](const Op& op, Builder out) {
      note(op);
      if (op.code != Opcode::matmul || kernel_.type(op.operands[0]).dtype != f32 || shape(op.result()).size() != 2)
        return true;
      out_ = &out;
      has_tried = true;
      const std::optional<Value> product = replacement(op);
      out_ = nullptr;
      if (product) replacements[op.result()] = *product;
      return !product;
    });
    replace_uses(kernel_, replacements);
    if (has_tried) remove_dead_code(kernel_);
  }

 private:
  Shape shape(Value value) const { return kernel_.type(value).shape; }
  DType dtype(Value value) const { return kernel_.type(value).dtype; }
  Value real(double value) { return kernel_.constant(f32, number_from_real(value, f32)); }

  void note(const Op& op) {
    definitions_.add(op);
    if (makes_tile(kernel_, op)) intervals_.set(op.result(), intervals_.of_result(op));
  }

  Value add(Op op, const Type& type, Values extents) {
    op.results = {out_->tile(op, type, std::move(extents))};
    note(op);
    return op.result();
  }

  Value map(Opcode code, const Values& operands, DType to = f32) {
    if (code == Opcode::mul && (operands[0] == one_ || operands[0] == zero_)) return operands[operands[0] == one_];
    return add({code, operands}, {to}, broadcast_outline(*out_, operands).second);
  }

  Value transposed(Value tile) {
    if (!kernel_.is_tile(tile)) return tile;
    const Values extents = kernel_[tile].extents;
    return add({.code = Opcode::transpose, .operands = {tile}, .order = {1, 0}}, {}, {extents[1], extents[0]});
  }

  Value broadcast(Value value, Value like) {
    if (!kernel_.is_tile(value) || shape(value) == shape(like)) return value;
    Op op{Opcode::broadcast, kernel_[like].extents};
    op.operands.insert(op.operands.begin(), value);
    return add(op, {f32, shape(like)}, kernel_[like].extents);
  }

  /// They are equal, but may be other values, or an operand with an empty axis of capacity 1 has emptied `like`.
  Value with_extents_of(Value tile, Value like) {
    const Value same = cropped(*out_, tile, Values(kernel_[like].extents));
    intervals_.set(same, intervals_.of(tile));
    return same;
  }

  /// About how many different elements a tile has.
  int64_t variety(Value value, int depth = kDeepestFactor / 2) const {
    const Op* op = definitions_[value];
    if (op == nullptr || depth == 0 || !(is_map(op->code) || is_rearranging(op->code) || op->code == Opcode::broadcast))
      return element_count(shape(value));
    int64_t most = 1;
    for (const Value operand : op->operands)
      if (kernel_.is_tile(operand)) most = std::max(most, variety(operand, depth - 1));
    return most;
  }

  static bool is_rearranging(Opcode code) { return code == Opcode::reshape || code == Opcode::transpose; }
  static bool fits_byte(Interval range) { return range.low >= -128 && range.high <= (range.low < 0 ? 127 : 255); }

  std::optional<Factored> factor(Value value, int depth = kDeepestFactor) {
    if (definitions_[value] == nullptr || depth == 0) return std::nullopt;
    const Op op = *definitions_[value];
    if (op.code == Opcode::lookup) return of_table(op);
    if (op.code == Opcode::cast) {
      const Value source = op.operands[0];
      if (is_float8(dtype(source)) && !op.rounding) return Factored{value, one_, zero_};
      if (!is_integer(dtype(source)) || !fits_byte(intervals_.of(source))) return std::nullopt;
      return Factored{source, one_, zero_};
    }
    if (op.code == Opcode::mul || op.code == Opcode::add || op.code == Opcode::sub) return of_arithmetic(op, depth);
    const std::optional<Factored> inner = is_rearranging(op.code) ? factor(op.operands[0], depth - 1) : std::nullopt;
    if (!inner) return std::nullopt;
    const auto rearranged = [&](Value part) {
      if (!kernel_.is_tile(part)) return part;
      const Value whole = broadcast(part, inner->codes);
      return add({.code = op.code, .operands = {whole}, .order = op.order}, {f32, shape(value)},
                 kernel_[value].extents);
    };
    return Factored{rearranged(inner->codes), rearranged(inner->scale), rearranged(inner->offset)};
  }

  std::optional<Factored> of_arithmetic(const Op& op, int depth) {
    const bool is_swapped = op.code != Opcode::sub && variety(op.operands[0]) < variety(op.operands[1]);
    const Value varied = op.operands[is_swapped ? 1 : 0], shared = op.operands[is_swapped ? 0 : 1];
    if (shape(varied) != shape(op.result()) || variety(shared) * kLeastScaledGroup > element_count(shape(varied)))
      return std::nullopt;
    const std::optional<Factored> inner = factor(varied, depth - 1);
    if (!inner) return std::nullopt;
    const Value codes = with_extents_of(inner->codes, op.result()), scale = inner->scale, offset = inner->offset;
    if (op.code == Opcode::mul) return Factored{codes, map(op.code, {scale, shared}), map(op.code, {offset, shared})};
    if (const std::optional<Number> number = kernel_[shared].constant;
        number && scale == one_ && is_integer(dtype(codes)) && is_small_integer(number->real())) {
      const Value shifted =
          map(op.code, {map(Opcode::cast, {codes}, i16), kernel_.constant(i16, cast(*number, f32, i16))});
      if (fits_byte(intervals_.of(shifted))) return Factored{shifted, scale, offset};
    }
    return Factored{codes, scale, map(op.code, {offset, shared})};
  }

  static bool is_small_integer(double value) { return std::abs(value) <= 127 && value == std::floor(value); }

  /// FP4's values are half of small integers.
  std::optional<Factored> of_table(const Op& op) {
    const std::span<const Value> entries = std::span(op.operands).subspan(1);
    const auto entry = [&](Value each) { return kernel_[each].constant.value().real(); };
    for (const double factor : {1, 2, 4, 8}) {
      if (!std::ranges::all_of(entries, [&](Value each) { return is_small_integer(entry(each) * factor); })) continue;
      Values integers{op.operands[0]};
      for (const Value each : entries)
        integers.push_back(kernel_.constant(i8, number_from_real(entry(each) * factor, i8)));
      return Factored{map(Opcode::lookup, integers), real(1 / factor), zero_};
    }
    const auto is_small = [&](Value each) { return std::abs(entry(each)) <= largest_finite(f8e5m2); };
    return std::ranges::all_of(entries, is_small) ? std::optional(Factored{op.result(), one_, zero_}) : std::nullopt;
  }

  /// How an axis of a tile is built up.
  struct Runs {
    int64_t equal = kEndless;  ///< Each aligned run of so many elements is of one value.
    int64_t block = 1;         ///< The product of the inner axes that were merged into it, which are always full.
  };

  Runs runs(Value value, int axis) {
    if (axis < 0 || shape(value)[axis] == 1) return {};
    const Op* op = definitions_[value];
    if (op == nullptr) return {1};
    if (op->code == Opcode::transpose) return runs(op->operands[0], op->order[axis]);
    if (op->code == Opcode::reshape) return merged_runs(*op, axis);
    if (!is_map(op->code) && op->code != Opcode::broadcast) return {1};
    // An entry stands for each tile that is being looked at, which bounds the work, and too deep a chain has none.
    const auto [entry, is_new] = runs_.try_emplace({value, axis}, Runs{1});
    if (!is_new || depth_ > kMaxFusedCost) return entry->second;
    ++depth_;
    Runs all;
    for (const Value operand : op->operands) {
      const Runs own = runs(operand, axis + kernel_.type(operand).rank() - kernel_.type(value).rank());
      all = {std::gcd(all.equal, own.equal), std::lcm(all.block, own.block)};
    }
    --depth_;
    return entry->second = all;
  }

  Runs merged_runs(const Op& op, int axis) {
    const Shape from = shape(op.operands[0]);
    for (const AxisGroup& group : reshape_groups(from, shape(op.result()))) {
      if (group.to_begin != axis || group.to_end != axis + 1) continue;
      Runs all;
      for (int inner = group.from_end; inner-- > group.from_begin;) {
        const Runs own = runs(op.operands[0], inner);
        if (all.equal == kEndless && own.equal != kEndless) all.equal = all.block * std::gcd(own.equal, from[inner]);
        all.block *= inner == group.from_begin ? own.block : from[inner];
      }
      return all;
    }
    return {1};
  }

  /// An operand as [lines, K].
  struct Side {
    Factored parts;
    Runs runs;
  };

  std::optional<Side> side_of(Value operand) {
    const std::optional<Factored> found = factor(operand);
    if (!found) return std::nullopt;
    const Factored parts{found->codes, broadcast(found->scale, operand), broadcast(found->offset, operand)};
    Runs all{kEndless, runs(operand, 1).block};
    for (const Value part : {parts.scale, parts.offset})
      all.equal = std::gcd(all.equal, runs(part, kernel_.type(part).rank() - 1).equal);
    return all.equal % kLeastScaledGroup == 0 ? std::optional(Side{parts, all}) : std::nullopt;
  }

  std::optional<Value> replacement(const Op& op) {
    const std::array operands{op.operands[0], transposed(op.operands[1])};
    const std::array sides{side_of(operands[0]), side_of(operands[1])};
    const size_t wider = shape(operands[0])[0] > shape(operands[1])[0] ? 0 : 1;
    for (const size_t columns : {wider, 1 - wider}) {
      const std::optional<Side>& side = sides[columns];
      std::optional<Value> product = side ? multiply(operands[1 - columns], sides[1 - columns], *side) : std::nullopt;
      if (!product) continue;
      if (columns == 0) product = transposed(*product);
      return op.operands.size() > 2 ? map(Opcode::add, {*product, op.operands[2]}) : *product;
    }
    return std::nullopt;
  }

  std::optional<Value> multiply(Value rows, const std::optional<Side>& quantised, const Side& columns) {
    if (columns.runs.equal == kEndless || columns.runs.block % kLeastScaledGroup != 0) return std::nullopt;
    Value codes = columns.parts.codes, row_scales = one_;
    Interval range{0, 0};
    if (is_integer(dtype(codes))) {
      range = intervals_.of(codes);
      codes = map(Opcode::cast, {codes}, range.low < 0 ? i8 : u8);
    }
    int64_t group = std::gcd(columns.runs.equal, 2 * kLeastScaledGroup);
    const int64_t block = std::lcm(columns.runs.block, runs(rows, 1).block);
    if (is_integer(dtype(codes)) && quantised && quantised->parts.offset == zero_ &&
        is_integer(dtype(quantised->parts.codes)) && intervals_.of(quantised->parts.codes).high <= INT8_MAX) {
      rows = map(Opcode::cast, {quantised->parts.codes}, i8);
      row_scales = quantised->parts.scale;
      group = std::gcd(group, quantised->runs.equal);
    } else if (shape(rows)[0] > kMostFloatRows) {
      return std::nullopt;
    }
    if (block > kMostScaledBlock) return std::nullopt;
    Values operands{rows, row_scales, codes, columns.parts.scale, columns.parts.offset};
    for (const int64_t number : {std::gcd(group, block), block, range.low, range.high})
      operands.push_back(kernel_.constant(number));
    return add({Opcode::scaled_matmul, operands}, {}, {kernel_[rows].extents[0], kernel_[codes].extents[0]});
  }

  Kernel& kernel_;
  Intervals intervals_;
  Definitions definitions_;
  std::map<std::pair<Value, int>, Runs> runs_;
  int depth_ = 0;
  Builder* out_ = nullptr;
  const Value zero_ = real(0), one_ = real(1);
};

}  // namespace

void factor_scales(Kernel& kernel) {
  if (contains(kernel.body, Opcode::matmul)) ScaleFactoring(kernel).run();
}

}  // namespace kw::passes
