#include "backend/cpu/nests.h"

#include "backend/cpu/casts.h"
#include "backend/cpu/packing.h"
#include "backend/cpu/transpose.h"

namespace kw::cpu {
namespace {

using ir::kAnyAxis;
using ir::Opcode;

constexpr int64_t kNestLength = 10;
constexpr int64_t kGroupsInLongRow = 4;

struct Source {
  ir::Value tile;
  int axis;
  int cost;
  std::function<Reg(const Position&, Known)> at;
};

struct Destination {
  View view;
  int axis;
  Reg outgrows_caches{};
  int ways = 1;  ///< The elements that it takes for each position of the nest.
};

bool may_be_long_run(const Destination& to) { return to.outgrows_caches && to.view.strides[to.axis].known() == 1; }

/// Asks for the lines that will be written a little later. A small output would only take them from another thread.
void prefetch_output(Context& context, const Destination& to, const Position& position) {
  if (!may_be_long_run(to) || !large_outputs(context.options).are_prefetched) return;
  constexpr int64_t kOutputBytesAhead = 2048;
  Code& code = context.code;
  const Reg ahead = code.advance(to.view.address(code, position.index), code.int_type(8),
                                 to.outgrows_caches.choose(code.index(kOutputBytesAhead), code.index(0)));
  code.prefetch_run(ahead, position.lanes * size_of(to.view.dtype));
}

/// Whether to write the groups of vectors in a row past the caches, and the vectors after those. Null means never.
struct Streaming {
  Reg groups{}, rest{};
};

/// A line that was written only in part would cost more than streaming saves.
Streaming streaming_of(Context& context, const Destination& to, const Regs& index, const Regs& extents,
                       const Reg& length) {
  if (!may_be_long_run(to) || large_outputs(context.options).are_prefetched) return {};
  constexpr int64_t kLongRow = 16 * kCacheLine;
  const Reg start = to.view.address(context.code, index).convert(LLVMPtrToInt, context.code.int_type(64));
  const Reg bytes = length * size_of(to.view.dtype);
  const Reg whole_lines = ((start | bytes) & (kCacheLine - 1)).equals(0);
  const Reg is_aligned = to.outgrows_caches & (start & (Code::kStreamedBytes - 1)).equals(0);
  const Reg groups = is_aligned & (whole_lines | (bytes >= kLongRow));
  const int outer = to.axis - 1;
  if (outer < 0 || bytes.known().value_or(1) % Code::kStreamedBytes != 0) return {groups};
  // Rows that adjoin fill each other's lines.
  const Reg adjoin = is_aligned & to.view.strides[outer].equals(length) & (extents[outer] * bytes >= kLongRow);
  return {groups | adjoin, adjoin};
}

Source operand_source(Context& context, ir::Value tile) {
  const auto at = [&context, tile](const Position& position, Known known) {
    return read(context, tile, position, std::move(known));
  };
  if (!context.kernel.is_tile(tile)) return {tile, kAnyAxis, 1, at};
  const ir::TileSchedule& schedule = context.schedule(tile);
  return {tile, schedule.lane_axis, schedule.reading_cost(), at};
}

Source result_source(Context& context, const ir::Op& op) {
  const ir::TileSchedule& schedule = context.schedule(op.result());
  return {op.result(), schedule.compute_axis, schedule.cost, [&context, &op](const Position& position, Known known) {
            return compute(context, op, position, std::move(known));
          }};
}

Destination buffer_destination(Context& context, ir::Value tile) {
  return {context.buffer(tile), context.schedule(tile).lane_axis};
}

void emit_transposing_copy(Context& context, const Source& source, const Destination& to) {
  const Regs extents = context.extents(source.tile);
  const int lanes = context.lanes();
  // From one tensor to another, the reads are short runs that the CPU cannot foresee.
  const ir::Op* load = to.view.may_read_past_end ? nullptr : context.nests.fused(source.tile);
  const std::optional<View> next =
      load != nullptr && load->code == Opcode::load ? next_window(context, *load) : std::nullopt;
  for_each_outer(context.code, extents, {source.axis, to.axis}, [&](const Regs& outer) {
    const auto position = [&](int fixed_axis, const Reg& fixed, int axis, const Span& span) {
      Regs index = outer;
      index[fixed_axis] = fixed;
      return along(std::move(index), axis, lanes, span);
    };
    emit_transposition(
        context.code,
        {.rows = extents[to.axis],
         .columns = extents[source.axis],
         .lanes = lanes,
         .word = register_type(context.code, to.view.dtype),
         .columns_per_word = 1,
         .cost = source.cost,
         .in_written_order = !to.view.may_read_past_end,  // a tensor, whose misses cost more than those of scratch
         .read =
             [&](const Reg& row, const Span& span) {
               const Position place = position(to.axis, row, source.axis, span);
               if (next) context.code.prefetch(next->address(context.code, place.index), Cache::l2);
               return source.at(place, {});
             },
         .write =
             [&](const Reg& column, const Span& span, const Reg& vector) {
               context.store(to.view, position(source.axis, column, to.axis, span), vector);
             }});
  });
}

/// A nest whose vectors run along the axis of its destinations.
struct Lines {
  Regs extents;
  Stepping stepping;
  std::vector<Destination> destinations;
  std::function<Regs(const Position&)> values;  ///< One for each destination.
  std::vector<const ir::Op*> roots;             ///< Whose loads are worth prefetching.
};

Position in_destination(const Destination& to, Position position) {
  position.index[to.axis] = position.index[to.axis] * to.ways;
  position.lanes *= to.ways;
  if (position.count) position.count = position.count * to.ways;
  return position;
}

void emit_lines(Context& context, const Lines& lines) {
  const Stepping& stepping = lines.stepping;
  const int axis = lines.destinations[0].axis;
  const std::vector<NextWindow> windows =
      lines.roots.size() == 1 ? next_iteration_windows(context, *lines.roots[0]) : std::vector<NextWindow>();
  // Much of such a row lies past its last group.
  const bool is_short = stepping.capacity < kGroupsInLongRow * stepping.unroll * stepping.lanes;
  for_each_outer(context.code, lines.extents, {axis}, [&](const Regs& index) {
    std::vector<Streaming> streams(lines.destinations.size());
    for (size_t i = 0; i < streams.size() && stepping.seams.empty(); ++i)
      streams[i] = streaming_of(context, lines.destinations[i], index, lines.extents,
                                stepping.extent * lines.destinations[i].ways);
    for_each_wide_vector(context.code, stepping, [&](const Span& span, int lanes) {
      const Position position = along(index, axis, lanes, span);
      prefetch_windows(context, windows, position);
      const bool is_widest = lanes == stepping.unroll * stepping.lanes && !span.count;
      if (is_widest || (is_short && !span.count)) prefetch_ahead(context, lines.roots, position);
      const Regs values = lines.values(position);
      for (size_t i = 0; i < values.size(); ++i) {
        const Destination& to = lines.destinations[i];
        Position place = in_destination(to, position);
        if (is_widest) prefetch_output(context, to, place);
        const int64_t count = place.count ? place.count.known().value_or(1) : place.lanes;
        if (count * size_of(to.view.dtype) % Code::kStreamedBytes == 0)
          place.streams = is_widest ? streams[i].groups : streams[i].rest;
        context.store(to.view, place, values[i]);
      }
    });
  });
}

/// Where short rows adjoin in every tensor, they are one long row.
void emit_lines_or_through_rows(Context& context, const Lines& lines, const Shape& shape) {
  const bool has_stores = !lines.roots.empty() && lines.roots[0]->code == Opcode::store;
  const std::vector<const ir::Op*> accesses =
      has_stores ? accesses_of_short_rows(context.kernel, context.nests, lines.roots, context.lanes())
                 : std::vector<const ir::Op*>();
  if (accesses.empty()) return emit_lines(context, lines);
  Lines merged = lines;
  Stepping& whole = merged.stepping;
  Reg adjoin = context.code.truth(true);
  // A list's items are only likely to be contiguous.
  for (const ir::Op* access : accesses) adjoin = adjoin & context.window(*access).strides.back().equals(1);
  constexpr int64_t kLongEnough = 256;
  for (size_t axis = shape.size() - 1; axis-- > 0 && whole.capacity < kLongEnough;) {
    for (const ir::Op* access : accesses)
      if (shape[axis] > 1) adjoin = adjoin & context.window(*access).strides[axis].equals(whole.extent);
    whole.extent = whole.extent * std::exchange(merged.extents[axis], context.code.index(1));
    whole.capacity *= shape[axis];
  }
  context.code.when(adjoin, [&] { emit_lines(context, merged); }, [&] { emit_lines(context, lines); });
}

void emit_copy(Context& context, Source source, Destination to, std::vector<const ir::Op*> roots = {}) {
  const Shape& shape = context.shape(source.tile);
  if (element_count(shape) == 1) {
    return for_each_outer(context.code, context.extents(source.tile), {}, [&](const Regs& /*index*/) {
      const Position only{Regs(shape.size(), context.code.index(0))};
      context.store(to.view, only, source.at(only, {}));
    });
  }
  if (source.axis != kAnyAxis && shape[source.axis] == 1) source.axis = kAnyAxis;
  if (to.axis == kAnyAxis || shape[to.axis] == 1)
    to.axis = source.axis == kAnyAxis ? ir::innermost_axis(shape) : source.axis;
  if (source.axis != kAnyAxis && source.axis != to.axis) return emit_transposing_copy(context, source, to);

  const Regs extents = context.extents(source.tile);
  const bool rows_stay_apart = to.view.may_read_past_end || element_count(shape) == shape[to.axis];
  const Stepping stepping{extents[to.axis], shape[to.axis],
                          rows_stay_apart ? lanes_for(shape[to.axis], context.lanes()) : context.lanes(),
                          unroll_for(source.cost), context.nests.seams(source.tile, to.axis)};
  const auto value = [&](const Position& position) { return Regs{source.at(position, {})}; };
  emit_lines_or_through_rows(context, {extents, stepping, {to}, value, std::move(roots)}, shape);
}

Destination tensor_destination(Context& context, const ir::Op& store) {
  return {context.window(store), contiguous_axis(context.kernel, store), context.outgrows_caches[store.tensor]};
}

/// Two stores that alternate along the lanes become one, of vectors twice as long.
void emit_joined_stores(Context& context, const std::vector<const ir::Op*>& stores) {
  const std::optional<int> axis = common_axis(context.kernel, stores);
  if (!axis) {
    for (const ir::Op* store : stores)
      emit_copy(context, operand_source(context, store->operands[0]), tensor_destination(context, *store), {store});
    return;
  }
  ir::Values tiles;
  std::vector<Destination> destinations;
  int cost = 0;
  for (size_t i = 0; i < stores.size(); ++i) {
    cost = std::max(cost, context.schedule(tiles.emplace_back(stores[i]->operands[0])).reading_cost());
    if (i > 0 && *axis + 1 == std::ssize(context.shape(tiles[0])) &&
        !are_apart(context.kernel, *stores[i - 1], *stores[i])) {
      destinations.back().ways = 2;
      destinations.back().view.strides.back() = context.code.index(1);
    } else {
      destinations.emplace_back(tensor_destination(context, *stores[i])).axis = *axis;
    }
  }
  const auto values = [&](const Position& position) {
    const Regs each = read_together(context, tiles, position);
    Regs whole;
    for (auto next = each.begin(); next != each.end(); next += destinations[whole.size() - 1].ways)
      whole.push_back(destinations[whole.size()].ways == 1 ? *next : interleaved({next[0], next[1]}));
    return whole;
  };
  const Shape& shape = context.shape(tiles[0]);
  const Regs extents = context.extents(tiles[0]);
  const Stepping stepping{extents[*axis], shape[*axis], context.lanes(), unroll_for(cost)};
  emit_lines_or_through_rows(context, {extents, stepping, destinations, values, stores}, shape);
}

void emit_concat(Context& context, const ir::Op& op) {
  const Destination whole = buffer_destination(context, op.result());
  const int rank = context.kernel.type(op.result()).rank();
  Regs offsets(rank, context.code.index(0));
  context.outliner.emit_all(std::vector(op.operands.size(), kNestLength), [&](size_t i) {
    const ir::Value part = op.operands[i];
    emit_copy(context, operand_source(context, part), {whole.view.window(context.code, offsets, rank), whole.axis});
    offsets[op.axis] = offsets[op.axis] + context.extents(part)[op.axis];
  });
}

/// The result's buffer is dense, so writing the operand densely into it regroups the axes.
void emit_regrouping(Context& context, const ir::Op& op) {
  const Shape& shape = context.shape(op.operands[0]);
  View view = context.buffer(op.result());
  view.strides.clear();
  for (const int64_t stride : row_major_strides(shape)) view.strides.push_back(context.code.index(stride));
  emit_copy(context, operand_source(context, op.operands[0]), {view, ir::innermost_axis(shape)}, {&op});
}

}  // namespace

int64_t length_of(const Context& context, const ir::Op& op) {
  constexpr int64_t kLoopLength = 4, kMicrokernelsLength = 40;
  if (op.code == Opcode::concat) return kNestLength * std::ssize(op.operands);
  if (kind_of(op.code) == ir::Kind::matmul || op.code == Opcode::sort) return kMicrokernelsLength;
  if (!is_control(op.code)) return is_write(op.code) || is_tile_root(context.kernel, op) ? kNestLength : 1;
  int64_t length = kLoopLength;
  for (const ir::Block& block : op.blocks)
    for (const ir::Op& inner : block.ops) length += length_of(context, inner);
  return length;
}

void emit_nest(Context& context, const ir::Op& root) {
  if (root.code == Opcode::reduce || root.code == Opcode::scan) return emit_reduction(context, root);
  if (root.code == Opcode::sort) return emit_sort(context, root);
  if (root.code == Opcode::pack) return emit_pack(context, root);
  if (root.code == Opcode::scaled_matmul) return emit_scaled_matmul(context, root);
  if (root.code == Opcode::concat) return emit_concat(context, root);
  if (const auto group = context.store_groups.of(root); group.size() > 1) {
    if (group.back() == &root) emit_joined_stores(context, group);
    return;
  }
  if (regroups(context.kernel, root) && !context.nests.interleaves(root)) return emit_regrouping(context, root);
  if (root.code == Opcode::copy && context.schedule(root.operands[0]).buffer == context.schedule(root.result()).buffer)
    return;

  const bool is_store = root.code == Opcode::store;
  const Source source = is_store ? operand_source(context, root.operands[0]) : result_source(context, root);
  const Destination to = is_store ? tensor_destination(context, root) : buffer_destination(context, root.result());
  const ir::Op* fused = context.nests.matmul_of(root);
  if (fused == nullptr) return emit_copy(context, source, to, {&root});
  const ir::Op& matmul = *fused;
  const auto result = [&](const Position& position, const Reg& acc) {
    return source.at(position, {{matmul.result(), acc}});
  };
  const MatmulBlocking& blocking = matmul.schedule.blocking.value();
  const auto emit_packed = blocking.on_amx ? emit_amx_matmul : emit_register_matmul;
  const auto emit = blocking.form == MatmulForm::packed ? emit_packed : emit_gemv;
  // The matmul drives the loops, but an empty axis of capacity 1 in another operand empties the result too.
  Reg has_elements = context.code.truth(true);
  for (const Reg& extent : context.extents(source.tile)) has_elements = has_elements & (extent > 0);
  context.code.when(has_elements, [&] { emit(context, matmul, {result, source.cost, to.view}); });
}

}  // namespace kw::cpu
