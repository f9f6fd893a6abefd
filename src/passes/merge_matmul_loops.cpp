// A loop that multiplies short steps of K into its accumulators makes one long matmul of each run of steps that lie
// together in memory. Whether they do is found as it runs, so nothing need be proved, and each step keeps its checks.
//
//   for %k in 0 to %n step 32 carry %c {        while steps are left, carry %c {
//     check ...                                   %start, %length = for %k ... while the step follows the last {
//     %a = load @a[0, %k] [128, %e]       ->        check ...
//     %b = load @b[%k, 0] [%e, 128]               }
//     yield matmul %a, %b, %c                     yield matmul (load @a[0, %start] [128, %length]), (load ...), %c
//   }                                           }
//
// It stands after `narrow_tiles`, which removes the pads along K, and before `split`, which sizes tasks by their work.
#include "analysis/axes.h"
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

/// A longer step already pays for reading and writing its accumulator.
constexpr int64_t kLongestStep = 128;
constexpr int64_t kLongestRun = 4096;

/// Then the time goes to reading one operand, and short steps keep that to a few long runs of memory.
bool is_thin_and_wide(const Shape& result) {
  const auto [thin, wide] = std::minmax(result.end()[-2], result.back());
  return thin < 128 && wide > 256;
}

/// How one operand of a matmul comes from memory.
struct Source {
  std::vector<std::pair<Op, int>> chain{};  ///< From the load on, each with the axis of its result that is K.
  std::optional<Op> view{};                 ///< If the loop declares it.
  Values position{}, direction{};           ///< The offsets that move, and by how much for each element of K.
};

class Merger {
 public:
  Merger(Kernel& kernel, Op& loop) : kernel_(kernel), loop_(loop), body_(loop.blocks[0]), varying_(defined_in(body_)) {
    for (const Op& op : body_.ops) definitions_.add(op);
  }

  bool can_merge() {
    const auto has_effects = [](const Op& op) {
      return has_side_effects(op.code) && op.code != Opcode::check && op.code != Opcode::strided;
    };
    if (loop_.is_while || any_op(loop_, has_effects)) return false;
    ValueMap<int> uses;
    walk_values(loop_, [&](const Values& values) {
      for (const Value value : values) ++uses[value];
    });
    for (size_t slot = 0; slot < loop_.results.size(); ++slot) {
      const Value sum = body_.arguments[1 + slot];
      if (!kernel_.is_tile(sum)) continue;
      const Op* matmul = definitions_[body_.yields[slot]];
      if (matmul == nullptr || matmul->code != Opcode::matmul || kernel_.operand(*matmul, Group::addend) != sum ||
          uses[sum] != 2 || uses[matmul->result()] != 2 || varies(kernel_[sum].extents) ||
          is_thin_and_wide(kernel_.type(sum).shape))
        return false;
      for (const int side : {0, 1})
        if (!trace(matmul->operands[side], kernel_.type(matmul->operands[side]).rank() - 1 - side)) return false;
    }
    return !sources_.empty();
  }

  void merge(Builder& out) {
    Op outer{.code = Opcode::loop, .is_while = true};
    outer.operands = {kernel_.constant(0), kernel_.constant(INT64_MAX), kernel_.constant(1),
                      out.map(Opcode::lt, {loop_.operands[0], loop_.operands[1]}), loop_.operands[0]};
    std::ranges::copy(kernel_.operands(loop_, Group::initial), std::back_inserter(outer.operands));
    const Values arguments = out.open(std::move(outer));
    Values carried(arguments.begin() + 3, arguments.end());
    const Values run = find_run(out, arguments[2], carried);
    auto next = run.begin() + 3;
    auto source = sources_.begin();
    for (size_t slot = 0; slot < carried.size(); ++slot) {
      if (!kernel_.is_tile(carried[slot])) continue;
      const Values extents = kernel_[carried[slot]].extents = kernel_[loop_.results[slot]].extents;
      const Value a = lengthened(out, *source++, next, run[2]), b = lengthened(out, *source++, next, run[2]);
      carried[slot] = out.at(locations_[slot]).tile({Opcode::matmul, {a, b, carried[slot]}}, {}, extents);
    }
    for (Value& value : carried)
      if (!kernel_.is_tile(value)) value = *next++;
    carried.insert(carried.begin(), {out.map(Opcode::bit_not, {run[0]}), run[1]});
    out.block().yields = carried;
    const Values results = out.close();
    for (size_t slot = 0; slot < loop_.results.size(); ++slot) {
      kernel_[results[2 + slot]].extents = kernel_[loop_.results[slot]].extents;
      replacements[loop_.results[slot]] = results[2 + slot];
    }
  }

  ValueMap<Value> replacements;

 private:
  bool varies(std::span<const Value> values) const {
    return std::ranges::any_of(values, [&](Value value) { return varying_.contains(value); });
  }

  bool trace(Value tile, int k_axis) {
    Source& source = sources_.emplace_back();
    for (std::optional<int> axis = k_axis; axis;) {
      const Op* op = definitions_[tile];
      Values others = kernel_[tile].extents;
      const Value extent = std::exchange(others[*axis], kernel_.constant(0));
      const int64_t capacity = kernel_.type(tile).shape[*axis];
      if (op == nullptr || varies(others) || capacity == 1 || capacity > kLongestStep) return false;
      source.chain.emplace(source.chain.begin(), *op, *axis);
      if (op->code == Opcode::load) return locate(source, *op, *axis, extent, capacity);
      const bool is_padded_across = op->code == Opcode::pad && kernel_[op->operands[0]].extents[*axis] == extent &&
                                    !varies(kernel_.offsets(*op)) && !varies(kernel_.operands(*op, Group::fill));
      if (op->code != Opcode::cast && op->code != Opcode::transpose && op->code != Opcode::reshape && !is_padded_across)
        return false;
      axis = axis_in_operand(kernel_, *op, 0, *axis);
      tile = op->operands[0];
    }
    return false;
  }

