// Reductions, scans and sorts.
#include "backend/cuda/nests.h"
#include "ir/evaluate.h"
#include "ir/typing.h"

namespace kw::cuda {
namespace {

using ir::Opcode;
using Mode = Traversal::Mode;

/// A thread that adds up more floats than this does so in double precision.
constexpr int64_t kMostFloatTerms = 256;
constexpr int kMostUnrolledCost = 16;

class AlongAxis {
 public:
  AlongAxis(Context& context, const ir::Op& op)
      : context_(context),
        out_(context.out),
        op_(op),
        layout_(op.schedule.threads.value()),
        source_(op.operands[0]),
        dtype_(context.dtype(source_)),
        wide_(ir::accumulator_type(dtype_)),
        how_(fmt::format("kw::Combiner::{}{}", info_of(op.combiner).takes == ir::Takes::bits ? "bit_" : "",
                         name_of(op.combiner))),
        identity_(literal(ir::identity(op.combiner, dtype_), wide_)),
        totals_(op.schedule.totals != ir::kNoBuffer ? context.buffer(op.schedule.totals).base
                                                    : fmt::format("({}*)nullptr", type_name(wide_))) {}

  void emit() {
    if (op_.code == Opcode::sort) return sort();
    if (op_.code == Opcode::scan) return out_.versions([&] { scan(); });
    if (layout_.axis == op_.axis) return reduce_together();
    out_.versions([&] { reduce_apart(); });
  }

 private:
  bool is_for_registers() const { return context_.buffer(op_.result()).is_in_registers; }
  Traversal over_source() const {
    const Mode mode = is_for_registers() ? Mode::to_registers : op_.schedule.unrolled ? Mode::unrolled : Mode::rolled;
    return {out_, layout_, context_.extents(source_), mode};
  }

  /// Of the total that each of so many threads keeps for a line.
  std::string running_type(int threads) const {
    const bool is_long = context_.shape(source_)[op_.axis] > kMostFloatTerms * threads;
    return wide_ == f32 && op_.combiner == Opcode::add && is_long ? "double" : type_name(wide_);
  }

  /// Adding zero turns -0 into +0.
  void finish(const Position& position, const Lanes& total) {
    const std::string value =
        cast_of(is_float(wide_) ? fmt::format("{}({}) + 0.0f", type_name(wide_), total.at_lane()) : total.at_lane(),
                wide_, dtype_);
    context_.buffer(op_.result()).store(out_, position, define(out_, dtype_, position.lanes, total.varies, value));
  }

  std::string combined(const std::string& type, const std::string& total, const Lanes& next) const {
    return fmt::format("{0} = kw::combine<{1}, {2}>({0}, {3});", total, how_, type,
                       cast_of(next.at_lane(), dtype_, wide_));
  }

  /// The threads of a line each total their runs, and then shuffle. Its warps meet in shared memory.
  void reduce_together() {
    const int warps = layout_.is_replicated() ? 1 : warps_in_line(layout_);
    const int lanes = layout_.is_replicated() ? 1 : layout_.is_mma() ? 4 : std::min(layout_.across, kWarpThreads);
    const std::string is_first = layout_.is_mma() ? both("thread % 4 == 0", warp_in_line(layout_) + " == 0")
                                                  : fmt::format("thread % {} == 0", layout_.across);
    const auto finish_line = [&](const Line& line, const std::string& total) {
      const Position place{.index = line.index, .slot = line.line_slot};
      out_.when(is_for_registers() ? "" : both(line.exists, is_first), [&] { finish(place, {total}); });
    };
    const Traversal traversal = over_source();
    // Accumulators can be read past their extents, which saves a branch for each pair.
    const int source = context_.buffer_of(source_);
    const bool reads_all = layout_.is_mma() && source != ir::kNoBuffer && context_.buffer(source).is_in_registers;
    out_.versions([&] {
      traversal.lines([&](const Line& line) {
        const std::string total = out_.fresh('t'), type = running_type(lanes * warps);
        out_.line("{} {} = {};", type, total, identity_);
        const auto add = [&](const Position& run) {
          const Lanes next = read(context_, source_, run);
          out_.line("KW_LANES({}) if (l < {}) {}", run.lanes, run.count, combined(type, total, next));
        };
        reads_all ? traversal.counted_runs_of_line(line, add) : traversal.runs_of_line(line, {add});
        out_.line("{0} = kw::reduce_lanes<{1}, {2}, {3}>({0});", total, how_, lanes, type_name(wide_));
        if (warps == 1) return finish_line(line, total);
        out_.line("if (thread % {} == 0) {}[{} * {} + {}] = {};", lanes, totals_, line.number, warps,
                  warp_in_line(layout_), total);
      });
    });
    if (warps == 1) return;
    context_.barriers.within(op_);
    traversal.lines([&](const Line& line) {
      finish_line(line,
                  fmt::format("kw::reduce_warps<{}, {}>({} + {} * {})", how_, warps, totals_, line.number, warps));
    });
  }

