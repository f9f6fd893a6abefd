// Overlaps one iteration's arithmetic with the next iteration's reading.
#include <algorithm>

#include "backend/cpu/elements.h"

namespace kw::cpu {
namespace {

using ir::Opcode;

/// A cheaper expression waits for memory whatever is done, and the CPU's own prefetcher follows it.
constexpr int kLeastCost = 5;

bool moves_with(const ir::Nests& nests, ir::Value offset, ir::Value index) {
  const ir::Op* sum = nests.definition(offset);
  return offset == index ||
         (sum != nullptr && sum->code == Opcode::add && std::ranges::count(sum->operands, index) > 0);
}

}  // namespace

std::optional<View> next_iteration_window(const Context& context, const ir::Op& store) {
  const ir::Value tile = store.operands[0];
  const ir::Op* load = context.nests.fused_load(tile);
  if (load == nullptr || load->code != Opcode::load || context.shape(load->result()) != context.shape(tile) ||
      context.schedule(tile).cost < kLeastCost)
    return std::nullopt;
  const std::span<const ir::Value> offsets = context.kernel.offsets(*load);
  for (const ir::Op* loop = context.nests.place(*load).parent; loop != nullptr;
       loop = context.nests.place(*loop).parent) {
    if (loop->code == Opcode::branch) continue;
    for (size_t i = ir::index_count(*loop); i-- > 0;) {
      const auto moved = std::ranges::find_if(
          offsets, [&](ir::Value offset) { return moves_with(context.nests, offset, loop->blocks[0].arguments[i]); });
      // A step that is not constant comes from sharing a tile among threads, and is seldom taken twice.
      const std::optional<int64_t> step = context.kernel.known(loop->operands[i * ir::kRangeOperands + 2]);
      if (moved == offsets.end() || !step) continue;
      Regs next = context.scalars(offsets);
      next[moved - offsets.begin()] = next[moved - offsets.begin()] + *step;
      return context.tensors[load->tensor].window(context.code, next, context.kernel.type(tile).rank());
    }
  }
  return std::nullopt;
}

}  // namespace kw::cpu
