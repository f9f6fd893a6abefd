#include "backend/cuda/thread_layout.h"

#include <algorithm>
#include <bit>

#include "numeric/dtype.h"

namespace kw::cuda {
namespace {

/// With more, a thread would have over 64 accumulators, and two matmuls in one loop would spill.
constexpr int kMostTiles = 16;

int power_of_two_for(int64_t count, int most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(count, most)));
}

int64_t line_count(const ThreadLayout& layout) { return element_count(layout.shape) / layout.shape[layout.axis]; }
int lines_at_once(const ThreadLayout& layout) { return layout.warps * kWarpThreads / layout.across; }
int64_t line_trips(const ThreadLayout& layout) { return ceil_div(line_count(layout), lines_at_once(layout)); }
int64_t run_trips(const ThreadLayout& layout) {
  return ceil_div(layout.shape[layout.axis], layout.across * layout.lanes);
}

std::string scaled(const std::string& expression, int64_t factor) { return times(expression, std::to_string(factor)); }

}  // namespace

Position Position::lane() const {
  Position one{index};
  one.index[axis] = grouped(plus(index[axis], "l"));
  return one;
}

ThreadLayout layout_of_runs(const Shape& shape, int axis, int lanes, int warps, int sharing) {
  lanes = power_of_two_for(shape[axis], lanes);
  const int threads = warps * kWarpThreads;
  const auto lines = static_cast<int64_t>(std::bit_floor<uint64_t>(element_count(shape) / shape[axis]));
  const auto most = static_cast<int>(std::max<int64_t>(sharing, threads / lines));
  return {shape, axis, lanes, power_of_two_for(ceil_div(shape[axis], lanes), most), 0, 0, warps};
}

ThreadLayout tile_layout(const Shape& shape, int axis, int widest_run, int warps) {
  const int64_t share = ceil_div(element_count(shape), int64_t{warps} * kWarpThreads);
  return layout_of_runs(shape, axis, static_cast<int>(std::min<int64_t>(share, widest_run)), warps);
}

ThreadLayout copy_layout(const Shape& shape, int axis, DType dtype, int warps) {
  return layout_of_runs(shape, axis, static_cast<int>(kPacketBytes / size_of(dtype)), warps,
                        ir::kSwizzleBytes / kPacketBytes);
}

ThreadLayout line_layout(ThreadLayout layout) {
  layout.shape[layout.axis] = layout.lanes = 1;
  layout.tiles_across = std::min(layout.tiles_across, 1);
  return layout;
}

int widest_run(const ir::Kernel& kernel) {
  int widest = kPacketBytes / 2;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (is_access(op.code) && kernel.is_tile(ir::Kernel::accessed(op)) && size_of(kernel.tensors[op.tensor].dtype) == 1)
      widest = kPacketBytes;
  });
  return widest;
}

int block_warps(const ir::Kernel& kernel) {
  int warps = kBlockWarps;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.schedule.threads) warps = op.schedule.threads->warps;
  });
  return warps;
}

ThreadLayout mma_layout(const Shape& shape, int warps) {
  ThreadLayout best;
  int64_t least = INT64_MAX;
  for (int across = 1; across <= warps; across *= 2) {
    for (int down = 1; down <= 4; ++down) {
      for (int wide = 2; wide <= 8 && down * wide <= kMostTiles; wide += 2) {
        const ThreadLayout layout{shape, static_cast<int>(shape.size()) - 1, 2, across, down, wide, warps};
        const int64_t passes =
            ceil_div(shape.end()[-2], block_rows(layout)) * ceil_div(shape.back(), block_columns(layout));
        // A warp's instructions for each step in K: mma, loads of operands, and its share of fetching them.
        const int64_t cost =
            passes * (down * wide + 2 * down + wide + (block_rows(layout) + block_columns(layout)) / 16);
        if (cost >= least) continue;
        best = layout;
        least = cost;
      }
    }
  }
  return best;
}

ThreadLayout warpgroup_layout(const Shape& shape, int warps) {
  // Half of a thread's registers.
  const int widest = std::min(256, 256 * kBlockWarps / warps);
  ThreadLayout best;
  int64_t least = INT64_MAX;
  for (int across = 1; across * kWarpgroupWarps <= warps; across *= 2) {
    for (const int columns : {16, 32, 64, 128, 192, 256}) {
      const ThreadLayout layout{shape, static_cast<int>(shape.size()) - 1, 2, across, 1, columns / 8, warps};
      const int64_t passes =
          ceil_div(shape.end()[-2], block_rows(layout)) * ceil_div(shape.back(), block_columns(layout));
      // In proportion to the cycles of a step in K: it multiplies, and reads both operands from shared memory.
      const int64_t cost = passes * (2 * columns + kWarpgroupRows);
      if (columns > widest || cost >= least) continue;
      best = layout;
      least = cost;
    }
  }
  return best;
}

