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
  const int64_t packet = kPacketBytes / size_of(place.dtype);
  const int64_t elements = place.bytes / size_of(place.dtype) / std::max(place.stages, 1);
  if (const auto stage = stage_of.find(index); stage != stage_of.end())
    view.base = fmt::format("({} + {} * {})", view.base, stage->second, elements);
  if (place.swizzled && !place.strides.empty())
    view.swizzled_lines = elements / std::max(place.strides[0], place.strides[1]);
  // A stride of 1 may be that of an axis with one element.
  view.is_aligned = std::ranges::all_of(place.strides, [&](int64_t each) { return each == 1 || each % packet == 0; });
  view.has_one_element = view.is_in_registers && elements == 1;
  return view;
}

const ir::Op* Context::fused(ir::Value tile) const {
  const ir::Op* op = kernel.is_tile(tile) ? nests.definition(tile) : nullptr;
  return op != nullptr && loop_ahead != nullptr && nests.place(*op).parent == loop_ahead ? op : nests.fused(tile);
}

}  // namespace kw::cuda
