// Writes a stage as a program. The elements of a tile that lie beyond its extents hold anything, so accesses are
// masked, and a reduction or a matmul first replaces them, unless they are known to hold what it would put there.
#include "backend/triton/lower/stage.h"

#include <utility>

#include "backend/triton/lower/arithmetic.h"
#include "backend/triton/lower/halves.h"
#include "backend/triton/lower/memory.h"
#include "backend/triton/lower/scalar_loads.h"
#include "backend/triton/lower/tails.h"
#include "ir/evaluate.h"
#include "support/ranges.h"

namespace kw::triton {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;

class StageWriter {
 public:
  StageWriter(const ir::Kernel& kernel, const Op& stage, const TargetInfo& target, Program& program)
      : kernel_(kernel),
        stage_(stage),
        target_(target),
        program_(program),
        facts_(kernel),
        prover_(kernel, facts_),
        code_(program, target),
        memory_(kernel, target, program, code_),
        inside_(analysis::defined_in(stage.blocks[0])),
        ok_(code_.truth(true)) {
    ir::walk(kernel.body, [&](const Op& op) {
      if (declares_tensor(op.code)) declarations_[op.tensor] = &op;
    });
  }

  void write() {
    prologue();
    tasks();
  }

 private:
  struct Guard {
    const Op* check;
    Term holds;
    ScalarLoads::Loads loads;
  };

  DType dtype(Value value) const { return kernel_.type(value).dtype; }
  const Shape& shape(Value value) const { return kernel_.type(value).shape; }

  Term held_constant(DType dtype, Number number) {
    const DType held = held_type(dtype);
    return code_.constant(held, held == dtype ? number : from_bits(to_bits(number, dtype), held));
  }
  Term term(Value value) {
    if (dtype(value) == f64 && is_ascend(target_))
      ir::fail_at(code_.builder().location(), "{} has no float64; compute in float32", target_.name);
    const std::optional<Number>& constant = kernel_[value].constant;
    return constant ? held_constant(dtype(value), *constant) : terms_.at(value);
  }
  Terms terms(std::span<const Value> values) {
    return mapped(values, [&](Value value) { return term(value); });
  }
  Outline outline(Value tile) {
    const Terms extents = terms(kernel_[tile].extents);
    for (size_t axis = 0; axis < extents.size(); ++axis)
      extents[axis].named(axis + 1 == extents.size() ? "width" : "height");
    return {shape(tile), extents};
  }
  void define(Value value, Term term) {
    terms_[value] = term.named(kernel_[value].label);
    program_.origins.resize(program_.code.values.size());
    if (term.is_tile()) program_.origins[static_cast<size_t>(term.value)].push_back(value);
  }

  bool is_at_least(Value value, int64_t least) {
    if (kernel_.type(value) != ir::Type{i64}) return false;
    return facts_.interval(value).low >= least || prover_.never_negative(prover_.expand(value, {}) - least);
  }

  // What comes from outside the stage.

  void prologue() {
    const auto bring_all = [&](const ir::Values& values) {
      for (const Value value : values) {
        bring(value);
        for (const Value extent : kernel_[value].extents) bring(extent);
      }
    };
    analysis::walk_values(stage_, bring_all);
    std::set<int> own;
    ir::walk(stage_.blocks[0], [&](const Op& op) {
      if (declares_tensor(op.code)) own.insert(op.tensor);
      for (int tensor = op.tensor; tensor >= 0; tensor = kernel_.tensors[tensor].source)
        if (!own.contains(tensor)) bring_tensor(tensor);
    });
  }

  void bring_tensor(int tensor) {
    if (memory_.knows(tensor)) return;
    if (!declarations_.contains(tensor)) return memory_.add_passed(tensor, {});
    const Op& op = *declarations_.at(tensor);
    for (const Value operand : op.operands) bring(operand);
    if (op.code == Opcode::alloc) return memory_.add_passed(tensor, terms(op.operands));
    bring_tensor(kernel_.tensors[tensor].source);
    memory_.declare(op, terms(op.operands), ok_);
  }

