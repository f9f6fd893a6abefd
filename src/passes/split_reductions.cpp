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
#include "analysis/dependence.h"
#include "passes/partials.h"

namespace kw::passes {
namespace {

/// Two for each of 64 cores.
constexpr int64_t kMostParts = 128;
/// Larger totals have axes that `split` can cut instead.
constexpr int64_t kMostPartialBytes = 4 << 20, kFewestParts = 8;

class ReductionSplitter {
 public:
  ReductionSplitter(Kernel& kernel, PassContext& context) : kernel_(kernel), context_(context), facts_(kernel) {}

  void run() {
    walk_serial(kernel_.body);
    if (plans_.empty()) return;
    rewrite(kernel_, kernel_.body, [&](const Op& op, Builder out) {
      const auto plan = op.code == Opcode::loop ? plans_.find(op.blocks[0].arguments[0]) : plans_.end();
      if (plan != plans_.end()) split(out, op, plan->second);
      return plan == plans_.end();
    });
    replace_uses(kernel_, replacements_);
    simplify(kernel_);
  }

 private:
  struct Plan {
    std::vector<Total> totals;
    int64_t most_parts, fewest_trips;
  };

  void walk_serial(const Block& block) {
    for (const Op& op : block.ops) {
      if (std::optional<Plan> plan = plan_for(op))
        plans_.emplace(op.blocks[0].arguments[0], std::move(*plan));
      else if (op.code != Opcode::parallel)
        for (const Block& inner : op.blocks) walk_serial(inner);
    }
  }

  std::optional<Plan> plan_for(const Op& op) const {
    if (op.code != Opcode::loop || op.results.empty() || op.is_while || holds_parallel(op)) return std::nullopt;
    const auto [index, begin, end, step] = ranges_of(kernel_, op)[0];
    int64_t bytes = 0;
    for (const Value result : op.results) {
      if (std::cmp_equal(kernel_.type(result).rank(), kMaxRank)) return std::nullopt;
      bytes += kernel_.type(result).bytes();
    }
    const int64_t least = fewest_trips(kernel_, op, context_.target.work_worth_sharing / 4);
    const int64_t most_parts = std::min(kMostParts, kMostPartialBytes / bytes),
                  stride = kernel_.known(step).value_or(0);
    if (stride < 1 || most_parts < kFewestParts ||
        (facts_.interval(begin).low >= 0 && facts_.interval(end).high / stride <= least))
      return std::nullopt;
    std::optional<std::vector<Total>> totals = totals_of(kernel_, kernel_.body, op);
    if (!totals || find_memory_dependence(kernel_, facts_, op)) return std::nullopt;
    return Plan{*std::move(totals), most_parts, least};
  }

  void split(Builder& out, const Op& loop, const Plan& plan) {
    const std::string remark = fmt::format("{}:{}: this loop runs in order", loop.location.file, loop.location.line);
    std::erase_if(context_.remarks, [&](const std::string& each) { return each.starts_with(remark); });
    const Value zero = kernel_.constant(0);
    const Parts parts(out, ranges_of(kernel_, loop)[0], kernel_.constant(plan.most_parts), plan.fewest_trips);
    const Partials partials(out, loop, plan.totals, parts.count);
    out.parallel({zero, parts.count, kernel_.constant(1)}, [&](Value part) {
      partials.store(out, partials.run_part(out, loop, parts.range_of(out, part), std::nullopt), part);
    });
    const Values totals =
        partials.combine(out, {loop.operands.begin() + kRangeOperands, loop.operands.end()}, zero, parts.count);
    for (size_t i = 0; i < totals.size(); ++i) replacements_[loop.results[i]] = totals[i];
  }

  Kernel& kernel_;
  PassContext& context_;
  ScalarFacts facts_;
  ValueMap<Plan> plans_;  // by the loops' indices
  ValueMap<Value> replacements_;
};

}  // namespace

void split_reductions(Kernel& kernel, PassContext& context) { ReductionSplitter(kernel, context).run(); }

}  // namespace kw::passes
