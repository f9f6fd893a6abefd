// How the steps of a program fill an Ascend chip's memories.
#include "backend/triton/model/buffers.h"
#include "backend/triton/model/vector_code.h"

namespace kw::triton::model {
namespace {

using ir::Opcode;
using ir::Value;

/// Whether the two vector cores beside a cube core each take half of the rows. In any doubt, one of them takes all.
bool splits_rows(const Dataflow& flow) {
  const ir::Kernel& kernel = flow.kernel;
  bool has_matmul = false, can_split = true;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (!flow.is_needed(op) || ir::is_control(op.code)) return;
    const Value value = ir::is_write(op.code) ? op.operands[0] : op.result();
    const ir::Type& type = kernel.type(value);
    has_matmul |= op.code == Opcode::matmul;
    if (ir::is_indexed(op.code)) {
      const Transfer transfer = flow.addresses.transfer(op);
      const bool is_plain =
          transfer.pattern == Transfer::Pattern::window && transfer.keeps_mask && transfer.innermost.is(1);
      can_split &= op.code != Opcode::atomic && (is_plain || (type.is_scalar() && is_integer(type.dtype)));
    } else if (flow.has(value, Use::vector)) {
      const bool keeps_rows = op.code == Opcode::reduce ? op.axis == 1 && type.shape[0] > 1
                              : op.code == Opcode::reshape
                                  ? std::ranges::count(type.shape, element_count(type.shape)) > 0
                                  : ir::is_map(op.code) || op.code == Opcode::matmul || op.code == Opcode::iota ||
                                        op.code == Opcode::broadcast;
      can_split &= keeps_rows && type.rank() <= 2 && flow.expansion(value) == nullptr;
    }
  });
  return has_matmul && can_split;
}

/// The more tiles are live, the more the gaps depend on choices that the compiler makes in no fixed order.
int64_t margin_for(const BufferUse& use) {
  constexpr int64_t kShares = 32, kFewTiles = 5, kMostShares = 6;
  const int64_t tiles =
      std::ranges::count_if(use.at_peak, [&](const LiveTile& it) { return it.bytes * kShares >= use.doubled_bytes; });
  return round_up(use.doubled_bytes / kShares * std::clamp<int64_t>(tiles - kFewTiles, 0, kMostShares), kBlockBytes);
}

}  // namespace

std::vector<BufferUse> ascend_buffers(const Dataflow& flow, const TargetInfo& target) {
  const auto use_of = [&](const Timeline& steps, std::string_view name, int copies) {
    const MemoryLevel& memory = target.memory(name);
    return steps.use_of(name, memory.bytes + memory.reserved, copies, true);
  };
  // Beside a matmul, a vector core has no second buffers. But it may have two halves in hand, or be given all the rows.
  const Timeline whole = ascend_steps(flow, false);
  BufferUse ub = use_of(whole, "ub", ir::contains(flow.kernel.body, Opcode::matmul) ? 1 : 2);
  ub.doubled_bytes += margin_for(ub);
  if (splits_rows(flow)) {
    BufferUse half = use_of(ascend_steps(flow, true), "ub", 1);
    ub.bytes = std::min(ub.bytes, half.bytes);
    ub.at_single_peak = std::move(half.at_single_peak);
  }
  return {std::move(ub), use_of(whole, "l1", 2), use_of(whole, "l0c", 2)};
}

}  // namespace kw::triton::model