  /// Arithmetic is done again, which spares a parameter, and the host any that it cannot do.
  void bring(Value value) {
    if (inside_.contains(value) || kernel_[value].constant || terms_.contains(value)) return;
    if (const Op* op = nests_.definition(value); op != nullptr && is_map(op->code)) {
      for (const Value operand : op->operands) bring(operand);
      return operation(*op);
    }
    const ir::ValueInfo& info = kernel_[value];
    const std::string name = !info.name.empty() ? info.name : !info.label.empty() ? info.label : "given";
    // Triton would make a float32 of a Python float, and each version has its own way with a bool.
    const Term passed =
        memory_.parameter({.kind = Passing::Kind::scalar, .value = value}, name, dtype(value) == f32 ? f32 : i64);
    terms_[value] = dtype(value) == boolean ? differs(passed, 0) : dtype(value) == f64 ? passed.bitcast(f64) : passed;
  }

  // Control flow.

  /// Each program takes every so many tasks, from its own number on.
  void tasks() {
    const std::vector<analysis::Range> ranges = analysis::ranges_of(kernel_, stage_);
    const Term first = memory_.program_id(), programs = memory_.parameter({Passing::Kind::program_count}, "programs");
    code_.builder().at(stage_.location);
    std::vector<analysis::Range> varying;
    for (const analysis::Range& range : ranges) {
      const auto begin = kernel_.known(range.begin), end = kernel_.known(range.end);
      if (begin && end && *end > *begin && kernel_.known(range.step) >= Int128{*end} - *begin)
        terms_[range.index] = term(range.begin);
      else
        varying.push_back(range);
    }
    if (varying.empty()) {
      block(stage_.blocks[0]);
      return;
    }
    program_.loops_over_tasks = true;
    if (varying.size() == 1) {
      const auto [index, begin, end, step] = varying[0];
      code_.loop(term(begin) + first * term(step), term(end), programs * term(step), {}, [&](Term at, const Terms&) {
        define(index, at);
        return block(stage_.blocks[0]);
      });
      return;
    }
    Terms counts;
    Term total = code_.integer(1);
    for (const auto& [index, begin, end, step] : varying) {
      Term length = term(end) - term(begin);
      if (!is_at_least(end, 0) || kernel_.known(begin) != 0) length = maximum(length, 0);
      counts.push_back(term(step).known() == 1 ? length : ((length + (term(step) - 1)) / term(step)).named("blocks"));
      total = total * counts.back();
    }
    code_.loop(first, total, programs, {}, [&](Term task, const Terms& /*carried*/) {
      task.named("task");
      for (size_t i = varying.size(); i-- > 0;) {
        define(varying[i].index, term(varying[i].begin) + (i == 0 ? task : task % counts[i]) * term(varying[i].step));
        task = task / counts[i];
      }
      return block(stage_.blocks[0]);
    });
  }

  /// A failed check guards the rest of its block. Whatever follows that has checks of its own.
  Terms block(const ir::Block& body, bool ends_while = false) {
    const Term outside = ok_;
    const size_t guards = guards_.size();
    for (const Op& op : body.ops) operation(op);
    report(std::span(guards_).subspan(guards), outside);
    guards_.resize(guards);
    Terms yields = terms(body.yields);
    if (ends_while) yields[0] = yields[0] & ok_;
    ok_ = outside;
    return yields;
  }

  /// A block has one store of its first failure, since Huawei's compiler is slow to order many.
  void report(std::span<const Guard> guards, Term outside) {
    const auto first_failure = [&] {
      for (const auto& [check, holds, loads] : guards) {
        code_.builder().at(check->location);
        code_.check(holds, check->message, terms(std::span(check->operands).subspan(1)));
      }
      return Terms{};
    };
    if (!guards.empty()) code_.branch(~ok_ & outside, first_failure, [] { return Terms{}; });
  }

  Terms loop(const Op& op, size_t index) {
    const analysis::Range range = analysis::ranges_of(kernel_, op)[index];
    const ir::Block& body = op.blocks[0];
    const Term outside = std::exchange(ok_, code_.truth(true)), begin = term(range.begin), step = term(range.step);
    std::vector<Guard> guards = std::exchange(guards_, {});
    const Code::Body trip = [&](Term at, const Terms& carried) {
      define(range.index, at);
      for (size_t i = 0; i < carried.size(); ++i) define(body.arguments[1 + i], carried[i]);
      return index + 1 < index_count(op) ? loop(op, index + 1) : block(body, op.is_while);
    };
    Terms results =
        code_.loop(begin, where(outside, term(range.end), begin), is_at_least(range.step, 1) ? step : maximum(step, 1),
                   terms(kernel_.operands(op, ir::Group::initial)), trip, op.is_while);
    ok_ = outside;
    guards_ = std::move(guards);
    return results;
  }