  bool locate(Source& source, const Op& load, int axis, Value extent, int64_t capacity) {
    // A check has seen to it that the two operands of a matmul agree.
    if (sources_.size() == 1) step_ = {extent, capacity};
    if (sources_.size() % 2 == 1 && step_ != std::pair(extent, capacity)) return false;
    const std::span<const Value> offsets = kernel_.offsets(load);
    const size_t along = offsets.size() - kernel_.type(load.result()).rank() + axis;
    const auto view = std::ranges::find(body_.ops, load.tensor, &Op::tensor);
    if (view->code != Opcode::strided) {
      source.position.assign(offsets.begin(), offsets.end());
      source.direction.assign(offsets.size(), kernel_.constant(0));
      source.direction[along] = kernel_.constant(1);
      return true;
    }
    source.view = *view;
    const std::span<const Value> origin = kernel_.offsets(*view), steps = kernel_.operands(*view, Group::steps);
    source.position.assign(origin.begin(), origin.end());
    std::ranges::copy(steps.subspan(along * origin.size(), origin.size()), std::back_inserter(source.direction));
    return !varies(steps) && !varies(offsets);
  }

  /// Runs the trips from `begin` without their matmuls, until one does not follow on. That one will be run again.
  /// Gives whether the loop has ended, the last index, the run's length and positions, and the scalars it carries.
  Values find_run(Builder& out, Value begin, const Values& carried) {
    const Value zero = kernel_.constant(0);
    Op inner{.code = Opcode::loop, .is_while = true};
    inner.operands = {
        begin, loop_.operands[1], loop_.operands[2], kernel_.constant(boolean, Number::of_integer(1)), begin, zero};
    for (const Source& source : sources_) inner.operands.insert(inner.operands.end(), source.position.size(), zero);
    std::ranges::copy_if(carried, std::back_inserter(inner.operands), [&](Value it) { return !kernel_.is_tile(it); });
    const Values arguments = out.open(std::move(inner));
    replacements[body_.arguments[0]] = arguments[0];
    for (Op& op : body_.ops) {
      const auto slot = op.code == Opcode::matmul ? std::ranges::find(body_.yields, op.result()) : body_.yields.end();
      if (slot == body_.yields.end())
        out.block().ops.push_back(op);
      else
        locations_[slot - body_.yields.begin()] = op.location;
    }

    const Value length = arguments[3], is_first = out.map(Opcode::eq, {length, zero});
    Value follows = out.map(Opcode::le, {length, kernel_.constant(kLongestRun - step_.second)});
    auto next = arguments.begin() + 4;
    Values yields;
    for (const Source& source : sources_)
      for (size_t axis = 0; axis < source.position.size(); ++axis, ++next) {
        const Value reached = out.fold(Opcode::add, {*next, out.fold(Opcode::mul, {length, source.direction[axis]})});
        follows = out.map(Opcode::bit_and, {follows, out.map(Opcode::eq, {source.position[axis], reached})});
        yields.push_back(out.map(Opcode::select, {is_first, source.position[axis], *next}));
      }
    follows = out.map(Opcode::bit_or, {follows, is_first});
    for (size_t slot = 0; slot < carried.size(); ++slot) {
      if (kernel_.is_tile(carried[slot])) continue;
      replacements[body_.arguments[1 + slot]] = *next;
      yields.push_back(out.map(Opcode::select, {follows, body_.yields[slot], *next++}));
    }
    const Value longer = out.map(Opcode::select, {follows, out.map(Opcode::add, {length, step_.first}), length});
    yields.insert(yields.begin(), {follows, arguments[0], longer});
    out.block().yields = yields;
    return out.close();
  }

  /// The operand for a whole run, whose position is next among the results of `find_run`.
  Value lengthened(Builder& out, const Source& source, Values::const_iterator& position, Value length) {
    Op view = source.view.value_or(Op()), load = source.chain[0].first;
    const std::span<Value> offsets = kernel_.operands(source.view ? view : load, Group::offsets);
    for (Value& offset : offsets) offset = *position++;
    if (source.view) load.tensor = out.declare(kernel_.tensors[view.tensor], view.operands);
    Value tile{};
    for (auto [op, axis] : source.chain) {
      ValueInfo info = kernel_[op.result()];
      info.type.shape[axis] = kLongestRun;
      info.extents[axis] = length;
      if (op.code == Opcode::load)
        op = load;
      else
        op.operands[0] = tile;
      if (const std::span<Value> extents = kernel_.operands(op, Group::extents); !extents.empty())
        extents[axis] = length;
      tile = out.at(op.location).tile(op, info.type, info.extents);
    }
    return tile;
  }

  Kernel& kernel_;
  Op& loop_;
  Block& body_;
  const ValueSet varying_;
  Definitions definitions_;
  std::vector<Source> sources_;
  std::pair<Value, int64_t> step_;  // the extent and the capacity of K in one trip
  std::map<size_t, Location> locations_;
};

}  // namespace

void merge_matmul_loops(Kernel& kernel) {
  ValueMap<Value> replacements;
  rewrite(kernel, kernel.body, [&](Op& op, Builder out) {
    if (op.code != Opcode::loop || !contains(op.blocks[0], Opcode::matmul)) return true;
    Merger merger(kernel, op);
    if (!merger.can_merge()) return true;
    merger.merge(out);
    replacements.merge(merger.replacements);
    return false;
  });
  replace_uses(kernel, replacements);
  if (!replacements.empty()) simplify(kernel);
}

}  // namespace kw::passes
