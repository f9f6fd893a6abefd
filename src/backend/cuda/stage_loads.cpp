// Stores tiles in shared memory by asynchronous copies, so that all their bytes are on the way at once. A matmul's
// operands are stored as the tensor cores read them, and a loop starts the copies of later trips before it multiplies.
//
//   for ... {                               buffer #0 : bfloat16 in shared ... swizzled stages 2
//     %v = load @v ...                ->    for ... {
//     %s = matmul %q, transpose %v            %v = load @v ... in #0          (read once, and a trip ahead)
//     %o = matmul %p, %v                      ...
//
// Each choice is kept only if a trial of the remaining passes shows that it fits. It stands after `share_buffers`.
#include <algorithm>

#include "analysis/buffers.h"
#include "analysis/queries.h"
#include "backend/cuda/operands.h"
#include "backend/cuda/schedule.h"

namespace kw::cuda {
namespace {

using ir::Opcode;

/// A larger operand is better cut into chunks. Two of these, and one that the loop does not change, fill shared memory.
constexpr int64_t kLargestOperand = 72 << 10;
/// For each warp of a block. A smaller tile is one load for each thread anyway. With more shared memory, too few blocks
/// would share a multiprocessor to overlap their copies with their work.
constexpr int64_t kLeastRows = 1 << 10, kMostForRows = 9 << 10;
/// Each costs a few trials.
constexpr size_t kMostBlocksOfMatmuls = 8;

class Stager {
 public:
  explicit Stager(ir::Kernel& kernel) : kernel_(kernel), nests_(kernel), sharers_(kernel.buffers.size()) {
    for (const ir::ValueInfo& value : kernel.values)
      if (value.schedule.buffer != ir::kNoBuffer) ++sharers_[value.schedule.buffer];
  }

  /// `results` are those of the matmuls in one block.
  void operands(const ir::Values& results, int stages, const PassContext& context) {
    stages_ = stages;
    loop_ = nests_.place(*nests_.definition(results[0])).parent;
    for (const ir::Value result : results) {
      const ir::Op& matmul = *nests_.definition(result);
      const bool are_small = has_small_loads(matmul.operands[0]) && has_small_loads(matmul.operands[1]);
      for (int side = 0; side < 2; ++side)
        for (const OperandPart& part : parts_of(kernel_, nests_, matmul, side))
          if (are_small || nests_.fused_load(part.tile) == nullptr) operand(part, context);
    }
  }

  /// For tasks that have no matmul.
  void rows(const ir::Op& parallel, int warps) {
    const auto varies = [&](ir::Value offset) { return !kernel_[offset].constant; };
    // Staging made a widening copy a fifth slower on an H100. Its time goes to its stores.
    const bool reduces = analysis::any_op(parallel, [](const ir::Op& op) { return works_along_axis(op.code); });
    const auto is_only_widened = [&](const ir::Op& load) {
      return !reduces && analysis::any_op(parallel, [&](const ir::Op& op) {
        return op.code == Opcode::store &&
               size_of(kernel_.tensors[op.tensor].dtype) > size_of(kernel_.tensors[load.tensor].dtype);
      });
    };
    ir::walk(parallel.blocks[0], [&](const ir::Op& op) {
      if (is_in_packets(op) && kernel_.type(op.result()).bytes() >= kLeastRows * warps &&
          (kernel_[op.result()].schedule.stored || !is_only_widened(op)) &&
          std::ranges::any_of(kernel_.offsets(op), varies))
        stage(op, banked_buffer(kernel_, op.result()));
    });
  }

 private:
  std::vector<const ir::Op*> loads_of(ir::Value tile) const {
    const ir::Op* op = nests_.fused(tile);
    if (op == nullptr) return {};
    std::vector<const ir::Op*> loads =
        nests_.members(*op, [](const ir::Op& reader, ir::Value /*operand*/) { return !is_access(reader.code); });
    std::erase_if(loads, [](const ir::Op* each) { return !is_access(each->code); });
    return loads;
  }

  bool has_small_loads(ir::Value tile) const {
    return kernel_.type(tile).bytes() <= kLargestOperand &&
           std::ranges::all_of(loads_of(tile), [&](const ir::Op* load) {
             return kernel_.type(load->result()).bytes() <= kLargestOperand;
           });
  }

  /// Whether it is in a task, and has no buffer or one of its own.
  bool is_free(const ir::Op& op) const {
    const int buffer = kernel_[op.result()].schedule.buffer;
    const auto is_untouched = [&] {
      return std::cmp_less(buffer, sharers_.size()) && sharers_[buffer] == 1 && !kernel_.buffers[buffer].pinned;
    };
    return nests_.inside_parallel(op) && (buffer == ir::kNoBuffer || is_untouched());
  }

  bool has_whole_packets(ir::Value tile) const {
    const ir::Type& type = kernel_.type(tile);
    return type.shape[axis_of(kernel_, tile)] * size_of(type.dtype) % kPacketBytes == 0;
  }

  bool is_in_packets(const ir::Op& op) const {
    return (op.code == Opcode::load || op.code == Opcode::gather) && kernel_.is_tile(op.result()) && is_free(op) &&
           contiguous_axis(kernel_, op) == axis_of(kernel_, op.result()) && has_whole_packets(op.result()) &&
           kernel_.type(op.result()).dtype != boolean && fills_with_zeros(kernel_, op);
  }