  /// Huawei's compiler fails on some branches between two matmuls, so one that only computes tiles becomes a selection.
  Terms branch(const Op& op) {
    const Term condition = term(op.operands[0]), outside = ok_;
    const auto does_more = [&](const Op& each) {
      return &each != &op && !is_pure(each.code) && each.code != Opcode::check;
    };
    const auto is_tile = [&](Value result) { return kernel_.is_tile(result); };
    if (!is_ascend(target_) || std::ranges::none_of(op.results, is_tile) || analysis::any_op(op, does_more) ||
        !contains(stage_.blocks[0], Opcode::matmul))
      return code_.branch(condition, [&] { return block(op.blocks[0]); }, [&] { return block(op.blocks[1]); });
    ok_ = outside & condition;
    Terms results = block(op.blocks[0]);
    ok_ = outside & ~condition;
    const Terms others = block(op.blocks[1]);
    ok_ = outside;
    for (size_t i = 0; i < results.size(); ++i) results[i] = selected(condition, results[i], others[i]);
    return results;
  }

  void check(const Op& op) {
    memory_.error_flags();
    const Term holds = term(op.operands[0]);
    guards_.push_back({&op, holds, scalar_loads_.behind(op.operands[0])});
    ok_ = (ok_ & holds.named("valid")).named("ok");
  }

  /// A scalar of an argument need not wait for checks of other data. A chain of loads and checks that each depend on
  /// all before would take Huawei's compiler exponential time.
  Term gate_of(const Op& access) {
    if (access.code != Opcode::load || kernel_.is_tile(access.result()) ||
        is_scoped(kernel_.tensors[access.tensor].role))
      return ok_;
    std::set<Value> own;
    for (const Value offset : access.operands) {
      const ScalarLoads::Loads& loads = scalar_loads_.behind(offset);
      if (!loads) return ok_;
      own.insert(loads->begin(), loads->end());
    }
    Term gate = code_.truth(true);
    for (const auto& [check, holds, loads] : guards_)
      if (!loads || std::ranges::includes(own, *loads)) gate = gate & holds;
    return gate;
  }

  // Extents.

  /// A tile that holds `fill` beyond its extent on some axes.
  Term filled(Value tile, const std::vector<int>& axes, Term fill, std::optional<Number> number) {
    const Outline own = outline(tile);
    Term inside = code_.truth(true);
    for (const int axis : axes)
      if (!number || tails_.of(tile)[axis] != number) inside = inside & own.selects_within(code_, axis);
    return selected(inside, term(tile), fill).broadcast(own.held_shape());
  }
  Term filled(Value tile, int axis, Number number) {
    return filled(tile, {axis}, held_constant(dtype(tile), number), number);
  }

  // Operations on tiles.

  Term map(const Op& op) {
    const Outline result{shape(op.result()), {}};
    Terms x;
    for (const Value operand : op.operands) x.push_back(result.aligned(term(operand), shape(operand)));
    const DType from = dtype(op.operands[0]), to = dtype(op.result());
    if (op.code == Opcode::select) return selected(x[0], x[1], x[2]).broadcast(result.held_shape());
    if (op.code == Opcode::bitcast) return x[0].bitcast(held_type(to));
    if (op.code == Opcode::cast) return converted(x[0], from, to, kernel_.rounding(op)).broadcast(result.held_shape());
    OperandFacts facts;
    if (op.code == Opcode::div || op.code == Opcode::mod || op.code == Opcode::quot || op.code == Opcode::rem)
      facts = {is_at_least(op.operands[0], 0), is_at_least(op.operands[1], 1)};
    return computed(op.code, from, x, facts).broadcast(result.held_shape());
  }

  Term transposed(Term held, const Shape& capacities, const std::vector<int>& order) {
    const Outline source{capacities, {}};
    std::vector<int> held_order;
    for (const int axis : order)
      if (capacities[axis] > 1) held_order.push_back(source.held_axis(axis));
    if (std::ranges::is_sorted(held_order)) return held;
    return code_.pure({.code = Opcode::transpose, .operands = {held.value}, .order = held_order});
  }

