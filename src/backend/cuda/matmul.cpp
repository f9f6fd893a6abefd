// A matmul. While the warps multiply one chunk of K, the next are on their way into shared memory, unless both operands
// are there already.
#include <algorithm>

#include "backend/cuda/bulk_copies.h"
#include "backend/cuda/nests.h"

namespace kw::cuda {
namespace {

using Mode = Traversal::Mode;

class Matmul {
 public:
  Matmul(Context& context, const ir::Op& root, const ir::Op& matmul)
      : context_(context),
        out_(context.out),
        root_(root),
        op_(matmul),
        layout_(root.schedule.threads.value()),
        pipeline_(matmul.schedule.pipeline.value()),
        operands_(context.kernel, context.nests, matmul, layout_, pipeline_),
        extents_(context.extents(op_.result())),
        k_(context.extents(op_.operands[0]).back()),
        acc_{out_.fresh('s'), {}, context.dtype(op_.result()), true} {}

  void emit() {
    const size_t axis = corner_.size(), rank = extents_.size();
    if (axis == rank) return pass();
    const int64_t step = axis + 2 < rank ? 1 : axis + 2 == rank ? block_rows(layout_) : block_columns(layout_);
    const std::string trips =
        layout_.shape[axis] <= step ? "1" : fmt::format("({} + {}) / {}", extents_[axis], step - 1, step);
    out_.repeat(trips, Unroll::never, [&](const std::string& trip) {
      corner_.push_back(out_.index(times(trip, std::to_string(step))));
      emit();
    });
  }

 private:
  void pass() {
    out_.line("{} {}[{}] = {{}};", type_name(acc_.dtype), acc_.base, thread_elements(layout_));
    for (const ir::Value addend : context_.kernel.operands(op_, ir::Group::addend)) {
      const Traversal traversal(out_, layout_, extents_for_registers(context_, context_.fused(addend), addend),
                                Mode::to_registers, corner_);
      out_.versions(
          [&] { traversal.runs({[&](const Position& run) { acc_.store(out_, run, read(context_, addend, run)); }}); });
    }
    operands_.stage_elements() == 0 ? multiply_in_place() : multiply_chunks();
    const auto known = [&](const Position& run) { return Known{{op_.result(), acc_.load(out_, run)}}; };
    out_.versions([&] { traversal_of(context_, root_, corner_).runs(result_writer(context_, root_, known)); });
    if (!takes_one_pass(layout_)) out_.line("__syncthreads();");
  }

  void multiply(int64_t k, const std::string& a, const std::string& b) {
    if (pipeline_.warpgroups)
      out_.line("kw::multiply_in_warpgroup<{}, {}>({}, {},", 8 * layout_.tiles_across, k, acc_.base, a);
    else
      out_.line("kw::multiply_{}<{}, {}, {}>({}, {},",
                is_for_tensor_cores(operands_.dtype) ? "on_tensor_cores" : "in_lanes", layout_.tiles_down,
                layout_.tiles_across, k, acc_.base, a);
    out_.line("    {});", b);
  }

  void as_group(const Source::Body& products) {
    if (pipeline_.warpgroups) out_.line("kw::begin_products({});", acc_.base);
    products();
    if (pipeline_.warpgroups) out_.line("kw::commit_products();");
  }

  /// From seam to seam. Past their extents, both have zeros.
  void multiply_in_place() {
    const std::string rows = has_rows_in_registers(context_.kernel, op_) ? out_.fresh('a') : "";
    if (!rows.empty())
      out_.line("kw::Fragments<{}, {}> {}({}, {});", type_name(operands_.dtype), operands_.depth(0), rows,
                context_.buffer(op_.operands[0]).base, k_);
    as_group([&] {
      auto a = operands_.sides[0].in_place.begin(), b = operands_.sides[1].in_place.begin();
      for (int64_t k = 0; k < operands_.depth(0);) {
        const int64_t end = std::min(a->k_end, b->k_end);
        multiply(end - k,
                 rows.empty() ? panel(0, *a, std::to_string(k - a->k_begin)) : fmt::format("{}.from({})", rows, k),
                 panel(1, *b, std::to_string(k - b->k_begin)));
        k = end;
        if (a->k_end == k) ++a;
        if (b->k_end == k) ++b;
      }
    });
    finish_products();
  }