  void reduce_apart() {
    Traversal(out_, layout_, context_.extents(op_.result()), Mode::rolled).runs({[&](const Position& place) {
      const Lanes total{out_.fresh('t'), true};
      out_.line("{0} {1}[{2}]; KW_LANES({2}) {1}[l] = {3};", running_type(1), total.name, place.lanes, identity_);
      const bool is_cheap = context_.kernel[source_].schedule.reading_cost() * place.lanes <= kMostUnrolledCost;
      out_.repeat(context_.extents(source_)[op_.axis], is_cheap ? Unroll::by_eights : Unroll::never,
                  [&](const std::string& along) {
                    Position run = place;
                    run.index[op_.axis] = along;
                    const Lanes next = read(context_, source_, run);
                    out_.line("KW_LANES({}) {}", place.lanes, combined(running_type(1), total.at_lane(), next));
                  });
      finish(place, place.axis < 0 ? Lanes{total.name + "[0]"} : total);
    }});
  }

  void scan() {
    const Traversal traversal = over_source();
    const std::string turn = out_.fresh('t');
    out_.line("int {} = 0;", turn);
    traversal.lines([&](const Line& line) {
      const std::string carry = out_.fresh('t');
      out_.line("{} {} = {};", running_type(layout_.across * layout_.lanes), carry, identity_);
      traversal.steps_of_line(line, op_.reverse, [&](const Position& run) {
        const Lanes totals = define(out_, wide_, run.lanes, true, identity_);
        out_.when(run.exists, [&] {
          const Lanes next = read(context_, source_, run);
          out_.line("KW_LANES({}) if (l < {}) {} = {};", run.lanes, run.count, totals.at_lane(),
                    cast_of(next.at_lane(), dtype_, wide_));
        });
        out_.line("kw::scan_step<{}, {}, {}>({}, {}, {}, {}, {});", how_, layout_.across, op_.reverse, totals.name,
                  carry, identity_, totals_, turn);
        out_.when(is_for_registers() ? "" : run.exists,
                  [&] { finish(run, run.axis < 0 ? Lanes{totals.name + "[0]"} : totals); });
      });
    });
  }

  void sort() {
    const View work = context_.buffer(op_.schedule.work);
    out_.versions([&] {
      over_source().runs({[&](const Position& run) {
        const Lanes value = read(context_, source_, run);
        work.store(out_, run, define(out_, wide_, run.lanes, value.varies, cast_of(value.at_lane(), dtype_, wide_)));
      }});
    });
    const Shape& shape = context_.shape(source_);
    out_.line("__syncthreads();");
    out_.line("kw::sort({}, {}, {}, {});", work.base, element_count(shape) / shape[op_.axis], shape[op_.axis],
              context_.extents(source_)[op_.axis]);
    Traversal(out_, tile_layout(context_.shape(op_.result()), op_.axis, context_.widest_run, context_.warps),
              context_.extents(op_.result()), Mode::rolled)
        .runs({[&](const Position& run) { finish(run, work.load(out_, run)); }});
  }

  Context& context_;
  Source& out_;
  const ir::Op& op_;
  const ThreadLayout& layout_;
  ir::Value source_;
  DType dtype_, wide_;
  std::string how_, identity_, totals_;
};

}  // namespace

void emit_along_axis(Context& context, const ir::Op& root) { AlongAxis(context, root).emit(); }

}  // namespace kw::cuda
