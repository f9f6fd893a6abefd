// Reductions and scans.
#include <functional>

#include "backend/cpu/casts.h"
#include "backend/cpu/loops.h"
#include "backend/cpu/maps.h"
#include "backend/cpu/nests.h"
#include "ir/evaluate.h"

namespace kw::cpu {
namespace {

/// The rounding error of a float sum grows with its terms, so after this many it joins a total in double precision.
constexpr int64_t kLongestRun = 128;

class Reduction {
 public:
  Reduction(Context& context, const ir::Op& op)
      : context_(context),
        code_(context.code),
        op_(op),
        source_(op.operands[0]),
        dtype_(compute_type(context.dtype(source_))),
        lane_axis_(context.schedule(op.result()).compute_axis),
        extents_(context.extents(source_)),
        stepping_{extents_[lane_axis_], context.shape(source_)[lane_axis_], context.lanes(),
                  unroll_for(context.schedule(op.result()).cost)},
        identity_(constant(code_, dtype_, ir::identity(op.combiner, context.dtype(source_))).splat(context.lanes())) {}

  void emit() {
    for_each_outer(code_, extents_, {op_.axis, lane_axis_}, [&](const Regs& index) {
      if (lane_axis_ != op_.axis) return across_lanes(index);
      is_scan() ? scan_along_lanes(index) : along_lanes(index);
    });
  }

 private:
  bool is_scan() const { return op_.code == ir::Opcode::scan; }
  Reg combine(const Reg& a, const Reg& b) { return emit_map(code_, op_.combiner, dtype_, a, b); }
  Position position(const Regs& index, const Span& span) const {
    return along(index, lane_axis_, context_.lanes(), span);
  }
  Reg element(const Position& position) {
    return cast(code_, read(context_, source_, position), context_.dtype(source_), dtype_);
  }

  void finish(const Position& position, Reg total) {
    // -0 becomes +0, as in the interpreter. A sum has started from +0 already.
    if (is_float(dtype_) && op_.combiner != ir::Opcode::add) total = total + 0.0;
    context_.store(context_.buffer(op_.result()), position, cast(code_, total, dtype_, context_.dtype(source_)));
  }

  /// Gives the totals of a run of the axis. `earlier` has those of all the runs before it, unless there is only one.
  using Run = std::function<Regs(const Stepping& stepping, const Reg& start, const Regs& earlier)>;

  /// Covers the axis with runs, in which each of `count` vectors takes a term for every `step` elements.
  Regs in_runs(int64_t step, size_t count, const Run& run) {
    const int64_t capacity = context_.shape(source_)[op_.axis], length = kLongestRun * step;
    const Reg& extent = extents_[op_.axis];
    const auto stepping = [&](const Reg& own, int64_t most) {
      return Stepping{own, most, stepping_.lanes, stepping_.unroll};
    };
    if (op_.combiner != ir::Opcode::add || !is_float(dtype_) || capacity <= length)
      return run(stepping(extent, capacity), code_.index(0), {});
    LLVMTypeRef wide = register_type(code_, f64);
    const auto rounded = [&](Regs totals) {
      for (Reg& total : totals) total = total.convert(LLVMFPTrunc, identity_.element_type());
      return totals;
    };
    const bool all_whole = extent.remainder(length).known() == 0;
    const Regs zeros(count, identity_.convert(LLVMFPExt, wide));
    return rounded(code_.loop(code_.index(0), extent, length, zeros, [&](const Reg& start, Regs totals) {
      const Reg own = all_whole ? code_.index(length) : (extent - start).min(length);
      const Regs partials = run(stepping(own, length), start, rounded(totals));
      for (size_t i = 0; i < count; ++i) totals[i] = totals[i] + partials[i].convert(LLVMFPExt, wide);
      return totals;
    }));
  }

