// A matmul. While the warps multiply one chunk of its depth, the next two are on their way into shared memory.
#include "backend/cuda/nests.h"

namespace kw::cuda {
namespace {

using ir::Opcode;

class Product {
 public:
  Product(Context& context, const ir::Op& root, const Nest& nest)
      : context_(context),
        out_(context.out),
        root_(root),
        op_(*nest.matmul),
        spread_(nest.spread),
        staging_(nest.staging),
        ring_(context.home(nest.work.value()).base),
        extents_(context.extents(op_.result())),
        depth_(context.extents(op_.operands[0]).back()),
        traversal_(out_, spread_, extents_, true) {}

  void emit() {
    const size_t axis = corner_.size(), rank = extents_.size();
    if (axis == rank) return pass();
    const int64_t step = axis + 2 < rank ? 1 : axis + 2 == rank ? spread_.rows() : spread_.columns();
    const std::string trips =
        spread_.shape[axis] <= step ? "1" : fmt::format("({} + {}) / {}", extents_[axis], step - 1, step);
    out_.repeat(trips, false, [&](const std::string& trip) {
      corner_.push_back(out_.index(times(trip, std::to_string(step))));
      emit();
    });
  }

 private:
  void pass() {
    const DType dtype = context_.dtype(op_.result());
    const View sums{out_.fresh('s'), {}, dtype, true};
    out_.line("{} {}[{}] = {{}};", type_name(dtype), sums.base, spread_.slots());
    if (op_.operands.size() > 2)
      traversal_.sums(corner_,
                      {[&](const Position& run) { sums.store(out_, run, read(context_, op_.operands[2], run)); }});
    std::string has_elements;
    for (size_t axis = 0; axis < extents_.size(); ++axis)
      if (extents_[axis] != std::to_string(spread_.shape[axis]))
        has_elements = both(has_elements, extents_[axis] + " > 0");
    out_.when(has_elements, [&] { accumulate(sums.base); });
    const auto known = [&](const Position& run) { return Known{{op_.result(), sums.load(out_, run)}}; };
    Traversal(out_, spread_, context_.extents(ir::Kernel::accessed(root_)), true)
        .sums(corner_, result_writer(context_, root_, known));
    if (!spread_.takes_one_pass()) out_.line("__syncthreads();");
  }

  void accumulate(const std::string& sums) {
    const int ahead = std::max(staging_.stages - 1, 1);
    const std::string chunks = out_.index(fmt::format("({} + {}) / {}", depth_, staging_.depth - 1, staging_.depth));
    out_.scope(fmt::format("KW_ROLLED for (int chunk = -{}; chunk < {}; ++chunk)", ahead, chunks), [&] {
      // After this the chunk is there, and the stage of the one before it is free.
      out_.when("chunk >= 0", [&] {
        out_.line("kw::await_copies<{}>();", ahead - 1);
        out_.line("__syncthreads();");
      });
      const std::string next = out_.index(fmt::format("chunk + {}", ahead));
      out_.when(fmt::format("{} < {}", next, chunks), [&] {
        for (int side = 0; side < 2; ++side)
          if (!in_place(side)) stage(side, next);
      });
      out_.line("kw::commit_copies();");
      out_.when("chunk >= 0", [&] {
        out_.line("kw::multiply_{}<{}, {}, {}>({}, {},", staging_.uses_tensor_cores() ? "on_tensor_cores" : "in_lanes",
                  spread_.tiles_down, spread_.tiles_across, staging_.depth, sums, panel(0));
        out_.line("    {});", panel(1));
      });
    });
  }

  int64_t lines(int side) const { return side == 0 ? spread_.rows() : spread_.columns(); }
  const std::string& first_line(int side) const { return corner_.end()[side - 2]; }

  /// Indexed by line, then depth.
  View stage_of(int side, const std::string& chunk) const {
    const Staging::Panel& panel = staging_.panels[side];
    return {fmt::format("({} + {} % {} * {} + {})", ring_, chunk, staging_.stages, staging_.stage_elements(),
                        side * staging_.panels[0].elements),
            {std::to_string(panel.line_stride), std::to_string(panel.depth_stride)},
            staging_.dtype};
  }

