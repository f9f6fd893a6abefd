// Cuts an axis that `cut_axis` cannot, because something reduces it. The operations that have the axis fall into
// phases, and each phase becomes a loop over chunks. A phase ends where its reductions are needed. What a later phase
// needs of it is recomputed or spilled.
//
//   %t = load @x[0] [8192]                 %s = for %j in 0 to 8192 step 1024 carry %c = 0 {
//   %s = reduce add %t axis 0       ->       yield add %c, reduce add (load @x[%j] [1024]) axis 0
//   store div %t, %s to @y[0]              }
//                                          for %j in 0 to 8192 step 1024 {
//                                            store div (load @x[%j] [1024]), %s to @y[%j]
//                                          }
//
// It needs `expand_shapes` to have run, so that only reductions, sums along a scan, and K combine positions.
#include "ir/evaluate.h"
#include "passes/spiller.h"

namespace kw::passes {
namespace {

using AxisOf = std::function<std::optional<int>(Value)>;

/// Whether it makes one of all the positions on the axis.
bool reduces(const Kernel& kernel, const Op& op, const AxisOf& axis) {
  if (op.code == Opcode::matmul) return axis(op.operands[0]) == kernel.type(op.operands[0]).rank() - 1;
  return op.code == Opcode::reduce && axis(op.operands[0]) == op.axis;
}

/// Those that the writes and reductions under a block have on the axis.
std::set<Value> extents_reached(const Kernel& kernel, const Block& block, const AxisOf& axis) {
  std::set<Value> extents;
  walk(block, [&](const Op& op) {
    if (!is_write(op.code) && !reduces(kernel, op, axis)) return;
    if (const std::optional<int> own = axis(op.operands[0])) extents.insert(kernel[op.operands[0]].extents[*own]);
  });
  return extents;
}

class StripMiner {
 public:
  StripMiner(Kernel& kernel, AxisGroups& groups, int group, int64_t chunk)
      : kernel_(kernel),
        groups_(groups),
        group_(group),
        chunk_(chunk),
        axis_([this](Value value) { return groups_.position(value, group_); }),
        has_axis_([this](Value value) { return axis_(value).has_value(); }) {}

  void run(Block& body) {
    const Spiller::OnCopy copy_groups = [&](Value original, Value copy) { groups_.copy(original, copy); };
    Spiller(kernel_, body, copy_groups).demote([&](const Op& op) { return has_phases_inside(op); }, has_axis_);
    sink_loads(kernel_, body);

    make_phases(body);
    Spiller spiller(kernel_, body, copy_groups);
    for_phases(body, [&](Op& phase, Builder /*before*/) {
      const ValueSet own = defined_in(phase.blocks[0]);
      supply(
          phase.blocks[0], spiller, [&](Value value) { return !has_axis_(value) || own.contains(value); },
          phase.location);
    });
    spiller.finish();
    SeparableAxis axis = groups_.axis(group_);
    const auto [tile, position] = *axis.position.begin();
    axis.capacity = kernel_.type(tile).shape[position];  // which may have been raised
    for_phases(body, [&](Op& phase, Builder before) { cut(phase, before, axis); });
  }

 private:
  /// Accesses that have the same one touch other elements in each chunk: the tensor, its axis, and the offset.
  using Slab = std::tuple<int, int, Value>;
  struct Access {
    int memory;
    bool is_write;
    std::optional<Slab> slab;
  };
  struct Phase {
    std::vector<Op> ops;
    std::vector<Access> accesses;
    ValueSet sums;
  };

  static bool mentions(const Op& op, const ValueFilter& picks) {
    bool found = false;
    walk_values(op, [&](const Values& values) { found = found || std::ranges::any_of(values, picks); });
    return found;
  }

  bool scans(const Op& op) const { return op.code == Opcode::scan && axis_(op.operands[0]) == op.axis; }