  /// Each lane gathers a share of one result, and the lanes are combined at the end.
  void along_lanes(const Regs& index) {
    const int lanes = context_.lanes();
    const int count = stepping_.capacity >= int64_t{stepping_.unroll} * lanes ? stepping_.unroll : 1;
    // A function needs several vectors in step. The others cost as much for one wide vector as for each narrow one.
    const bool reads_wide = std::ranges::any_of(context_.nests.members(op_), [](const ir::Op* op) {
      return info_of(op->code).cost > 1 || op->code == ir::Opcode::pad || op->code == ir::Opcode::iota;
    });
    const std::vector<View> windows = next_iteration_windows(context_, op_);
    const auto run = [&](const Stepping& stepping, const Reg& start, const Regs& /*earlier*/) {
      Regs totals =
          for_each_group(code_, stepping, Regs(count, identity_), [&](const std::vector<Span>& spans, Regs next) {
            const Position group =
                along(index, lane_axis_, static_cast<int>(spans.size()) * lanes, {start + spans[0].start});
            if (spans.size() > 1) {
              prefetch_ahead(context_, {&op_}, group);
              prefetch_windows(context_, windows, group);
            }
            const Reg whole = spans.size() > 1 && reads_wide ? element(group) : Reg();
            for (size_t i = 0; i < spans.size(); ++i) {
              Reg value = whole ? some_lanes(whole, static_cast<int>(i) * lanes, lanes)
                                : element(position(index, {start + spans[i].start, spans[i].count}));
              if (spans[i].count) value = code_.lane_mask(lanes, spans[i].count).choose(value, identity_);
              next[i] = combine(next[i], value);
            }
            return next;
          });
      for (int half = count / 2; half > 0; half /= 2)
        for (int i = 0; i < half; ++i) totals[i] = combine(totals[i], totals[i + half]);
      return Regs{totals[0]};
    };
    const Reg totals = in_runs(int64_t{count} * lanes, 1, run)[0];
    finish({index}, folded_to(totals, 1, std::bind_front(&Reduction::combine, this)).lane(0));
  }

  /// Each vector is scanned by itself, in steps that double, so only one operation waits for the vector before.
  void scan_along_lanes(const Regs& index) {
    const int lanes = context_.lanes(), last = op_.reverse ? 0 : lanes - 1;
    // If LLVM sees zeros it shifts them in with vexpandps, which on AMD waits for its register's old value.
    const Reg filler = code_.has_avx512_for(identity_) && size_of(dtype_) == 4 ? code_.pin(identity_, 'v') : identity_;
    const auto shifted = [&](const Reg& totals, int distance) {
      return op_.reverse ? totals.shuffle(filler, lanes, [&](int lane) { return distance + lane; })
                         : filler.shuffle(totals, lanes, [&](int lane) { return lanes - distance + lane; });
    };
    const auto in_vectors = [&](const Reg& length) { return (length + (lanes - 1)).round_down(lanes); };
    in_runs(lanes, 1, [&](Stepping singly, const Reg& start, const Regs& earlier) {
      const auto scan = [&](const Span& span, const Reg& before) {
        const Position place = position(index, span);
        Reg totals = element(place);
        if (op_.reverse && span.count) totals = code_.lane_mask(lanes, span.count).choose(totals, identity_);
        for (int distance = 1; distance < lanes; distance *= 2) totals = combine(shifted(totals, distance), totals);
        const Reg in_run = combine(before, totals);
        finish(place, earlier.empty() ? in_run : earlier[0] + in_run);
        return Regs{combine(before, totals.shuffle(totals, std::vector(lanes, last)))};
      };
      singly.unroll = 1;
      // Backward, the vectors are the same ones, so the partial one comes first.
      if (op_.reverse) singly = {in_vectors(singly.extent), singly.capacity + lanes - 1, lanes, 1};
      return for_each_group(code_, singly, {identity_}, [&](const std::vector<Span>& spans, const Regs& before) {
        if (!op_.reverse) return scan({start + spans[0].start, spans[0].count}, before[0]);
        const Reg& extent = extents_[op_.axis];
        const Reg first = in_vectors(extent) - lanes - (start + spans[0].start);
        const auto whole = [&] { return scan({first}, before[0]); };
        if (extent.remainder(lanes).known() == 0) return whole();
        return code_.choose(first + lanes <= extent, whole, [&] { return scan({first, extent - first}, before[0]); });
      });
    });
  }

  /// Each lane gathers a result of its own.
  void across_lanes(const Regs& index) {
    for_each_group(code_, stepping_, [&](const std::vector<Span>& spans) {
      const Regs totals = in_runs(1, spans.size(), [&](const Stepping& rows, const Reg& start, const Regs& earlier) {
        return code_.loop(start, start + rows.extent, 1, Regs(spans.size(), identity_), [&](const Reg& row, Regs next) {
          Regs at = index;
          at[op_.axis] = op_.reverse ? extents_[op_.axis] - 1 - row : row;
          for (size_t i = 0; i < spans.size(); ++i) next[i] = combine(next[i], element(position(at, spans[i])));
          for (size_t i = 0; i < spans.size() && is_scan(); ++i)
            finish(position(at, spans[i]), earlier.empty() ? next[i] : earlier[i] + next[i]);
          return next;
        });
      });
      for (size_t i = 0; i < spans.size() && !is_scan(); ++i) finish(position(index, spans[i]), totals[i]);
    });
  }

  Context& context_;
  Code& code_;
  const ir::Op& op_;
  ir::Value source_;
  DType dtype_;
  int lane_axis_;
  Regs extents_;
  Stepping stepping_;
  Reg identity_;
};

}  // namespace

void emit_reduction(Context& context, const ir::Op& op) { Reduction(context, op).emit(); }

}  // namespace kw::cpu
