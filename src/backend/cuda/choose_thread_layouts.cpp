// Gives each loop nest its thread layout.
//
//   %c = matmul %a, %b : ...    ->    %c = matmul %a, %b : ... threads([64, 64] axis 1 ... mma 1 by 4)
//
// It stands after `share_buffers` and `stage_loads`, when the roots are settled.
#include <bit>

#include "backend/cuda/operands.h"
#include "backend/cuda/schedule.h"

namespace kw::cuda {
namespace {

using ir::innermost_axis, ir::kAnyAxis, ir::Opcode;

/// One warp reduces a tile with so few elements sooner than several could meet.
constexpr int64_t kFewElements = int64_t{4} * kWarpThreads;
/// With small tiles a block has fewer threads, so that each has this many elements, and more tasks are under way at
/// once.
constexpr int64_t kThreadElements = 16;
/// A multiprocessor has room for 32 blocks, and for 64 warps.
constexpr int kLeastWarps = 2;

class ThreadLayouts {
 public:
  ThreadLayouts(ir::Kernel& kernel, const PassContext& context)
      : kernel_(kernel),
        context_(context),
        nests_(kernel),
        widest_run_(widest_run(kernel)),
        warps_(warps_for(kernel, context)) {}

  void run() {
    ir::walk(kernel_.body, [&](ir::Op& op) {
      if (!is_tile_root(kernel_, op)) return;
      const ir::Buffer none, &buffer = is_write(op.code) ? none : kernel_.buffers[kernel_[op.result()].schedule.buffer];
      const ir::Op* matmul = nests_.matmul_of(op);
      const ThreadLayout layout = matmul != nullptr                      ? matmul_layout(kernel_, *matmul, context_)
                                  : works_along_axis(op.code)            ? along_axis(op)
                                  : buffer.swizzled || buffer.stages > 0 ? in_packets(op.result())
                                                                         : plain(op);
      op.schedule.threads = layout;
      // Rolled loops end with the extents, and so would write no zeros after them.
      op.schedule.unrolled = buffer.swizzled && buffer.stages == 0;
    });
  }

 private:
  const Shape& shape(ir::Value value) const { return kernel_.type(value).shape; }

  ThreadLayout in_packets(ir::Value tile) const {
    return copy_layout(shape(tile), axis_of(kernel_, tile), kernel_.type(tile).dtype, warps_);
  }

  ThreadLayout plain(const ir::Op& root) const {
    const ir::Value tile = ir::Kernel::accessed(root);
    const int written_along = is_write(root.code) ? contiguous_axis(kernel_, root) : kAnyAxis;
    // The lines that a thread reads of a tile that lies the other way start in one bank, so few threads share one.
    if (root.code == Opcode::store && written_along != kAnyAxis && kernel_[tile].schedule.stored &&
        axis_of(kernel_, tile) != written_along)
      return layout_of_runs(shape(tile), written_along, widest_run_, warps_, 2);
    // If a run took two packets, each instruction would write only half of each sector.
    if (root.code == Opcode::store && written_along != kAnyAxis && nests_.fused_load(tile) == nullptr)
      return tile_layout(
          shape(tile), written_along,
          static_cast<int>(std::min<int64_t>(widest_run_, kPacketBytes / size_of(kernel_.type(tile).dtype))), warps_);
    if (root.code != Opcode::scatter)
      return tile_layout(shape(tile), written_along == kAnyAxis ? axis_of(kernel_, tile) : written_along, widest_run_,
                         warps_);
    const int leading = kernel_.index_rank(root);
    Shape window(shape(tile).begin() + leading, shape(tile).end());
    if (window.empty()) window = {1};
    return tile_layout(window, written_along == kAnyAxis ? innermost_axis(window) : written_along - leading,
                       widest_run_, warps_);
  }

  ThreadLayout along_axis(const ir::Op& root) const {
    const Shape& lines = shape(root.operands[0]);
    const int axis = axis_of(kernel_, root.operands[0]);
    if (root.code == Opcode::reduce && axis != root.axis && lines[axis] >= kWarpThreads)
      return tile_layout(shape(root.result()), axis, widest_run_, warps_);  // each thread has totals of its own
    if (root.code == Opcode::reduce && element_count(lines) <= kFewElements)
      return layout_of_runs(lines, root.axis, static_cast<int>(ceil_div(lines[root.axis], kWarpThreads)), warps_);
    return tile_layout(lines, root.axis, widest_run_, warps_);
  }

  ir::Kernel& kernel_;
  const PassContext& context_;
  const ir::Nests nests_;
  int widest_run_, warps_;
};

}  // namespace

ThreadLayout matmul_layout(const ir::Kernel& kernel, const ir::Op& matmul, const PassContext& context) {
  const bool in_warpgroups = has_warpgroups(context.target) && suits_warpgroups(kernel, matmul);
  return (in_warpgroups ? warpgroup_layout : mma_layout)(kernel.type(matmul.result()).shape,
                                                         static_cast<int>(context.tunables[kWarps]));
}

int warps_for(const ir::Kernel& kernel, const PassContext& context) {
  const auto most = static_cast<int>(context.tunables[kWarps]);
  if (context.tunables.values.contains(kWarps.name) || contains(kernel.body, Opcode::matmul)) return most;
  int64_t largest = 0;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (makes_tile(kernel, op)) largest = std::max(largest, element_count(kernel.type(op.result()).shape));
  });
  const auto wanted = static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(largest, kThreadElements * kWarpThreads)));
  return largest == 0 ? most : static_cast<int>(std::clamp<int64_t>(wanted, kLeastWarps, most));
}

ir::Buffer shared_buffer(DType dtype, int64_t elements, Shape strides) {
  return {dtype, std::string(kSharedMemory), round_up(elements * size_of(dtype), kBufferAlignment), std::move(strides)};
}

ir::Buffer banked_buffer(const ir::Kernel& kernel, ir::Value tile) {
  const auto& [dtype, shape] = kernel.type(tile);
  const int axis = axis_of(kernel, tile);
  const int64_t packet = kPacketBytes / size_of(dtype), lines = element_count(shape) / shape[axis];
  // Lines that are an odd number of packets apart start in different banks.
  const int64_t pitch = lines > 1 && shape[axis] >= packet ? (ceil_div(shape[axis], packet) | 1) * packet : shape[axis];
  return shared_buffer(dtype, lines * pitch, ir::strides_along(shape, axis, pitch));
}

void share_banked_buffers(ir::Kernel& kernel) {
  const auto buffer_for = [&](const ir::Nests& nests, ir::Value tile) {
    ir::Buffer buffer = banked_buffer(kernel, tile);
    if (!nests.inside_parallel(*nests.definition(tile))) buffer.memory = kGridMemory;
    return buffer;
  };
  passes::share_buffers(kernel, buffer_for, true);
}

void choose_thread_layouts(ir::Kernel& kernel, PassContext& context) {
  passes::require_buffers(kernel);
  ThreadLayouts(kernel, context).run();
}

}  // namespace kw::cuda