  /// Whether a loop or a branch can run for each chunk by itself.
  bool is_chunkwise(const Op& control) const {
    return !control.results.empty() && std::ranges::all_of(control.results, has_axis_) &&
           !any_op(control, [&](const Op& op) {
             return is_write(op.code) || declares_tensor(op.code) || reduces(kernel_, op, axis_) || scans(op);
           });
  }
  bool has_phases_inside(const Op& op) const {
    return is_control(op.code) && mentions(op, has_axis_) && !is_chunkwise(op);
  }

  std::vector<Access> accesses_of(const Op& outer) const {
    std::vector<Access> accesses;
    any_op(outer, [&](const Op& op) {
      if (!is_access(op.code)) return false;
      Access& access = accesses.emplace_back(Access{kernel_.tensors[op.tensor].memory, is_write(op.code), {}});
      const Value tile = Kernel::accessed(op);
      const std::optional<int> axis = axis_(tile);
      if (!axis || &op != &outer || is_indexed(op.code)) return false;
      const int own = *axis + kernel_.tensors[op.tensor].rank - kernel_.type(tile).rank();
      access.slab = Slab{op.tensor, own, kernel_.offsets(op)[own]};
      return false;
    });
    return accesses;
  }

  static bool conflict(const std::vector<Access>& some, const std::vector<Access>& others) {
    return std::ranges::find_first_of(some, others, [](const Access& a, const Access& b) {
             return a.memory == b.memory && (a.is_write || b.is_write) && (!a.slab || a.slab != b.slab);
           }) != some.end();
  }

  /// What lacks the axis goes before the phase in hand, unless it needs that to have ended.
  void make_phases(Block& block) {
    Phase phase;
    const auto close = [&] {
      if (phase.ops.empty()) return;
      const Location location = phase.ops.back().location;
      Op& loop = block.ops.emplace_back(run_once(kernel_, std::exchange(phase, {}).ops));
      loop.code = Opcode::loop;
      loop.location = location;
      phases_.insert(loop.blocks[0].arguments[0]);
    };
    for (Op& op : std::exchange(block.ops, {})) {
      const std::vector<Access> accesses = accesses_of(op);
      const bool is_nested = has_phases_inside(op);
      const bool orders = any_op(op, [](const Op& each) { return each.code == Opcode::atomic; });
      if (is_nested || orders || conflict(accesses, phase.accesses) ||
          mentions(op, [&](Value value) { return phase.sums.contains(value); }))
        close();
      if (is_nested)
        for (Block& inner : op.blocks) make_phases(inner);
      if (is_nested || !mentions(op, has_axis_)) {
        block.ops.push_back(std::move(op));
        continue;
      }
      if (reduces(kernel_, op, axis_)) phase.sums.insert(op.result());
      std::ranges::copy(accesses, std::back_inserter(phase.accesses));
      phase.ops.push_back(std::move(op));
      if (orders) close();
    }
    close();
  }

  void for_phases(Block& block, const std::function<void(Op&, Builder)>& visit) {
    rewrite(kernel_, block, [&](Op& op, Builder before) {
      if (op.code == Opcode::loop && phases_.contains(op.blocks[0].arguments[0])) visit(op, before);
      return true;
    });
  }

  /// A new value with the type, the extents and the groups of another.
  Value like(Value original) {
    const Value copy = kernel_.add_value(kernel_.type(original));
    kernel_[copy].extents = kernel_[original].extents;
    groups_.copy(original, copy);
    return copy;
  }

  /// Writes an operation whose result is like another value.
  Value write_like(Builder& out, Op op, Value original) {
    const Value result = like(original);
    op.results = {result};
    out.statement(std::move(op));
    return result;
  }

  /// Has the loop carry a tile like `result`, from the identity unless there is an `initial` one. Gives its argument.
  Value carry(Op& loop, Builder& before, Value result, Opcode combiner, std::optional<Value> initial) {
    const DType dtype = kernel_.type(result).dtype;
    Op start{Opcode::broadcast, {kernel_.constant(dtype, identity(combiner, dtype))}};
    std::ranges::copy(kernel_[result].extents, std::back_inserter(start.operands));
    loop.operands.push_back(initial ? *initial : write_like(before, std::move(start), result));
    loop.results.push_back(result);
    const Value argument = like(result);
    kernel_[argument].label = kernel_[result].label;
    return loop.blocks[0].arguments.emplace_back(argument);
  }