  Term pad(const Op& op) {
    const Value tile = op.operands[0], fill = op.operands.back();
    std::vector<int> axes;
    for (int axis = 0; axis < std::ssize(shape(tile)); ++axis)
      if (kernel_[tile].extents[axis] != kernel_[op.result()].extents[axis]) axes.push_back(axis);
    return filled(tile, axes, term(fill), kernel_[fill].constant);
  }

  Term along_axis(const Op& op) {
    const Value tile = op.operands[0];
    const int axis = outline(tile).held_axis(op.axis);
    if (op.code == Opcode::scan)
      return shape(tile)[op.axis] == 1 ? term(tile)
                                       : code_.pure({.code = op.code, .operands = {term(tile).value}, .axis = axis});
    const Term whole = filled(tile, op.axis, identity(op.combiner, dtype(tile)));
    return shape(tile)[op.axis] == 1 ? whole : reduced(op.combiner, dtype(tile), whole, axis);
  }

  Term matmul(const Op& op) {
    const Value left = op.operands[0], right = op.operands[1];
    const DType input = dtype(left), sum = dtype(op.result());
    const int64_t k = shape(left).back();
    Term a = filled(left, kernel_.type(left).rank() - 1, {}), b = filled(right, kernel_.type(right).rank() - 2, {});
    const std::optional<Value> addend = kernel_.operand(op, ir::Group::addend);
    const Shape result = outline(op.result()).held_shape();
    if (has_dot(input) && result.size() == 2 && result[0] == shape(left).end()[-2] &&
        result[1] == shape(right).back() && std::ranges::min(result) >= shortest_dot_side(input, false) &&
        k >= shortest_dot_side(input, true)) {
      if (is_float8(input)) std::tie(a, b) = std::pair(widened(a, input).to(f16), widened(b, input).to(f16));
      Op dot{Opcode::matmul, {a.value, b.value}};
      if (addend) dot.operands.push_back(term(*addend).value);
      return code_.pure(std::move(dot));
    }
    // On the vector cores, as a sum over the middle axis of [..., m, k, n].
    Outline all{shape(op.result()), {}};
    all.capacities.insert(all.capacities.end() - 1, k);
    const auto rank = static_cast<int>(all.capacities.size());
    Shape right_shape = shape(right);
    right_shape.insert(right_shape.end() - 2, 1);
    a = all.aligned(converted(a, input, sum, {}), shape(left), rank - 1);
    Term product = a * all.aligned(converted(b, input, sum, {}), right_shape);
    product = product.broadcast(all.held_shape());
    if (k > 1) product = code_.reduce(Opcode::add, product, all.held_axis(rank - 2));
    return addend ? term(*addend) + product : product;
  }

  Reference reference(const Op& op) {
    Reference it{op.tensor, outline(ir::Kernel::accessed(op)), {}, kernel_.window_rank(op), gate_of(op)};
    for (const Value offset : kernel_.offsets(op))
      it.offsets.push_back(index(op, it, offset, as_offsets(converted(term(offset), dtype(offset), i64, {}))));
    for (const Value mask : kernel_.operands(op, ir::Group::mask)) it.mask = index(op, it, mask, term(mask));
    return it;
  }
  Term index(const Op& op, const Reference& reference, Value operand, Term held) const {
    return reference.tile.aligned(held, shape(operand), kernel_.index_rank(op));
  }

  Term read(const Op& op) {
    Reference it = reference(op);
    const Value tile = op.result();
    // Ascend would take an axis that does not move for a gather.
    bool repeats = false;
    for (int from_end = 1; op.code == Opcode::load && from_end <= it.window_rank; ++from_end)
      if (!memory_.moves_along(op.tensor, kernel_.tensors[op.tensor].rank - from_end)) {
        it.tile.capacities.end()[-from_end] = 1;
        repeats = true;
      }
    if (repeats) {
      const Outline whole = outline(tile);
      return whole.aligned(memory_.read(it, held_constant(dtype(tile), {})), it.tile.capacities)
          .broadcast(whole.held_shape());
    }
    const Number number = op.code == Opcode::load ? tails_.fill_of(tile) : Number();
    const std::optional<Value> fill = kernel_.operand(op, ir::Group::fill);
    return memory_.read(it, fill ? index(op, it, *fill, term(*fill)) : held_constant(dtype(tile), number));
  }