  void finish_products() {
    if (pipeline_.warpgroups) out_.line("kw::finish_products({});", acc_.base);
  }

  void multiply_chunks() {
    std::string has_elements;
    for (size_t axis = 0; axis < extents_.size(); ++axis)
      if (extents_[axis] != std::to_string(layout_.shape[axis]))
        has_elements = both(has_elements, extents_[axis] + " > 0");
    const std::string all = fmt::format("({} + {}) / {}", k_, pipeline_.k - 1, pipeline_.k);
    const std::string chunks = out_.index(has_elements.empty() ? all : fmt::format("{} ? {} : 0", has_elements, all));
    const std::vector<BulkOperand> bulk = bulk_operands(context_.kernel, context_.nests, op_, layout_);
    const auto has_map = [&](const BulkOperand& each) {
      return std::ranges::count(context_.tensor_maps, each.map) > 0;
    };
    if (bulk.empty() || !std::ranges::all_of(bulk, has_map)) return copy_in_packets(chunks);
    out_.when(can_copy_in_bulk(bulk), [&] { copy_in_bulk(bulk, chunks); }, [&] { copy_in_packets(chunks); });
  }

  /// The engine gives zeros only past the end of a tensor, so a partial chunk must end there. Lines past the extent
  /// reach only results that do not exist.
  std::string can_copy_in_bulk(const std::vector<BulkOperand>& operands) const {
    std::string condition;
    for (const auto& [side, load, line_axis, map] : operands) {
      const size_t k_axis = map.axes.size() - 1 - line_axis;
      condition =
          both(condition, fmt::format("{0} && ({1} % {2} == 0 || {3} + {1} == {4})", can_use_map(context_, *load, map),
                                      k_, pipeline_.k, context_.scalar(context_.kernel.offsets(*load)[k_axis]),
                                      context_.tensors[map.tensor].sizes[k_axis]));
    }
    return condition;
  }

  /// One thread asks for each chunk, and all wait for its bytes.
  void copy_in_bulk(const std::vector<BulkOperand>& operands, const std::string& chunks) {
    const std::string arrivals = context_.buffer(op_.schedule.totals).base;
    const int stages = pipeline_.stages;
    open_arrivals(context_, arrivals, stages);
    out_.scope(fmt::format("KW_ROLLED for (int chunk = -{}; chunk < {}; ++chunk)", stages - 1, chunks), [&] {
      out_.when("chunk >= 0", [&] {
        out_.line("kw::await_arrivals({0} + unsigned(chunk) % {1}, unsigned(chunk) / {1});", arrivals, stages);
        as_group([&] { multiply(pipeline_.k, chunk_panel(0), chunk_panel(1)); });
        // After this the stage of the chunk before is free.
        out_.line("kw::await_products<1>();");
        out_.line("__syncthreads();");
      });
      const std::string next = out_.index(fmt::format("chunk + {}", stages - 1));
      out_.when(fmt::format("thread == 0 && {} < {}", next, chunks), [&] {
        const std::string own = fmt::format("{} + unsigned({}) % {}", arrivals, next, stages);
        out_.line("kw::expect_bytes({}, {});", own, operands_.stage_elements() * size_of(operands_.dtype));
        for (const BulkOperand& operand : operands) copy_boxes(operand, next, own);
      });
    });
    finish_products();
    close_arrivals(context_, arrivals, stages);
  }

  void copy_boxes(const BulkOperand& operand, const std::string& chunk, const std::string& arrivals) {
    const View to = stage_of(operand.side, chunk);
    const int64_t step = to.strides[1] == "1" ? operand.map.lines : ir::kSwizzleBytes / size_of(to.dtype);
    for (int64_t line = 0; line < lines(operand.side); line += step) {
      Expressions place(2, times(chunk, std::to_string(pipeline_.k)));
      place[operand.line_axis] = plus(first_line(operand.side), std::to_string(line));
      start_bulk_copy(context_, *operand.load, operand.map, place, to.element({std::to_string(line), "0"}), arrivals);
    }
  }

