#include "backend/cpu/context.h"

#include "backend/cpu/casts.h"
#include "runtime/abi.h"

namespace kw::cpu {

Reg Context::scalar(ir::Value value) const {
  if (const std::optional<Number>& number = kernel[value].constant) return constant(code, dtype(value), *number);
  return scalars_.at(value);
}

Regs Context::scalars(std::span<const ir::Value> values) const {
  Regs regs;
  for (const ir::Value value : values) regs.push_back(scalar(value));
  return regs;
}

View Context::buffer(ir::Value tile) const {
  const passes::Buffer& buffer = schedule.buffers[schedule.buffer_of.at(tile)];
  Regs strides;
  for (const int64_t stride : buffer.strides) strides.push_back(code.index(stride));
  const Reg base = code.advance_bytes((buffer.per_thread ? per_thread : shared).base, buffer.offset);
  return {base, strides, dtype(tile), true, buffer.padded};
}

View Context::window(const ir::Op& op) const {
  return tensors[op.tensor].window(code, scalars(kernel.offsets(op)), kernel.window_rank(op));
}

Reg Context::temporary(int64_t bytes, int64_t& used) {
  Arena& arena = per_thread.base ? per_thread : shared;
  const Reg pointer = code.advance_bytes(arena.base, arena.planned + used);
  used += round_up(bytes, abi::kScratchAlignment);
  arena.peak = std::max(arena.peak, arena.planned + used);
  return pointer;
}

}  // namespace kw::cpu
