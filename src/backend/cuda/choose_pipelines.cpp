// Gives each matmul its pipeline, and each nest the shared memory that it works in.
//
//   %c = matmul %a, %b : ... threads(...)    ->    ... pipeline(k 64 stages 3) threads(...) work #1
//
// It stands after `choose_registers`, which settles the thread layouts and what else is in shared memory.
#include "analysis/buffers.h"
#include "backend/cuda/bulk_copies.h"
#include "backend/cuda/schedule.h"
#include "ir/typing.h"

namespace kw::cuda {
namespace {

using ir::Opcode;

class Pipelines {
 public:
  Pipelines(ir::Kernel& kernel, const PassContext& context)
      : kernel_(kernel), context_(context), nests_(kernel), lives_(analysis::lifetimes(kernel)) {}

  void run() {
    ir::ValueMap<ir::Op*> matmuls;
    ir::walk(kernel_.body, [&](ir::Op& op) {
      if (op.code == Opcode::matmul) matmuls[op.result()] = &op;
      // One thread performs it, and passes the old value to the others.
      if (op.code == Opcode::atomic && !kernel_.is_tile(op.result()))
        op.schedule.work = add_work_buffer(kernel_.type(op.result()).dtype, 1);
      if (!is_tile_root(kernel_, op)) return;
      passes::require_pass(op.schedule.threads.has_value(), "choose_thread_layouts", kernel_);
      if (const ir::Op* matmul = nests_.matmul_of(op)) for_matmul(op, *matmuls.at(matmul->result()));
      if (works_along_axis(op.code)) along_axis(op);
    });
    if (!uses_warpgroups(kernel_)) return;
    ir::walk(kernel_.body, [&](ir::Op& op) {
      const int buffer = op.code == Opcode::load ? kernel_[op.result()].schedule.buffer : ir::kNoBuffer;
      const int stages = buffer == ir::kNoBuffer ? 0 : kernel_.buffers[buffer].stages;
      if (stages < 2 || !bulk_map(kernel_, op)) return;
      op.schedule.totals = add_work_buffer(u64, stages);
      kernel_.buffers.back().lasting = true;
    });
  }

 private:
  /// One without strides is addressed by code that works only in shared memory.
  int add_work_buffer(DType dtype, int64_t elements, const Shape& strides = {}) {
    kernel_.buffers.emplace_back(shared_buffer(dtype, elements, strides)).pinned = strides.empty();
    return static_cast<int>(kernel_.buffers.size()) - 1;
  }

  void along_axis(ir::Op& root) {
    const ThreadLayout& layout = root.schedule.threads.value();
    const Shape& lines = kernel_.type(root.operands[0]).shape;
    const DType dtype = ir::accumulator_type(kernel_.type(root.operands[0]).dtype);
    if (root.code != Opcode::sort && layout.axis == root.axis && !layout.is_replicated() && warps_in_line(layout) > 1) {
      root.schedule.totals = add_work_buffer(
          dtype, root.code == Opcode::scan ? int64_t{2} * layout.warps : covered_lines(layout) * warps_in_line(layout));
      // Between matmuls, to use its bytes for anything else would take one more barrier in each trip.
      const ir::Op* parent = nests_.place(root).parent;
      kernel_.buffers.back().lasting = layout.is_mma() && parent != nullptr && parent->code == Opcode::loop;
    }
    if (root.code == Opcode::sort)
      root.schedule.work =
          add_work_buffer(dtype, element_count(lines), ir::strides_along(lines, root.axis, lines[root.axis]));
  }

  /// Two blocks share a multiprocessor, unless one has all its registers.
  int64_t room_for_pipeline(const ir::Op& root) const {
    const int64_t all = context_.target.memory(kSharedMemory).bytes;
    int64_t left = all - ir::kSwizzledAlignment;
    const int position = nests_.place(root).begin;
    for (size_t i = 0; i < lives_.size(); ++i)
      if (kernel_.buffers[i].memory == kSharedMemory && lives_[i].overlaps({position, position}))
        left -= kernel_.buffers[i].bytes;
    return std::min(std::max(left, all / 8), thread_elements(root.schedule.threads.value()) > 64 ? all : all / 2);
  }

  void for_matmul(const ir::Op& root, ir::Op& matmul) {
    const DType dtype = staged_type(kernel_.type(matmul.operands[0]).dtype);
    const int64_t k = kernel_.type(matmul.operands[0]).shape.back(), least = kTensorCoreKBytes / size_of(dtype);
    ir::Pipeline& pipeline = matmul.schedule.pipeline.emplace(
        ir::Pipeline{static_cast<int64_t>(context_.tunables[kPipelineBytes]) / size_of(dtype), 1,
                     has_warpgroups(context_.target) && suits_warpgroups(kernel_, matmul)});
    const auto stage_bytes = [&] {
      return Operands(kernel_, nests_, matmul, root.schedule.threads.value(), pipeline).stage_elements() *
             size_of(dtype);
    };
    if (stage_bytes() == 0) return void(pipeline.k = k);
    // Warpgroups read one stage more. Their lines have one length, so a shorter chunk may save nothing.
    const int64_t room = room_for_pipeline(root);
    const int64_t most = static_cast<int64_t>(context_.tunables[kPipelineStages]) + (pipeline.warpgroups ? 1 : 0);
    const int64_t wanted = pipeline.warpgroups ? 2 : most;
    while (pipeline.k > least &&
           (pipeline.k / 2 >= k || std::min(wanted, ceil_div(k, pipeline.k)) * stage_bytes() > room))
      pipeline.k /= 2;
    pipeline.stages =
        static_cast<int>(std::min({most, ceil_div(k, pipeline.k), std::max<int64_t>(room / stage_bytes(), 2)}));
    matmul.schedule.work = add_work_buffer(dtype, pipeline.stages * stage_bytes() / size_of(dtype));
    kernel_.buffers.back().swizzled = pipeline.warpgroups;
    // The copy engine counts the bytes of each stage as they arrive.
    if (!bulk_operands(kernel_, nests_, matmul, root.schedule.threads.value()).empty())
      matmul.schedule.totals = add_work_buffer(u64, pipeline.stages);
  }

  ir::Kernel& kernel_;
  const PassContext& context_;
  const ir::Nests nests_;
  std::vector<analysis::Lifetime> lives_;
};

}  // namespace

void choose_pipelines(ir::Kernel& kernel, PassContext& context) {
  passes::require_buffers(kernel);
  Pipelines(kernel, context).run();
}

}  // namespace kw::cuda