  /// The same for an operand that is stored in shared memory, if it can be read from there: it needs no zeros after it.
  std::optional<View> in_place(int side) const {
    const passes::Schedule& schedule = context_.plan.schedule;
    ir::Value tile = op_.operands[side];
    const Shape& shape = context_.shape(tile);
    if (shape.size() != 2 || context_.dtype(tile) != staging_.dtype || depth_ != std::to_string(shape[1 - side]) ||
        shape[1 - side] % staging_.depth != 0 || shape[side] % lines(side) != 0)
      return std::nullopt;
    int line_axis = side;
    if (const ir::Op* op = schedule.fused(tile); op != nullptr && op->code == Opcode::transpose) {
      tile = op->operands[0];
      line_axis = op->order[side];
    }
    if (!schedule.buffer_of.contains(tile)) return std::nullopt;
    View view = context_.buffer(tile);
    if (line_axis == 1) std::swap(view.strides[0], view.strides[1]);
    const bool is_shared = context_.plan.homes[schedule.buffer_of.at(tile)].space == Space::shared;
    return is_shared && (view.dtype != i8 || view.strides[1] == "1") ? std::optional(view) : std::nullopt;
  }

  std::string panel(int side) const {
    const std::string line = side == 0 ? traversal_.first_row() : traversal_.first_column();
    const std::optional<View> whole = in_place(side);
    const View view = whole.value_or(stage_of(side, "chunk"));
    const Expressions start = whole
                                  ? Expressions{plus(first_line(side), line), fmt::format("chunk * {}", staging_.depth)}
                                  : Expressions{line, "0"};
    return fmt::format("kw::Panel<{}, {}>{{&{}}}", type_name(view.dtype), fmt::join(view.strides, ", "),
                       view.element(start));
  }

  void stage(int side, const std::string& chunk) {
    const ir::Value operand = op_.operands[side];
    const Shape& shape = context_.shape(operand);
    const auto rank = static_cast<int>(shape.size());
    const std::array axes{rank - 2 + side, rank - 1 - side};  // of its lines and its depth
    const std::array start{first_line(side), out_.index(fmt::format("{} * {}", chunk, staging_.depth))};
    const Shape chunk_shape{lines(side), staging_.depth};
    Expressions left;
    for (int i = 0; i < 2; ++i) {
      const std::string extent = context_.extents(operand)[axes[i]];
      const bool is_full = extent == std::to_string(shape[axes[i]]) && shape[axes[i]] % chunk_shape[i] == 0;
      left.push_back(is_full ? std::to_string(chunk_shape[i])
                             : out_.index(fmt::format("kw::min({} - {}, {})", extent, start[i], chunk_shape[i])));
    }
    const int along = staging_.panels[side].is_read_along_depth ? 1 : 0;
    const Spread spread = Spread::along(chunk_shape, along, static_cast<int>(kPacketBytes / size_of(staging_.dtype)));
    const View to = stage_of(side, chunk);
    const auto whole = [](Position place) {
      place.count = std::to_string(place.lanes);
      return place;
    };
    const auto copy = [&](const Position& place) {
      Position run = place;
      run.index.assign(corner_.end() - rank, corner_.end());
      for (int batch = 0; batch < rank - 2; ++batch)
        if (shape[batch] == 1) run.index[batch] = "0";
      for (int i = 0; i < 2; ++i) run.index[axes[i]] = out_.index(plus(start[i], place.index[i]));
      run.axis = axes[along];
      fetch(context_, operand, run, to, whole(place));
    };
    const auto clear = [&](const Position& place) {
      out_.when(fmt::format("{} < {} && {} < {}", place.index[0], chunk_shape[0], place.index[1], chunk_shape[1]), [&] {
        if (to.strides[along] == "1") return out_.line("kw::clear_packet(&{});", to.element(place.index));
        to.store(out_, whole(place), {type_name(to.dtype) + "()"});
      });
    };
    Traversal(out_, spread, left, true).runs({copy, clear});
  }

  Context& context_;
  Source& out_;
  const ir::Op& root_;
  const ir::Op& op_;
  const Spread& spread_;
  const Staging& staging_;
  std::string ring_;
  Expressions extents_;
  std::string depth_;
  Traversal traversal_;
  Expressions corner_;  // of the pass
};

}  // namespace

void emit_product(Context& context, const ir::Op& root, const Nest& nest) { Product(context, root, nest).emit(); }

}  // namespace kw::cuda