  Term atomic(const Op& op) {
    const DType type = dtype(op.result());
    const bool orders = op.combiner == Opcode::min || op.combiner == Opcode::max;
    const bool is_whole_word = bits_of(type) >= 32 && !(orders && !is_signed_integer(type));
    if (!is_whole_word && !(type == f16 && op.combiner == Opcode::add))
      ir::fail_at(op.location, "Triton has no atomic {} of {} that means what ours does",
                  find_by(ir::kAtomics, &std::pair<Opcode, std::string_view>::first, op.combiner)->second,
                  name_of(type));
    const Reference it = reference(op);
    std::optional<Term> expected;
    for (const Value value : kernel_.operands(op, ir::Group::expected)) expected = index(op, it, value, term(value));
    return memory_.update(it, op.combiner, term(op.operands[0]), expected);
  }

  Terms results_of(const Op& op) {
    switch (op.code) {
      case KW_ELEMENTWISE: return {map(op)};
      case Opcode::iota: {
        const Term positions = outline(op.result()).positions(code_, 0);
        return {positions.to(held_type(dtype(op.result())))};
      }
      case Opcode::broadcast: {
        const Outline result{shape(op.result()), {}};
        return {result.aligned(term(op.operands[0]), shape(op.operands[0])).broadcast(result.held_shape())};
      }
      case Opcode::reshape:
      case Opcode::slice: return {term(op.operands[0])};
      case Opcode::transpose: return {transposed(term(op.operands[0]), shape(op.operands[0]), op.order)};
      case Opcode::pad: return {pad(op)};
      case Opcode::reduce:
      case Opcode::scan: return {along_axis(op)};
      case Opcode::matmul: return {matmul(op)};
      case Opcode::size: return {memory_.size_of_item(op.tensor, op.axis)};
      case Opcode::load:
      case Opcode::gather: return {read(op)};
      case Opcode::atomic: return {atomic(op)};
      case Opcode::loop:
      case Opcode::parallel: return loop(op, 0);
      case Opcode::branch: return branch(op);
      case Opcode::store:
      case Opcode::scatter: memory_.write(reference(op), term(op.operands[0])); return {};
      case Opcode::alloc:
      case Opcode::view:
      case Opcode::pick:
      case Opcode::strided: memory_.declare(op, terms(op.operands), ok_); return {};
      case Opcode::check: check(op); return {};
      case Opcode::print: ir::fail_at(op.location, "a kernel that prints cannot become Triton; remove the print");
      case Opcode::concat:
      case Opcode::sort:
      case Opcode::extent:
      case Opcode::extreme:
      case Opcode::copy:
      case Opcode::pack:
      case Opcode::lookup:
      case Opcode::scaled_matmul:
      case Opcode::task_count: break;
    }
    ir::fail_at(op.location, "`{}` is left for Triton; the back end's passes must run first", name_of(op.code));
  }

  void operation(const Op& op) {
    code_.builder().at(op.location);
    if (has_one_result(op.code)) tails_.follow(op);
    const size_t first = program_.code.values.size();
    const Terms results = results_of(op);
    if (!is_control(op.code)) {
      ir::Values tiles = op.results;
      tiles.insert(tiles.end(), op.operands.begin(), op.operands.end());
      program_.origins.resize(program_.code.values.size(), tiles);
    }
    // What an operation gives has only its own axes, though what is made on the way may have its operands'.
    for (const Term result : results)
      if (const auto made = static_cast<size_t>(result.value); made >= first && made < program_.origins.size())
        program_.origins[made].clear();
    for (size_t i = 0; i < results.size(); ++i) define(op.results[i], results[i]);
  }

  const ir::Kernel& kernel_;
  const Op& stage_;
  const TargetInfo& target_;
  Program& program_;
  const analysis::ScalarFacts facts_;
  analysis::Prover prover_;
  Code code_;
  Memory memory_;
  const analysis::ValueSet inside_;
  const ir::Nests nests_{kernel_};
  Tails tails_{kernel_, nests_, stage_};
  ScalarLoads scalar_loads_{nests_};
  std::map<int, const Op*> declarations_;
  ir::ValueMap<Term> terms_;
  Term ok_;                    // whether the checks of the blocks in hand have held
  std::vector<Guard> guards_;  // each of those
};

}  // namespace

void write_stage(const ir::Kernel& kernel, const Op& stage, const TargetInfo& target, Program& program) {
  StageWriter(kernel, stage, target, program).write();
}

}  // namespace kw::triton
