#include "backend/cpu/context.h"

#include "backend/cpu/casts.h"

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
  const ir::Buffer& buffer = kernel.buffers[schedule(tile).buffer];
  Regs strides;
  for (const int64_t stride : buffer.strides) strides.push_back(code.index(stride));
  return {address(schedule(tile).buffer), strides, dtype(tile), true, buffer.padded};
}

View Context::window(const ir::Op& op) const {
  return tensors[op.tensor].window(code, scalars(kernel.offsets(op)), kernel.window_rank(op));
}

Reg Context::address(int buffer) const {
  if (buffer == ir::kNoBuffer) return {};
  const ir::Buffer& place = kernel.buffers[buffer];
  return code.advance_bytes(place.memory == kThreadMemory ? thread_scratch : launch_scratch, place.offset.value());
}

}  // namespace kw::cpu