  void copy_in_packets(const std::string& chunks) {
    // A warpgroup goes on to the next chunk while it still reads the last.
    const int unfinished = pipeline_.warpgroups && pipeline_.stages > 2 ? 1 : 0;
    const int ahead = std::max(pipeline_.stages - 1 - unfinished, 1);
    out_.scope(fmt::format("KW_ROLLED for (int chunk = -{}; chunk < {}; ++chunk)", ahead, chunks), [&] {
      // After this the chunk is there, and the stage for the next is free.
      out_.when("chunk >= 0", [&] { context_.barriers.barrier(ahead - 1, pipeline_.warpgroups); });
      const std::string next = out_.index(fmt::format("chunk + {}", ahead));
      out_.when(fmt::format("{} < {}", next, chunks), [&] {
        for (int side = 0; side < 2; ++side)
          if (operands_.sides[side].in_place.empty()) stage(side, next);
      });
      out_.line("kw::commit_copies();");
      out_.when("chunk >= 0", [&] {
        as_group([&] { multiply(pipeline_.k, chunk_panel(0), chunk_panel(1)); });
        if (pipeline_.warpgroups) out_.line("kw::await_products<{}>();", unfinished);
      });
    });
    finish_products();
  }

  int64_t lines(int side) const { return side == 0 ? block_rows(layout_) : block_columns(layout_); }
  const std::string& first_line(int side) const { return corner_.end()[side - 2]; }
  /// Of this warp or warpgroup, within the pass.
  std::string own_line(int side) const {
    if (!pipeline_.warpgroups) return side == 0 ? first_row(layout_) : first_column(layout_);
    return fmt::format("warpgroup {} {} * {}", side == 0 ? '%' : '/', block_rows(layout_) / kWarpgroupRows,
                       operands_.sides[side].span);
  }

  /// Indexed by line, then K.
  View stage_of(int side, const std::string& chunk) const {
    const Operands::Side& own = operands_.sides[side];
    return {.base = fmt::format("({} + unsigned({}) % {} * {} + {})", context_.buffer(op_.schedule.work).base, chunk,
                                pipeline_.stages, operands_.stage_elements(), side * operands_.sides[0].elements),
            .strides = {std::to_string(own.line_stride), std::to_string(own.k_stride)},
            .dtype = operands_.dtype,
            .swizzled_lines = pipeline_.warpgroups ? own.elements / std::max(own.line_stride, own.k_stride) : 0,
            .is_aligned = true};
  }

  static std::string swizzled_panel(const View& view, int line_axis, const std::string& line, const std::string& k) {
    return fmt::format("kw::SwizzledPanel<{}, {}, {}>{{{}, {}, {}}}", type_name(view.dtype), view.swizzled_lines,
                       view.strides[line_axis] != "1", view.base, line, k);
  }

  std::string panel(int side, const OperandPart& part, const std::string& k) const {
    const ir::Type& type = context_.kernel.type(part.tile);
    const int64_t room = swizzled_shape(type, axis_of(context_.kernel, part.tile))[part.line_axis];
    std::string line = plus(first_line(side), own_line(side));
    // Warps that have no lines of the result multiply the last ones again.
    if (room % lines(side) != 0) line = fmt::format("kw::min({}, {})", line, room - operands_.sides[side].span);
    return swizzled_panel(context_.buffer(part.tile), part.line_axis, line, k);
  }

  std::string chunk_panel(int side) const {
    if (const std::vector<OperandPart>& parts = operands_.sides[side].in_place; !parts.empty())
      return panel(side, parts[0], fmt::format("chunk * {}", pipeline_.k));
    const View view = stage_of(side, "chunk");
    if (view.swizzled_lines > 0) return swizzled_panel(view, 0, own_line(side), "0");
    return fmt::format("kw::Panel<{}, {}>{{&{}}}", type_name(view.dtype), fmt::join(view.strides, ", "),
                       view.element({own_line(side), "0"}));
  }