bool takes_one_pass(const ThreadLayout& layout) {
  const Shape& shape = layout.shape;
  return !layout.is_mma() || (shape.end()[-2] <= block_rows(layout) && shape.back() <= block_columns(layout) &&
                              element_count(shape) == shape.end()[-2] * shape.back());
}

int64_t thread_elements(const ThreadLayout& layout) {
  return layout.is_mma() ? int64_t{2} * layout.tiles_down * layout.tiles_across * layout.lanes
                         : line_trips(layout) * run_trips(layout) * layout.lanes;
}

int warps_in_line(const ThreadLayout& layout) {
  return layout.is_mma() ? layout.across : std::max(layout.across / kWarpThreads, 1);
}

int64_t covered_lines(const ThreadLayout& layout) {
  return layout.is_mma() ? block_rows(layout) : line_trips(layout) * lines_at_once(layout);
}

std::string first_row(const ThreadLayout& mma) {
  const int down = mma.warps / mma.across;
  return down == 1 ? "0" : fmt::format("thread / {} % {} * {}", kWarpThreads, down, 16 * mma.tiles_down);
}

std::string first_column(const ThreadLayout& mma) { return scaled(warp_in_line(mma), int64_t{8} * mma.tiles_across); }

std::string warp_in_line(const ThreadLayout& layout) {
  if (warps_in_line(layout) == 1) return "0";
  return layout.is_mma() ? fmt::format("thread / {}", kWarpThreads * layout.warps / layout.across)
                         : fmt::format("thread % {} / {}", layout.across, kWarpThreads);
}

Traversal::Traversal(Source& out, ThreadLayout layout, Expressions extents, Mode mode, Expressions corner)
    : out_(out), layout_(std::move(layout)), extents_(std::move(extents)), mode_(mode), corner_(std::move(corner)) {
  corner_.resize(extents_.size(), "0");
}

std::string Traversal::is_within(const std::string& index, const std::string& extent, int axis,
                                 bool is_within_capacity) const {
  if (is_within_capacity && extent == std::to_string(layout_.shape[axis])) return "";
  return fmt::format("{} < {}", index, extent);
}

/// Each pair of accumulators would have a test of its own, and few tiles of a matmul lie at an edge.
std::string Traversal::extent_of_lines() const {
  const std::string &extent = extents_[layout_.axis], capacity = std::to_string(layout_.shape[layout_.axis]);
  return layout_.is_mma() && !is_number(extent) && out_.assumes(extent + " == " + capacity) ? capacity : extent;
}

void Traversal::runs(const Visitor& visitor) const {
  lines([&](const Line& line) { runs_of_line(line, visitor); });
}

void Traversal::lines(const std::function<void(const Line&)>& body) const {
  if (layout_.is_mma()) return rows_of_accumulators(body);
  const int at_once = lines_at_once(layout_);
  const Shape& shape = layout_.shape;
  int outermost = -1;
  for (auto axis = static_cast<int>(shape.size()); axis-- > 0;)
    if (axis != layout_.axis && shape[axis] > 1) outermost = axis;
  std::string trips = std::to_string(line_trips(layout_));
  if (mode_ == Mode::rolled && trips != "1" && extents_[outermost] != std::to_string(shape[outermost]))
    trips = fmt::format("({} + {}) / {}", scaled(extents_[outermost], line_count(layout_) / shape[outermost]),
                        at_once - 1, at_once);
  out_.repeat(trips, unroll(), [&](const std::string& trip) {
    Line line{{Expressions(shape.size(), "0")}, ""};
    line.number =
        out_.index(plus(scaled(trip, at_once), at_once == 1 ? "0" : fmt::format("thread / {}", layout_.across)));
    line.slot = scaled(trip, run_trips(layout_) * layout_.lanes);
    line.line_slot = trip;
    if (outermost < 0 && at_once > 1 && mode_ != Mode::to_registers) line.exists = line.is_own = line.number + " == 0";
    int64_t inner = 1;
    for (auto axis = static_cast<int>(shape.size()); axis-- > 0;) {
      if (axis == layout_.axis) continue;
      const std::string rest = inner == 1 ? line.number : fmt::format("{} / {}", line.number, inner);
      if (shape[axis] > 1)
        line.index[axis] = out_.index(axis == outermost ? rest : fmt::format("{} % {}", rest, shape[axis]));
      const bool is_within_capacity = axis != outermost || line_count(layout_) % at_once == 0;
      line.exists = both(is_within(line.index[axis], extents_[axis], axis, is_within_capacity), line.exists);
      inner *= shape[axis];
    }
    const bool may_be_beyond = mode_ == Mode::filling && line_count(layout_) % at_once != 0;
    out_.when(may_be_beyond ? fmt::format("{} < {}", line.number, line_count(layout_)) : "", [&] { body(line); });
  });
}