  void accumulate(Op& loop, Builder& before, Builder& out, Op op) {
    const Value result = op.result();
    Values& yields = loop.blocks[0].yields;
    if (op.code == Opcode::matmul) {
      const Value sum = carry(loop, before, result, Opcode::add, kernel_.operand(op, Group::addend));
      op.operands = {op.operands[0], op.operands[1], sum};
      return yields.push_back(write_like(out, std::move(op), result));
    }
    const Opcode combiner = op.combiner;
    const Value sum = carry(loop, before, result, combiner, std::nullopt);
    yields.push_back(write_like(out, {combiner, {sum, write_like(out, std::move(op), result)}}, result));
  }

  /// Each chunk of a running sum starts from the total of those before.
  void continue_scan(Op& loop, Builder& before, Builder& out, const Op& scan) {
    const Value total = like(scan.result());
    kernel_[total].type.shape[scan.axis] = 1;
    kernel_[total].extents[scan.axis] = kernel_.constant(1);
    accumulate(loop, before, out,
               {.code = Opcode::reduce, .operands = scan.operands, .results = {total}, .axis = scan.axis});
    const Value own = write_like(out, scan, scan.result());
    out.statement({.code = Opcode::add, .operands = {own, loop.blocks[0].arguments.back()}, .results = scan.results});
  }

  void cut(Op& loop, Builder& before, const SeparableAxis& axis) {
    Block& body = loop.blocks[0];
    const Value step = kernel_.constant(chunk_);
    std::optional<Value> end;
    for (const Value extent : extents_reached(kernel_, body, axis_))
      end = end ? before.fold(Opcode::max, {*end, extent}) : extent;
    loop.operands = {kernel_.constant(0), end.value_or(kernel_.constant(0)), step};
    kernel_[body.arguments[0]].label = "start";
    shrink_axis(kernel_, loop, axis, chunk_, step, 1, body.arguments[0]);
    for (Op& op : std::exchange(body.ops, {})) {
      Builder out(kernel_, body.ops, op.location);
      if (reduces(kernel_, op, axis_))
        accumulate(loop, before, out, std::move(op));
      else if (scans(op))
        continue_scan(loop, before, out, op);
      else
        body.ops.push_back(std::move(op));
    }
  }

  Kernel& kernel_;
  AxisGroups& groups_;
  int group_;
  int64_t chunk_;
  AxisOf axis_;
  ValueFilter has_axis_;
  ValueSet phases_;  // the indices of their loops
};

}  // namespace

void cut_into_tasks(Kernel& kernel, Value index, const SeparableAxis& axis, int64_t chunk) {
  const ScalarFacts facts(kernel);
  const AxisOf position = [&](Value tile) {
    return axis.position.contains(tile) ? std::optional(axis.position.at(tile)) : std::nullopt;
  };
  for_outermost_parallel(kernel, kernel.body, [&](Op& parallel, Builder before) {
    if (parallel.blocks[0].arguments[0] != index) return;
    const ValueSet inside = defined_in(parallel.blocks[0]);
    Value end = kernel.constant(1);  // there is always a chunk, which makes the checks
    for (const Value extent : extents_reached(kernel, parallel.blocks[0], position)) {
      const auto bound = upper_bound(before, facts, extent, [&](Value value) { return !inside.contains(value); });
      end = before.fold(Opcode::max, {end, bound.value_or(kernel.constant(axis.capacity))});
    }
    cut_axis(kernel, parallel, axis, chunk, kernel.constant(chunk), 1);
    parallel.operands.end()[-2] = before.fold(Opcode::min, {end, kernel.constant(axis.capacity)});
    kernel[parallel.blocks[0].arguments.back()].label = "start";
  });
}

void strip_mine(Kernel& kernel, Op& parallel, AxisGroups& groups, int group, int64_t chunk) {
  StripMiner(kernel, groups, group, chunk).run(parallel.blocks[0]);
}

}  // namespace kw::passes
