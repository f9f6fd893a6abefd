// Reductions and scans.
#include <numeric>

#include "backend/cpu/casts.h"
#include "backend/cpu/loops.h"
#include "backend/cpu/maps.h"
#include "backend/cpu/nests.h"
#include "ir/evaluate.h"

namespace kw::cpu {
namespace {

class Reduction {
 public:
  Reduction(Context& context, const ir::Op& op)
      : context_(context),
        code_(context.code),
        op_(op),
        source_(op.operands[0]),
        dtype_(compute_type(context.dtype(source_))),
        lane_axis_(context.schedule.tiles.at(op.result()).compute_axis),
        extents_(context.extents(source_)),
        stepping_{extents_[lane_axis_], context.shape(source_)[lane_axis_], context.lanes(),
                  unroll_for(context.schedule.tiles.at(op.result()).cost)},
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
    if (is_float(dtype_)) total = total + 0.0;  // -0 becomes +0, as in the interpreter
    context_.store(context_.buffer(op_.result()), position, cast(code_, total, dtype_, context_.dtype(source_)));
  }

  /// Each lane gathers a share of one result, and the lanes are combined at the end.
  void along_lanes(const Regs& index) {
    const int lanes = context_.lanes();
    const int count = stepping_.capacity >= int64_t{stepping_.unroll} * lanes ? stepping_.unroll : 1;
    Regs totals =
        for_each_group(code_, stepping_, Regs(count, identity_), [&](const std::vector<Span>& spans, Regs next) {
          if (spans.size() > 1)
            prefetch_ahead(context_, op_, along(index, lane_axis_, static_cast<int>(spans.size()) * lanes, spans[0]));
          for (size_t i = 0; i < spans.size(); ++i) {
            Reg value = element(position(index, spans[i]));
            if (spans[i].count) value = code_.lane_mask(lanes, spans[i].count).choose(value, identity_);
            next[i] = combine(next[i], value);
          }
          return next;
        });
    for (int half = count / 2; half > 0; half /= 2)
      for (int i = 0; i < half; ++i) totals[i] = combine(totals[i], totals[i + half]);
    Reg total = totals[0];
    for (int half = lanes / 2; half > 0; half /= 2) {
      std::vector<int> low(half);
      std::vector<int> high(half);
      std::iota(low.begin(), low.end(), 0);
      std::iota(high.begin(), high.end(), half);
      total = combine(total.shuffle(total, low), total.shuffle(total, high));
    }
    finish({index}, total.lane(0));
  }

  /// Each vector is scanned by itself, in steps that double, so only one operation waits for the vector before.
  void scan_along_lanes(const Regs& index) {
    const int lanes = context_.lanes();
    Stepping singly = stepping_;
    singly.unroll = 1;
    // If LLVM sees zeros it shifts them in with vexpandps, which on AMD waits for its register's old value.
    const Reg filler = code_.has_avx512_for(identity_) && size_of(dtype_) == 4 ? code_.pin(identity_, 'v') : identity_;
    for_each_group(code_, singly, {identity_}, [&](const std::vector<Span>& spans, const Regs& before) {
      const Position place = position(index, spans[0]);
      Reg totals = element(place);
      std::vector<int> picks(lanes);
      for (int distance = 1; distance < lanes; distance *= 2) {
        std::iota(picks.begin(), picks.end(), lanes - distance);
        totals = combine(filler.shuffle(totals, picks), totals);
      }
      finish(place, combine(before[0], totals));
      return Regs{combine(before[0], totals.shuffle(totals, std::vector(lanes, lanes - 1)))};
    });
  }

  /// Each lane gathers a result of its own.
  void across_lanes(const Regs& index) {
    for_each_group(code_, stepping_, {}, [&](const std::vector<Span>& spans, const Regs& none) {
      const auto add_row = [&](const Reg& row, Regs next) {
        Regs at = index;
        at[op_.axis] = row;
        for (size_t i = 0; i < spans.size(); ++i) next[i] = combine(next[i], element(position(at, spans[i])));
        for (size_t i = 0; i < spans.size() && is_scan(); ++i) finish(position(at, spans[i]), next[i]);
        return next;
      };
      const Regs totals = code_.loop(code_.index(0), extents_[op_.axis], 1, Regs(spans.size(), identity_), add_row);
      for (size_t i = 0; i < spans.size() && !is_scan(); ++i) finish(position(index, spans[i]), totals[i]);
      return none;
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
