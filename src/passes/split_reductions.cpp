// Runs a loop in parallel although it carries totals. Each part of its range starts from the identity, and a second
// loop combines the parts in order. The parts follow from the sizes alone, so threads change no bit.
//
//   %s = for %i in 0 to %n step 8 carry %c = %a {      parallel %p in 0 to %parts step 1 {
//     yield add %c, reduce add ...                ->     store (for %i in part %p carry %c = -0 ...) to @partials[%p]
//   }                                                  }
//                                                      %s = for %p in 0 to %parts carry %c = %a {
//                                                        yield add %c, load @partials[%p]
//                                                      }
//
// It stands after `parallelise`, and takes only loops that are left outside every parallel one.
#include "analysis/cost.h"
#include "analysis/dependence.h"
#include "analysis/totals.h"
#include "ir/evaluate.h"
#include "passes/spiller.h"

namespace kw::passes {
namespace {

/// Two for each of 64 cores.
constexpr int64_t kMostParts = 128;
constexpr int64_t kMostPartialBytes = 4 << 20, kFewestParts = 8;
/// A part does this much work, at least, for each element that it hands on.
constexpr double kWorkPerPartial = 32;

class ReductionSplitter {
 public:
  ReductionSplitter(Kernel& kernel, PassContext& context) : kernel_(kernel), context_(context), facts_(kernel) {}

  void run() {
    block(kernel_.body);
    replace_uses(kernel_, replacements_);
    if (!replacements_.empty()) simplify(kernel_);
  }

 private:
  struct Plan {
    std::vector<Total> totals;
    int64_t most_parts, fewest_trips;
  };

  void block(Block& block) {
    for (Op& op : std::exchange(block.ops, {})) {
      if (const std::optional<Plan> plan = plan_for(op)) {
        split(Builder(kernel_, block.ops, op.location), op, *plan);
        continue;
      }
      if (op.code != Opcode::parallel)
        for (Block& inner : op.blocks) this->block(inner);
      block.ops.push_back(std::move(op));
    }
  }

  std::optional<Plan> plan_for(const Op& op) const {
    if (op.code != Opcode::loop || op.results.empty() || op.is_while || holds_parallel(op)) return std::nullopt;
    const auto [index, begin, end, step] = ranges_of(kernel_, op)[0];
    if (facts_.interval(begin).low < 0 || kernel_.known(step).value_or(0) < 1) return std::nullopt;
    int64_t elements = 0, bytes = 0;
    for (const Value result : op.results) {
      if (std::cmp_equal(kernel_.type(result).rank(), kMaxRank)) return std::nullopt;
      elements += element_count(kernel_.type(result).shape);
      bytes += kernel_.type(result).bytes();
    }
    const double worth_a_part = std::max(context_.target.work_worth_sharing / 4, kWorkPerPartial * static_cast<double>(elements));
    const double trip = std::max(1.0, estimate_work(kernel_, op.blocks[0]));
    const auto fewest_trips = static_cast<int64_t>(std::ceil(worth_a_part / trip));
    const int64_t most_parts = std::min(kMostParts, kMostPartialBytes / bytes);
    if (most_parts < kFewestParts || facts_.interval(end).high / *kernel_.known(step) <= fewest_trips)
      return std::nullopt;
    const std::optional<std::vector<Total>> totals = totals_of(kernel_, op);
    if (!totals || find_memory_dependence(kernel_, facts_, op)) return std::nullopt;
    return Plan{*totals, most_parts, fewest_trips};
  }

  Value divide_up(Builder& out, Value a, Value b) {
    const Value one = kernel_.constant(1);
    return out.map(Opcode::add, {out.map(Opcode::div, {out.map(Opcode::sub, {a, one}), b}), one});
  }

  int declare_partials(Builder& out, Value parts, const Type& type) {
    const auto number = static_cast<int>(kernel_.tensors.size());
    TensorInfo tensor{"partial.totals", type.dtype, Role::local, 1 + type.rank()};
    for (int copy = 2; std::ranges::count(kernel_.tensors, tensor.name, &TensorInfo::name) > 0; ++copy)
      tensor.name = fmt::format("partial.totals.{}", copy);
    tensor.unit_axis = type.rank();
    tensor.memory = number;
    Values sizes{parts};
    for (const int64_t size : type.shape) sizes.push_back(kernel_.constant(size));
    return out.declare(tensor, sizes);
  }

