// A loop that starts the copies of later trips before it works on the one at hand.
#include <utility>

#include "backend/cuda/bulk_copies.h"
#include "backend/cuda/nests.h"
#include "backend/cuda/statements.h"

namespace kw::cuda {
namespace {

/// The loads of one such loop. Those for the copy engine count their bytes in one mbarrier for each stage.
struct Copies {
  Copies(Context& context, const ir::Op& loop)
      : context(context),
        loads(fetched_ahead(context.kernel, loop)),
        needed(needed_ahead(context.kernel, context.nests, loads).value()),
        stages(context.kernel.buffers[context.buffer_of(loads[0]->result())].stages) {
    for (const ir::Op* load : loads)
      if (map_of(*load)) arrivals = context.buffer(load->schedule.totals).base;
    // The last warpgroup would only wait while the first has the tensor cores.
    if (std::ranges::all_of(loads, [&](const ir::Op* load) { return map_of(*load).has_value(); }))
      first_thread = (context.warps - kWarpgroupWarps) * kWarpThreads;
  }

  std::optional<TensorMap> map_of(const ir::Op& load) const {
    if (load.schedule.totals == ir::kNoBuffer) return std::nullopt;
    const std::optional<TensorMap> map = bulk_map(context.kernel, load);
    return std::ranges::count(context.tensor_maps, map) > 0 ? map : std::nullopt;
  }

  /// Gives the stage.
  std::string choose_stage(const std::string& trip) const {
    std::string stage = context.out.index(fmt::format("int(kw::u64({}) % {})", trip, stages));
    for (const ir::Op* load : loads) context.stage_of[context.buffer_of(load->result())] = stage;
    return stage;
  }

  std::string wait_for(const std::string& trip) const {
    return fmt::format("kw::await_arrivals({0} + kw::u64({1}) % {2}, kw::u64({1}) / {2});", arrivals, trip, stages);
  }

  /// The engine would not put zeros past the extents.
  std::string name_if_in_bulk(const ir::Op& load, const TensorMap& map) const {
    std::string condition = can_use_map(context, load, map);
    for (int axis = 0; axis < 2; ++axis)
      condition = both(
          condition, fmt::format("{} == {}", context.extents(load.result())[axis], context.shape(load.result())[axis]));
    std::string name = context.out.fresh('c');
    context.out.line("const bool {} = {};", name, condition);
    return name;
  }

  void start(const std::string& trip) const {
    const std::string own = arrivals + " + " + choose_stage(trip);
    std::map<const ir::Op*, std::string> in_bulk;
    std::string bytes = "0";
    for (const ir::Op* load : loads)
      if (const std::optional<TensorMap> map = map_of(*load))
        bytes = plus(bytes, times(in_bulk[load] = name_if_in_bulk(*load, *map),
                                  std::to_string(context.kernel.type(load->result()).bytes())));
    int64_t strips = 0;
    for (const ir::Op* load : loads) {
      const auto in_packets = [&] { emit_fetch(context, *load, first_thread); };
      if (const std::optional<TensorMap> map = map_of(*load))
        context.out.when(in_bulk[load], [&] { strips += copy_strips(*load, *map, own, strips); }, in_packets);
      else
        in_packets();
    }
    if (!arrivals.empty()) context.out.line("if (thread == {}) kw::expect_bytes({}, {});", first_thread, own, bytes);
  }

  /// The warps take them in turn, going on from those `before`. Gives how many there are.
  int64_t copy_strips(const ir::Op& load, const TensorMap& map, const std::string& own, int64_t before) const {
    const View to = context.buffer(load.result());
    const int axis = axis_of(context.kernel, load.result());
    const int64_t step = ir::kSwizzleBytes / size_of(to.dtype), strips = context.shape(load.result())[axis] / step;
    const int64_t warps = context.warps - first_thread / kWarpThreads;
    const std::string strip = context.out.fresh('k');
    const std::string head = fmt::format("KW_ROLLED for (int {0} = (thread / {1} + {2}) % {3}; {0} < {4}; {0} += {3})",
                                         strip, kWarpThreads, warps - before % warps, warps, strips);
    context.out.when(fmt::format("thread % {} == 0", kWarpThreads), [&] {
      context.out.scope(head, [&] {
        Expressions corner{"0", "0"};
        corner[axis] = times(strip, std::to_string(step));
        start_bulk_copy(context, load, map, corner, to.element(corner), own);
      });
    });
    return strips;
  }

  Context& context;
  std::vector<const ir::Op*> loads, needed;
  int stages;
  std::string arrivals;
  int first_thread = 0;  ///< Of those that start the copies.
};

}  // namespace

void Statements::fetch_ahead(const ir::Op& loop, const std::string& trip) {
  const Copies copies(context_, loop);
  context_.loop_ahead = &loop;
  define_index(loop, 0, trip);
  context_.barriers.suspended([&] {
    for (const ir::Op* op : copies.needed)
      if (!kernel_.is_tile(op->result())) operation(*op);
  });
  copies.start(trip);
  context_.loop_ahead = nullptr;
}

void Statements::loop_with_copies_ahead(const ir::Op& op, const std::string& trip, const std::string& count,
                                        const Source::Body& one_trip) {
  const Copies copies(context_, op);
  const int ahead = copies.stages - 1;
  const bool has_bulk = !copies.arrivals.empty();
  MemoryAccesses accesses;
  for (const ir::Op* each : copies.needed) accesses.merge(context_.barriers.accesses_of(*each));
  context_.barriers.prepare(accesses);
  const std::string before_failing = place_.before_failing, later = out_.fresh('n');
  if (has_bulk) {
    open_arrivals(context_, copies.arrivals, copies.stages);
    place_.before_failing += fmt::format("for (kw::i64 {0} = {1} + 1; {0} <= {1} + {2} && {0} < {3}; ++{0}) {4} ",
                                         later, trip, ahead, count, copies.wait_for(later));
  }
  out_.scope(fmt::format("KW_ROLLED for (kw::i64 {0} = -{1}; {0} < {2}; ++{0})", trip, ahead, count), [&] {
    // After this the trip's tiles are there, and the stage of the one before it is free.
    out_.when(trip + " >= 0", [&] {
      if (has_bulk) out_.line("{}", copies.wait_for(trip));
      context_.barriers.barrier(ahead - 1, true);
    });
    const std::string next = name_i64(fmt::format("{} + {}", trip, ahead));
    const std::string has_turn =
        copies.first_thread == 0 ? "" : fmt::format("warpgroup == {}", context_.warps / kWarpgroupWarps - 1);
    out_.when(both(next + " < " + count, has_turn), [&] { fetch_ahead(op, next); });
    out_.line("kw::commit_copies();");
    out_.when(trip + " >= 0", [&] {
      copies.choose_stage(trip);
      context_.barriers.repeating_after_barrier(one_trip);
    });
  });
  place_.before_failing = before_failing;
  if (has_bulk) close_arrivals(context_, copies.arrivals, copies.stages);
}

}  // namespace kw::cuda
