// Reductions and scans.
#include <functional>

#include "backend/cpu/casts.h"
#include "backend/cpu/loops.h"
#include "backend/cpu/maps.h"
#include "backend/cpu/nests.h"
#include "backend/cpu/transpose.h"
#include "ir/evaluate.h"

namespace kw::cpu {
namespace {

/// The rounding error of a float sum grows with its terms, so after this many it joins a total in double precision.
constexpr int64_t kLongestRun = 128;
constexpr int kFewestRowsAtOnce = 3;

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
        stepping_{extents_[lane_axis_], context.shape(source_)[lane_axis_],
                  lanes_for(context.shape(source_)[lane_axis_], context.lanes()),
                  unroll_for(context.schedule(op.result()).cost)},
        identity_(constant(code_, dtype_, ir::identity(op.combiner, context.dtype(source_))).splat(stepping_.lanes)) {}

  void emit() {
    if (element_count(context_.shape(source_)) == 1 && !is_scan()) return of_one_element();
    if (lane_axis_ == op_.axis && !is_scan()) return along_lanes();
    for_each_outer(code_, extents_, {op_.axis, lane_axis_},
                   [&](const Regs& index) { lane_axis_ == op_.axis ? scan_along_lanes(index) : across_lanes(index); });
  }

 private:
  bool is_scan() const { return op_.code == ir::Opcode::scan; }
  /// Whether it only picks a float, which it may do in any order.
  bool is_extreme() const {
    return !is_scan() && is_float(dtype_) && (op_.combiner == ir::Opcode::min || op_.combiner == ir::Opcode::max);
  }
  Reg combine(const Reg& a, const Reg& b) { return emit_map(code_, op_.combiner, dtype_, a, b); }
  Position position(const Regs& index, const Span& span) const {
    return along(index, lane_axis_, stepping_.lanes, span);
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

  void of_one_element() {
    for_each_outer(code_, extents_, {op_.axis}, [&](const Regs& index) {
      const auto add = [&](const Reg& /*place*/, const Regs& total) {
        return Regs{combine(total[0], element({index}))};
      };
      finish({index}, code_.loop(code_.index(0), extents_[op_.axis], 1, {identity_.lane(0)}, add)[0]);
    });
  }

  /// Combining a vector's lanes takes long, so that is done for several rows at once.
  void along_lanes() {
    const Shape& shape = context_.shape(op_.result());
    const int axis = ir::innermost_axis(shape), lanes = stepping_.lanes;
    const auto rows = lanes_for(shape[axis], lanes);
    const auto combiner = std::bind_front(&Reduction::combine, this);
    if (shape[axis] < kFewestRowsAtOnce || stepping_.capacity > kLongestRun * lanes) {
      return for_each_outer(code_, extents_, {op_.axis}, [&](const Regs& index) {
        finish({index}, folded_to(shares_of(index), 1, combiner).lane(0));
      });
    }
    const Reg waiting = code_.stack(int64_t{8} * lanes * rows);
    const auto slot = [&](const Reg& row) { return code_.advance(waiting, identity_.type(), row); };
    for_each_outer(code_, extents_, {op_.axis, axis}, [&](Regs index) {
      for_each_block(code_, extents_[axis], shape[axis], rows, [&](const Reg& first, const Reg& count) {
        code_.repeat(count, [&](const Reg& row) {
          index[axis] = first + row;
          code_.store(shares_of(index), slot(row));
        });
        code_.loop(count, code_.index(rows), 1, [&](const Reg& row) { code_.store(identity_, slot(row)); });
        Regs shares;
        for (int row = 0; row < rows; ++row) shares.push_back(code_.load(identity_.type(), slot(code_.index(row))));
        const Reg totals = each_folded(shares, combiner);
        code_.when(
            count.equals(rows), [&] { finish(along(index, axis, rows, {first}), totals); },
            [&] { finish(along(index, axis, rows, {first, count}), totals); });
      });
    });
  }

  /// The least or greatest of `so_far` and an even number of floats. One comparison finds a NaN in either of two.
  Reg extreme_of(const Reg& so_far, const Regs& values) {
    const auto pick = [&](const Reg& a, const Reg& b) { return op_.combiner == ir::Opcode::min ? a.min(b) : a.max(b); };
    Reg chosen = so_far, has_nan;
    for (size_t i = 0; i < values.size(); i += 2) {
      chosen = pick(pick(values[i], values[i + 1]), chosen);
      const Reg here = values[i].compare(LLVMIntNE, LLVMRealUNO, values[i + 1]);
      has_nan = has_nan ? has_nan | here : here;
    }
    return as_float(code_, as_bits(code_, chosen) | has_nan.resize(chosen.bits()));
  }

  /// Each lane gathers a share of one result.
  Reg shares_of(const Regs& index) {
    const int lanes = stepping_.lanes;
    const int count = !is_extreme() && stepping_.capacity >= int64_t{stepping_.unroll} * lanes ? stepping_.unroll : 1;
    // A function needs several vectors in step. The others cost as much for one wide vector as for each narrow one.
    const bool reads_wide = std::ranges::any_of(context_.nests.members(op_), [](const ir::Op* op) {
      return info_of(op->code).cost > 1 || op->code == ir::Opcode::pad || op->code == ir::Opcode::iota;
    });
    const std::vector<NextWindow> windows = next_iteration_windows(context_, op_);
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
            Regs values;
            for (size_t i = 0; i < spans.size(); ++i) {
              Reg value = whole ? some_lanes(whole, static_cast<int>(i) * lanes, lanes)
                                : element(position(index, {start + spans[i].start, spans[i].count}));
              if (spans[i].count) value = code_.lane_mask(lanes, spans[i].count).choose(value, identity_);
              values.push_back(value.splat(lanes));
            }
            if (is_extreme() && spans.size() > 1) return Regs{extreme_of(next[0], values)};
            for (size_t i = 0; i < spans.size(); ++i) next[i] = combine(next[i], values[i]);
            return next;
          });
      for (int half = count / 2; half > 0; half /= 2)
        for (int i = 0; i < half; ++i) totals[i] = combine(totals[i], totals[i + half]);
      return Regs{totals[0]};
    };
    return in_runs(int64_t{count} * lanes, 1, run)[0];
  }

  /// Each vector is scanned by itself, in steps that double, so only one operation waits for the vector before.
  void scan_along_lanes(const Regs& index) {
    const int lanes = stepping_.lanes, last = op_.reverse ? 0 : lanes - 1;
    // If LLVM sees zeros it shifts them in with vexpandps, which on AMD waits for its register's old value.
    const Reg filler = code_.has_avx512_for(identity_) && size_of(dtype_) == 4 ? code_.pin(identity_, 'v') : identity_;
    const auto shifted = [&](const Reg& totals, int distance) {
      return op_.reverse ? totals.shuffle(filler, lanes, [&](int lane) { return distance + lane; })
                         : filler.shuffle(totals, lanes, [&](int lane) { return lanes - distance + lane; });
    };
    const auto in_vectors = [&](const Reg& length) { return (length + (lanes - 1)).round_down(lanes); };
    const std::vector<NextWindow> windows = next_iteration_windows(context_, op_);
    in_runs(lanes, 1, [&](Stepping singly, const Reg& start, const Regs& earlier) {
      const auto scan = [&](const Span& span, const Reg& before) {
        const Position place = position(index, span);
        prefetch_windows(context_, windows, place);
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
        // One vector by itself would wait for its last result.
        const bool takes_four = is_extreme() && spans.size() == 1 && stepping_.unroll >= 4 && !spans[0].count;
        const Reg in_fours = takes_four ? start + rows.extent.round_down(4) : start;
        const auto add_four = [&](const Reg& row, const Regs& so_far) {
          Regs values, at = index;
          for (int i = 0; i < 4; ++i) {
            at[op_.axis] = row + i;
            values.push_back(element(position(at, spans[0])).splat(stepping_.lanes));
          }
          return Regs{extreme_of(so_far[0], values)};
        };
        Regs first(spans.size(), identity_);
        if (takes_four) first = code_.loop(start, in_fours, 4, first, add_four);
        return code_.loop(in_fours, start + rows.extent, 1, first, [&](const Reg& row, Regs next) {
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