  Window place_of(Value part, Value like) {
    Window window = Window::of(kernel_, like);
    window.offsets.insert(window.offsets.begin(), part);
    return window;
  }

  Value identity_like(Builder& out, Opcode combiner, Value like) {
    const ValueInfo info = kernel_[like];
    // +0 would turn a sum of negative zeros into +0.
    const bool is_sum = combiner == Opcode::add && is_float(info.type.dtype);
    Op start{Opcode::broadcast,
             {kernel_.constant(info.type.dtype, is_sum ? Number::of_real(-0.0) : identity(combiner, info.type.dtype))}};
    std::ranges::copy(info.extents, std::back_inserter(start.operands));
    return info.type.is_scalar() ? start.operands[0] : out.tile(std::move(start), info.type, info.extents);
  }

  void split(Builder out, Op& loop, const Plan& plan) {
    const std::string remark = fmt::format("{}:{}: this loop runs in order", loop.location.file, loop.location.line);
    std::erase_if(context_.remarks, [&](const std::string& each) { return each.starts_with(remark); });
    const auto [index, begin, end, step] = ranges_of(kernel_, loop)[0];
    const Value zero = kernel_.constant(0), one = kernel_.constant(1);
    const Value trips = divide_up(out, out.map(Opcode::sub, {out.map(Opcode::max, {end, begin}), begin}), step);
    const Value share = out.map(
        Opcode::max, {divide_up(out, trips, kernel_.constant(plan.most_parts)), kernel_.constant(plan.fewest_trips)});
    const Value parts = divide_up(out, trips, share);
    const Values initial(loop.operands.begin() + kRangeOperands, loop.operands.end()), results = loop.results;
    std::vector<int> partials;
    for (const Value value : initial) partials.push_back(declare_partials(out, parts, Type(kernel_.type(value))));

    out.parallel({zero, parts, one}, [&, begin = begin, step = step](Value part) {
      const Value first = out.map(Opcode::mul, {part, share});
      const Value count = out.map(Opcode::min, {share, out.map(Opcode::sub, {trips, first})});
      const Value from = out.map(Opcode::add, {begin, out.map(Opcode::mul, {first, step})});
      const Value last = out.map(Opcode::add, {from, out.map(Opcode::mul, {out.map(Opcode::sub, {count, one}), step})});
      loop.operands = {from, out.map(Opcode::add, {last, one}), step};
      for (size_t i = 0; i < initial.size(); ++i) {
        loop.operands.push_back(identity_like(out, plan.totals[i].combiner, initial[i]));
        loop.results[i] = kernel_.add_value(kernel_.type(initial[i]));
        kernel_[loop.results[i]].extents = kernel_[initial[i]].extents;
      }
      const Values own = loop.results;
      out.statement(std::move(loop));
      for (size_t i = 0; i < own.size(); ++i) store_window(out, partials[i], own[i], place_of(part, own[i]).offsets);
    });
    const Values totals = out.loop({zero, parts, one}, initial, [&](Value part, Values carried) {
      for (size_t i = 0; i < carried.size(); ++i) {
        const Values extents = kernel_[carried[i]].extents = kernel_[initial[i]].extents;
        Values operands(2, load_window(out, partials[i], place_of(part, initial[i])));
        operands[plan.totals[i].position] = carried[i];
        carried[i] = out.tile({plan.totals[i].combiner, operands}, {}, extents);
      }
      return carried;
    });
    for (size_t i = 0; i < totals.size(); ++i) {
      kernel_[totals[i]].extents = kernel_[initial[i]].extents;
      replacements_[results[i]] = totals[i];
    }
  }

  Kernel& kernel_;
  PassContext& context_;
  ScalarFacts facts_;
  ValueMap<Value> replacements_;
};

}  // namespace

void split_reductions(Kernel& kernel, PassContext& context) { ReductionSplitter(kernel, context).run(); }

}  // namespace kw::passes
