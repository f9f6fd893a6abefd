// Lays out the tiles that are not in registers. Shared memory goes to the smallest first, and the rest to global
// memory.
#include <algorithm>

#include "backend/cuda/plan.h"

namespace kw::cuda {
namespace {

void lay_out(const ir::Type& type, int axis, Home& home) {
  if (axis == passes::kAnyAxis) axis = passes::innermost_axis(type.shape);
  const int64_t packet = kPacketBytes / size_of(type.dtype), lines = element_count(type.shape) / type.shape[axis];
  int64_t pitch = type.shape[axis];
  // Lines that are an odd number of packets apart start in different banks.
  if (lines > 1 && pitch >= packet) pitch = (ceil_div(pitch, packet) | 1) * packet;
  home.strides = passes::strides_along(type.shape, axis, pitch);
  home.elements = lines * pitch;
}

class Arena {
 public:
  /// The first gap among those that live at the same time.
  int64_t offset_for(const Home& home) const {
    int64_t offset = 0;
    for (const auto& [start, other] : homes_) {
      if (offset + home.bytes() <= start) break;
      if (other->life.begin <= home.life.end && home.life.begin <= other->life.end)
        offset = std::max(offset, start + other->bytes());
    }
    return offset;
  }
  void add(const Home& home) { homes_.emplace(home.offset, &home); }

 private:
  std::multimap<int64_t, const Home*> homes_;
};

}  // namespace

void place_homes(const ir::Kernel& kernel, const TargetInfo& target, Plan& plan) {
  std::vector<Home*> waiting;
  for (size_t i = 0; i < plan.homes.size(); ++i) {
    if (plan.homes[i].space == Space::registers) continue;
    waiting.push_back(&plan.homes[i]);
    if (i >= plan.schedule.buffers.size()) continue;
    const ir::Value tile = plan.schedule.buffers[i].tile;
    lay_out(kernel.type(tile), plan.schedule.tiles.at(tile).compute_axis, plan.homes[i]);
  }
  // Rings and totals, which have no strides, work only in shared memory.
  std::ranges::stable_sort(waiting, {},
                           [](const Home* home) { return std::pair(!home->strides.empty(), home->bytes()); });
  std::map<Space, Arena> arenas;
  for (Home* home : waiting) {
    if (home->space == Space::shared &&
        arenas[Space::shared].offset_for(*home) + home->bytes() > target.memory("shared").bytes) {
      if (home->strides.empty()) internal_error("a product's ring does not fit shared memory");
      home->space = Space::block;
    }
    home->offset = arenas[home->space].offset_for(*home);
    arenas[home->space].add(*home);
    plan.bytes[home->space] = std::max(plan.bytes[home->space], home->offset + home->bytes());
  }
}

}  // namespace kw::cuda
