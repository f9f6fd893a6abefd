// A GPU keeps tiles in registers, and takes a matmul's operands through shared memory.
#include "backend/triton/model/buffers.h"

namespace kw::triton::model {
namespace {

/// Half of a multiprocessor's registers, which leaves eight warps room for their addresses and masks.
constexpr int64_t kRegisterBytes = 128 << 10;
constexpr int kPipelineStages = 3;

class GpuTiles {
 public:
  explicit GpuTiles(const Dataflow& flow) : flow_(flow), kernel_(flow.kernel) { visit(kernel_.body); }

  Timeline timeline;

 private:
  BufferIds buffers_of(const ir::Values& values) {
    BufferIds ids;
    for (const ir::Value value : values)
      if (const auto found = held_.find(value); found != held_.end()) ids.push_back(found->second);
    return ids;
  }

  BufferId add(std::string_view memory, const ir::Op& op, ir::Value value) {
    const ir::Type& type = kernel_.type(value);
    const std::string what = fmt::format("{}, {}", describe(flow_, op, value), to_string(type));
    return timeline.add({.memory = memory,
                         .tile = {value, type.bytes(), op.location, what},
                         .is_transferred = memory == "shared",
                         .is_load = true});
  }

  /// Registers are given out one by one, so a result takes those of any operand that dies.
  void compute(const ir::Op& op, const ir::Values& operands, const ir::Values& results) {
    timeline.append({.reads = buffers_of(operands)}, timeline.depth());
    Step step;
    for (const ir::Value result : results) {
      const bool is_held = flow_.has(result, Use::vector) || (flow_.is_product(result) && flow_.is_needed(result));
      if (is_held && !flow_.is_constant(result)) step.writes.push_back(held_[result] = add("registers", op, result));
    }
    if (op.code == ir::Opcode::matmul)
      for (const ir::Value operand : std::span(op.operands).first(2)) step.writes.push_back(add("shared", op, operand));
    timeline.append(std::move(step), timeline.depth());
  }

  void visit(const ir::Block& block) {
    for (const ir::Op& op : block.ops) {
      if (!flow_.is_needed(op)) continue;
      if (!ir::is_control(op.code)) {
        compute(op, op.operands, op.results);
        continue;
      }
      timeline.append({.reads = buffers_of(op.operands)}, timeline.depth());
      for (const ir::Block& inner : op.blocks) {
        timeline.open(op.code == ir::Opcode::loop);
        compute(op, {}, inner.arguments);
        visit(inner);
        compute(op, inner.yields, {});
        timeline.close();
      }
      compute(op, {}, op.results);
    }
  }

  const Dataflow& flow_;
  const ir::Kernel& kernel_;
  ir::ValueMap<BufferId> held_;
};

}  // namespace

std::vector<BufferUse> nvidia_buffers(const Dataflow& flow, const TargetInfo& target) {
  Timeline timeline = GpuTiles(flow).timeline;
  timeline.finish();
  return {timeline.use_of("shared", target.memory("shared").bytes, kPipelineStages, false),
          timeline.use_of("registers", kRegisterBytes, 1, false)};
}

}  // namespace kw::triton::model