  /// Whether its elements come from tensors as they are.
  bool is_copy(const ir::Op& op) const {
    if (is_access(op.code)) return true;
    return (op.code == Opcode::reshape || op.code == Opcode::concat) &&
           std::ranges::all_of(op.operands, [&](ir::Value part) {
             return nests_.fused(part) != nullptr && is_copy(*nests_.fused(part));
           });
  }

  void operand(const OperandPart& part, const PassContext& context) {
    const ir::Op* op = nests_.definition(part.tile);
    if (op == nullptr || !is_fusible(op->code) || !is_free(*op)) return;
    if (!is_copy(*op))
      for (const ir::Op* load : loads_of(part.tile))
        if (is_in_packets(*load)) stage(*load, banked_buffer(kernel_, load->result()));
    const ir::Type& type = kernel_.type(part.tile);
    const int axis = axis_of(kernel_, part.tile);
    const ir::Op* matmul = nests_.matmul_of(*op);
    if (!is_for_tensor_cores(type.dtype) || (type.dtype == i8 && axis == part.line_axis) ||
        !has_whole_packets(part.tile) || (part.k_end - part.k_begin) * size_of(type.dtype) % kTensorCoreKBytes != 0 ||
        type.bytes() > kLargestOperand || op->operands.size() > 2 * passes::kMaxFusedParts ||
        (matmul != nullptr && (axis != 1 || !takes_one_pass(matmul_layout(kernel_, *matmul, context))))) {
      if (is_in_packets(*op)) stage(*op, banked_buffer(kernel_, part.tile));
      return;
    }
    const Shape shape = swizzled_shape(type, axis);
    ir::Buffer buffer = shared_buffer(type.dtype, element_count(shape), ir::strides_along(shape, axis, shape[axis]));
    buffer.swizzled = true;
    is_copy(*op) ? stage(*op, std::move(buffer)) : store(part.tile, std::move(buffer));
  }

  void stage(const ir::Op& op, ir::Buffer buffer) {
    const bool is_ahead =
        stages_ > 1 && nests_.place(op).parent == loop_ && needed_ahead(kernel_, nests_, std::array{&op});
    buffer.stages = is_ahead ? stages_ : 1;
    buffer.bytes *= buffer.stages;
    store(op.result(), std::move(buffer));
  }

  void store(ir::Value tile, ir::Buffer buffer) {
    ir::TileSchedule& schedule = kernel_[tile].schedule;
    if (!std::exchange(schedule.stored, true)) {
      schedule.buffer = static_cast<int>(kernel_.buffers.size());
      kernel_.buffers.emplace_back();
    }
    buffer.pinned = true;
    kernel_.buffers[schedule.buffer] = std::move(buffer);
  }

  ir::Kernel& kernel_;
  const ir::Nests nests_;
  std::vector<int> sharers_;  // the tiles in each buffer
  const ir::Op* loop_ = nullptr;
  int stages_ = 1;
};

/// The bytes that a block would take.
struct Footprint {
  int64_t shared = INT64_MAX, spilled = INT64_MAX;
};

Footprint footprint_of(ir::Kernel kernel, PassContext& context) try {
  choose_thread_layouts(kernel, context);
  choose_registers(kernel, context);
  choose_pipelines(kernel, context);
  passes::allocate(kernel, context.target, kBlockMemory);
  return {analysis::footprint(kernel, kSharedMemory), analysis::footprint(kernel, kBlockMemory)};
} catch (const Error&) {
  return {};
}

}  // namespace

void stage_loads(ir::Kernel& kernel, PassContext& context) {
  passes::require_buffers(kernel);
  Footprint least = footprint_of(kernel, context);
  const auto attempt = [&](int64_t most_shared, const std::function<void(ir::Kernel&)>& change) {
    ir::Kernel trial = kernel;
    change(trial);
    const Footprint found = footprint_of(trial, context);
    if (found.shared == INT64_MAX || found.shared > most_shared || found.spilled > least.spilled) return false;
    kernel = std::move(trial);
    least = found;
    return true;
  };

  std::vector<ir::Values> blocks;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    for (const ir::Block& block : op.blocks) {
      ir::Values results;
      for (const ir::Op& each : block.ops)
        if (each.code == Opcode::matmul && is_for_tensor_cores(staged_type(kernel.type(each.operands[0]).dtype)))
          results.push_back(each.result());
      if (!results.empty() && blocks.size() < kMostBlocksOfMatmuls) blocks.push_back(std::move(results));
    }
  });
  for (const ir::Values& results : blocks)
    for (auto stages = static_cast<int>(context.tunables[kPipelineStages]); stages > 0; --stages)
      if (attempt(INT64_MAX, [&](ir::Kernel& trial) { Stager(trial).operands(results, stages, context); })) break;

  const int warps = warps_for(kernel, context);
  attempt(std::max(kMostForRows * warps, least.shared), [&](ir::Kernel& trial) {
    Stager stager(trial);
    ir::walk(trial.body, [&](const ir::Op& op) {
      if (op.code == Opcode::parallel && !contains(op.blocks[0], Opcode::matmul)) stager.rows(op, warps);
    });
  });
}

}  // namespace kw::cuda
