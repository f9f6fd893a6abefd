// How code for a GPU is scheduled: what autotuning may change, and the passes of its own that fill in ir/schedule.h.
#pragma once

#include "backend/cuda/thread_layout.h"
#include "passes/passes.h"

namespace kw::cuda {

/// Beside registers. The last two are in global memory: a block's own, for what shared memory has no room for, and the
/// grid's, for tiles that are made outside parallel loops.
inline constexpr std::string_view kSharedMemory = "shared", kBlockMemory = "block", kGridMemory = "grid";
inline constexpr int64_t kBufferAlignment = 128;

/// A larger tile is cut. With 32 floats for each thread, several blocks share a multiprocessor.
inline constexpr Tunable kTileBytes{"cut", 32 << 10};
/// The same for a matmul, whose square accumulator then takes 64 registers of each thread.
inline constexpr Tunable kMatmulSide{"side", 128};
inline constexpr Tunable kWarps{"warps", kBlockWarps};
/// How many chunks of K a matmul's pipeline holds, and the most bytes of each of their lines.
inline constexpr Tunable kPipelineStages{"stages", 3}, kPipelineBytes{"chunk", 128};

void choose_axes(ir::Kernel& kernel);
void share_banked_buffers(ir::Kernel& kernel);
void stage_loads(ir::Kernel& kernel, PassContext& context);
void choose_thread_layouts(ir::Kernel& kernel, PassContext& context);
void choose_registers(ir::Kernel& kernel, PassContext& context);
void choose_pipelines(ir::Kernel& kernel, PassContext& context);

// What several of those need.
ThreadLayout matmul_layout(const ir::Kernel& kernel, const ir::Op& matmul, const PassContext& context);
int warps_for(const ir::Kernel& kernel, const PassContext& context);
ir::Buffer shared_buffer(DType dtype, int64_t elements, Shape strides);
/// For a tile in shared memory, such that a warp can read it along its lines or across them.
ir::Buffer banked_buffer(const ir::Kernel& kernel, ir::Value tile);

}  // namespace kw::cuda
