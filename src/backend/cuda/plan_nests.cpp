// Gives each loop nest its thread layout, and the memory that it works in.
#include "backend/cuda/plan.h"
#include "ir/typing.h"

namespace kw::cuda {
namespace {

using ir::Opcode;
using passes::kAnyAxis;

constexpr int64_t kTensorCoreKBytes = 32;
constexpr int kStages = 3;

/// Tensor cores take 8-bit floats as the float16 that holds them exactly.
DType staged_type(DType dtype) { return is_float8(dtype) ? f16 : dtype; }

/// A packet more in each row puts the rows that ldmatrix reads together into different banks.
Pipeline::Panel panel_of(DType dtype, int64_t lines, int64_t k, bool is_read_along_k) {
  const int64_t padding = kPacketBytes / size_of(dtype);
  // ldmatrix transposes only halves.
  if (is_read_along_k || dtype == i8) return {is_read_along_k, k + padding, 1, lines * (k + padding)};
  return {false, 1, lines + padding, k * (lines + padding)};
}

class Nests {
 public:
  Nests(const ir::Kernel& kernel, const TargetInfo& target, Plan& plan)
      : kernel_(kernel), target_(target), plan_(plan), schedule_(plan.schedule) {}

  void run() {
    ir::walk(kernel_.body, [&](const ir::Op& op) {
      if (is_access(op.code) && kernel_.is_tile(ir::Kernel::accessed(op)) &&
          size_of(kernel_.tensors[op.tensor].dtype) == 1)
        plan_.widest_run = kPacketBytes;
    });
    ir::walk(kernel_.body, [&](const ir::Op& op) {
      if (!is_root(kernel_, schedule_, op) || (!is_write(op.code) && op.results.empty())) return;
      if (kernel_.is_tile(ir::Kernel::accessed(op))) plan_.nests.emplace(&op, nest_of(op));
    });
  }

 private:
  const Shape& shape(ir::Value value) const { return kernel_.type(value).shape; }
  int axis_of(ir::Value tile) const {
    const int axis = schedule_.tiles.at(tile).compute_axis;
    return axis == kAnyAxis ? passes::innermost_axis(shape(tile)) : axis;
  }

  size_t home_for(const ir::Op& root, DType dtype, int64_t elements, Shape strides = {}) {
    const int now = schedule_.order.place(root).begin;
    plan_.homes.push_back({dtype, elements, {now, now}, Space::shared, std::move(strides)});
    return plan_.homes.size() - 1;
  }

  Nest nest_of(const ir::Op& root) {
    if (const ir::Op* matmul = matmul_of(kernel_, schedule_, root)) return product(root, *matmul);
    if (works_along_axis(root.code)) return along_axis(root);
    const ir::Value tile = ir::Kernel::accessed(root);
    const int written_along = is_write(root.code) ? passes::contiguous_axis(kernel_, root) : kAnyAxis;
    if (root.code != Opcode::scatter)
      return {plan_.layout_along(shape(tile), written_along == kAnyAxis ? axis_of(tile) : written_along)};
    const int leading = kernel_.index_rank(root);
    Shape window(shape(tile).begin() + leading, shape(tile).end());
    if (window.empty()) window = {1};
    return {plan_.layout_along(window,
                               written_along == kAnyAxis ? passes::innermost_axis(window) : written_along - leading)};
  }

  Nest along_axis(const ir::Op& root) {
    const ir::Value source = root.operands[0];
    const Shape& lines = shape(source);
    if (root.code == Opcode::reduce && axis_of(source) != root.axis && lines[axis_of(source)] >= kWarpThreads)
      return {plan_.layout_along(shape(root.result()), axis_of(source))};  // each thread has totals of its own
    const DType dtype = ir::accumulator_type(kernel_.type(source).dtype);
    Nest nest{plan_.layout_along(lines, root.axis)};
    if (root.code != Opcode::sort && nest.layout.across > kWarpThreads)
      nest.totals = home_for(root, dtype, kBlockWarps);
    if (root.code != Opcode::reduce)
      nest.work =
          home_for(root, dtype, element_count(lines), passes::strides_along(lines, root.axis, lines[root.axis]));
    return nest;
  }

  Nest product(const ir::Op& root, const ir::Op& matmul) {
    Nest nest{.layout = ThreadLayout::mma(shape(matmul.result())), .matmul = &matmul};
    Pipeline& pipeline = nest.pipeline;
    pipeline.dtype = staged_type(kernel_.type(matmul.operands[0]).dtype);
    const int64_t element = size_of(pipeline.dtype), k = shape(matmul.operands[0]).back();
    // Two blocks' rings should fit a multiprocessor.
    for (int64_t bytes = 4 * kTensorCoreKBytes; bytes >= kTensorCoreKBytes; bytes /= 2) {
      pipeline.k = bytes / element;
      for (int side = 0; side < 2; ++side) {
        const ir::Value operand = matmul.operands[side];
        pipeline.panels[side] = panel_of(pipeline.dtype, side == 0 ? nest.layout.rows() : nest.layout.columns(),
                                         pipeline.k, axis_of(operand) != std::ssize(shape(operand)) - 2 + side);
      }
      if (pipeline.k / 2 < k && 2 * kStages * pipeline.stage_elements() * element <= target_.memory("shared").bytes)
        break;
    }
    pipeline.stages = static_cast<int>(std::min<int64_t>(kStages, ceil_div(k, pipeline.k)));
    nest.work = home_for(root, pipeline.dtype, pipeline.stages * pipeline.stage_elements());
    return nest;
  }

  const ir::Kernel& kernel_;
  const TargetInfo& target_;
  Plan& plan_;
  const passes::Schedule& schedule_;
};

}  // namespace

ThreadLayout Plan::layout_along(const Shape& shape, int axis) const {
  // A small tile has shorter runs, so that more threads take part.
  const int64_t share = ceil_div(element_count(shape), kBlockThreads);
  return ThreadLayout::along(shape, axis, static_cast<int>(std::min<int64_t>(share, widest_run)));
}

Plan::Plan(const ir::Kernel& kernel, const TargetInfo& target) : schedule(kernel) {
  passes::fuse(kernel, schedule);
  choose_axes(kernel, schedule);
  passes::share_buffers(kernel, schedule);
  for (const passes::Buffer& buffer : schedule.buffers)
    homes.push_back({kernel.type(buffer.tile).dtype, 0, buffer.life, buffer.per_thread ? Space::shared : Space::grid});
  plan_nests(kernel, target, *this);
  choose_registers(kernel, *this);
  place_homes(kernel, target, *this);
}

void plan_nests(const ir::Kernel& kernel, const TargetInfo& target, Plan& plan) { Nests(kernel, target, plan).run(); }

}  // namespace kw::cuda