  void stage(int side, const std::string& chunk) {
    const ir::Value operand = op_.operands[side];
    const Shape& shape = context_.shape(operand);
    const auto rank = static_cast<int>(shape.size());
    const std::array axes{rank - 2 + side, rank - 1 - side};  // of its lines and K
    const std::array start{first_line(side), out_.index(fmt::format("{} * {}", chunk, pipeline_.k))};
    const Shape chunk_shape{lines(side), pipeline_.k};
    Expressions left;
    for (int i = 0; i < 2; ++i) {
      const std::string extent = context_.extents(operand)[axes[i]];
      const bool is_full = extent == std::to_string(shape[axes[i]]) && shape[axes[i]] % chunk_shape[i] == 0;
      left.push_back(is_full ? std::to_string(chunk_shape[i])
                             : out_.index(fmt::format("kw::min({} - {}, {})", extent, start[i], chunk_shape[i])));
    }
    const int along = operands_.sides[side].is_read_along_k ? 1 : 0;
    const View to = stage_of(side, chunk);
    const auto in_operand = [&](Position run) {
      const Expressions in_chunk = std::exchange(run.index, {corner_.end() - rank, corner_.end()});
      for (int batch = 0; batch < rank - 2; ++batch)
        if (shape[batch] == 1) run.index[batch] = "0";
      for (int i = 0; i < 2; ++i) run.index[axes[i]] = out_.index(plus(start[i], in_chunk[i]));
      run.axis = axes[along];
      return run;
    };
    if (to.strides[along] != "1") return out_.versions([&] { transpose_bytes(side, left, to, in_operand); });
    const auto copy = [&](const Position& run) {
      Position place = run;
      place.count = std::to_string(place.lanes);
      fetch(context_, operand, in_operand(run), to, place);
    };
    const Traversal traversal(out_, copy_layout(chunk_shape, along, operands_.dtype, layout_.warps), left,
                              Mode::filling);
    out_.versions([&] { traversal.runs({copy}); });
  }

  /// Tensor cores read bytes only along K. A thread reads four packets that lie across it, and writes a word of each
  /// line.
  void transpose_bytes(int side, const Expressions& left, const View& to,
                       const std::function<Position(Position)>& in_operand) {
    constexpr int kLanes = kPacketBytes;
    // Two threads read a whole sector, and those of a warp write to different banks.
    const int across = lines(side) % (2 * kLanes) == 0 ? 2 : 1;
    const Shape shape{lines(side) / (across * kLanes), pipeline_.k / 4, across * kLanes};
    const Expressions all{std::to_string(shape[0]), std::to_string(shape[1]), std::to_string(shape[2])};
    const bool are_whole = out_.assumes(fmt::format("{} % {} == 0", left[0], kLanes));
    Traversal(out_, {shape, 2, kLanes, across, 0, 0, layout_.warps}, all, Mode::filling)
        .runs({[&](const Position& place) {
          const std::string line = out_.index(plus(times(place.index[0], all[2]), place.index[2]));
          const std::string k = out_.index(times(place.index[1], "4")), words = out_.fresh('w');
          out_.line("kw::u32 {}[4][4] = {{}};", words);
          out_.repeat("4", Unroll::wholly, [&](const std::string& step) {
            out_.when(fmt::format("{} < {} && {} + {} < {}", line, left[0], k, step, left[1]), [&] {
              const std::string count = are_whole
                                            ? std::to_string(kLanes)
                                            : out_.index(fmt::format("kw::min({} - {}, {})", left[0], line, kLanes));
              const Position run = in_operand({{line, plus(k, step)}, 0, kLanes, count});
              const Lanes bytes = padded(context_, read(context_, op_.operands[side], run), run, i8, i8);
              out_.line("memcpy({}[{}], {}, {});", words, step, bytes.name, kLanes);
            });
          });
          out_.line("KW_LANES({}) kw::store_column(&{}, {}, l);", kLanes, to.element({line + " + l", k}), words);
        }});
  }

  Context& context_;
  Source& out_;
  const ir::Op& root_;
  const ir::Op& op_;
  const ThreadLayout& layout_;
  const ir::Pipeline& pipeline_;
  Operands operands_;
  Expressions extents_;
  std::string k_;
  View acc_;
  Expressions corner_;  // of the pass
};

}  // namespace

void emit_matmul(Context& context, const ir::Op& root, const ir::Op& matmul) { Matmul(context, root, matmul).emit(); }

}  // namespace kw::cuda
