#include "backend/cuda/context.h"

#include <algorithm>

namespace kw::cuda {

std::string identifier(std::string name) {
  std::ranges::replace(name, '.', '_');
  return name;
}

std::string Context::scalar(ir::Value value) const {
  const ir::ValueInfo& info = kernel[value];
  if (info.constant) return literal(*info.constant, info.type.dtype);
  return fmt::format("{}{}v{}", identifier(info.name), info.name.empty() ? "" : "_", static_cast<int>(value));
}

Expressions Context::scalars(std::span<const ir::Value> values) const {
  Expressions all;
  for (const ir::Value value : values) all.push_back(scalar(value));
  return all;
}

std::string Context::as_int(ir::Value value) const {
  // A constant that does not fit stands where no element exists.
  const std::optional<int64_t> known = kernel.known(value);
  return known ? std::to_string(std::clamp<int64_t>(*known, 0, ir::kMaxTileElements))
               : fmt::format("int({})", scalar(value));
}

Expressions Context::extents(ir::Value tile) const {
  Expressions all;
  for (const ir::Value extent : kernel[tile].extents) all.push_back(as_int(extent));
  return all;
}

View Context::buffer(int index) const {
  const ir::Buffer& place = kernel.buffers[index];
  View view{fmt::format("b{}", index), {}, place.dtype, place.memory == ir::kRegisters};
  for (const int64_t stride : place.strides) view.strides.push_back(std::to_string(stride));
  return view;
}

}  // namespace kw::cuda