void Traversal::rows_of_accumulators(const std::function<void(const Line&)>& body) const {
  const int rows = layout_.axis - 1;
  out_.repeat(std::to_string(2 * layout_.tiles_down), Unroll::wholly, [&](const std::string& half) {
    Line line{{corner_}, out_.index(plus(first_row(layout_), half + " * 8 + thread % 32 / 4"))};
    line.index[rows] = out_.index(plus(corner_[rows], line.number));
    line.slot =
        layout_.is_replicated() ? half : fmt::format("{0} / 2 * {1} + {0} % 2 * 2", half, 4 * layout_.tiles_across);
    line.line_slot = half;
    for (int axis = 0; axis <= rows; ++axis)
      line.exists = both(line.exists, is_within(line.index[axis], extents_[axis], axis,
                                                axis < rows || layout_.shape[axis] % block_rows(layout_) == 0));
    body(line);
  });
}

void Traversal::trips_of_line(const Line& line, bool backwards,
                              const std::function<void(const Position&, const std::string&)>& body) const {
  const bool is_mma = layout_.is_mma();
  const int axis = layout_.axis, lanes = layout_.lanes, step = is_mma ? 8 : layout_.across * lanes;
  const std::string extent = extent_of_lines();
  std::string trips = std::to_string(is_mma ? layout_.tiles_across : run_trips(layout_));
  if (!is_mma && mode_ == Mode::rolled && trips != "1" && extent != std::to_string(layout_.shape[axis]))
    trips = fmt::format("({} + {}) / {}", extent, step - 1, step);
  const bool all_visit = layout_.is_replicated() && mode_ == Mode::to_registers;
  const std::string first = all_visit             ? "0"
                            : is_mma              ? plus(plus(corner_[axis], first_column(layout_)), "thread % 4 * 2")
                            : layout_.across == 1 ? "0"
                                                  : scaled(fmt::format("thread % {}", layout_.across), lanes);
  const bool is_within_capacity = all_visit || layout_.shape[axis] % (is_mma ? block_columns(layout_) : step) == 0;
  const bool are_whole = lanes == 1 || (is_number(extent) ? std::stoll(extent) % lanes == 0
                                                          : out_.assumes(fmt::format("{} % {} == 0", extent, lanes)));
  out_.repeat(trips, unroll(), [&](const std::string& counter) {
    const std::string trip = backwards ? out_.index(fmt::format("{} - 1 - {}", trips, counter)) : counter;
    Position run{line.index, lanes > 1 ? axis : -1, lanes, std::to_string(lanes)};
    run.index[axis] = out_.index(plus(scaled(trip, step), first));
    if (!are_whole) run.count = out_.index(fmt::format("kw::min({} - {}, {})", extent, run.index[axis], lanes));
    run.slot = plus(line.slot, scaled(trip, is_mma ? 4 : lanes));
    run.line_slot = line.line_slot;
    run.exists = both(line.exists, is_within(run.index[axis], extent, axis, is_within_capacity));
    body(run, is_within(run.index[axis], std::to_string(layout_.shape[axis]), axis, is_within_capacity));
  });
}

void Traversal::runs_of_line(const Line& line, const Visitor& visitor) const {
  trips_of_line(line, false, [&](Position run, const std::string& has_room) {
    if (mode_ == Mode::filling) return out_.when(has_room, [&] { visitor.inside(run); });
    const auto outside = [&] {
      run.count = std::to_string(run.lanes);
      out_.when(line.is_own, [&] { visitor.outside(run); });
    };
    out_.when(std::exchange(run.exists, ""), [&] { visitor.inside(run); }, visitor.outside ? outside : Source::Body());
  });
}

void Traversal::counted_runs_of_line(const Line& line, const std::function<void(const Position&)>& body) const {
  const std::string extent = extent_of_lines();
  trips_of_line(line, false, [&](Position run, const std::string& has_room) {
    if (!has_room.empty() || extent != std::to_string(layout_.shape[layout_.axis]))
      run.count = fmt::format("{} - {}", extent, run.index[layout_.axis]);
    body(run);
  });
}

void Traversal::steps_of_line(const Line& line, bool backwards,
                              const std::function<void(const Position&)>& body) const {
  trips_of_line(line, backwards, [&](const Position& run, const std::string& /*has_room*/) { body(run); });
}

}  // namespace kw::cuda
