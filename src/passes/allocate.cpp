// Gives each buffer an offset in its memory, by first fit. Buffers whose lifetimes do not overlap share bytes.
//
//   buffer #0 : float32 in shared bytes 512    ->    buffer #0 : float32 in shared at 0 bytes 512
//   buffer #1 : float32 in shared bytes 512    ->    buffer #1 : float32 in shared at 512 bytes 512
//
// It stands after the passes that make buffers, and aligns them only as far as their sizes do, unless they are
// swizzled. If it runs again, the new buffers go above the old.
#include <algorithm>
#include <map>

#include "analysis/buffers.h"
#include "passes/passes.h"

namespace kw::passes {
namespace {

constexpr int64_t kMaxScratchBytes = int64_t{8} << 30;

struct Arena {
  struct Range {
    int64_t end;
    analysis::Lifetime life;
  };

  int64_t floor = 0;
  int64_t capacity = INT64_MAX;
  std::multimap<int64_t, Range> taken{};  // by offset

  int64_t first_gap(const ir::Buffer& buffer, const analysis::Lifetime& life) const {
    const int64_t alignment = buffer.swizzled ? ir::kSwizzledAlignment : 1;
    int64_t offset = round_up(floor, alignment);
    for (const auto& [start, other] : taken) {
      if (offset + buffer.bytes <= start) break;
      if (other.life.overlaps(life)) offset = std::max(offset, round_up(other.end, alignment));
    }
    return offset;
  }
};

}  // namespace

void allocate(ir::Kernel& kernel, const TargetInfo& target, std::string_view spill_memory) {
  std::map<std::string, Arena> arenas;
  bool is_scarce = false;
  for (const MemoryLevel& level : target.memories) {
    if (level.kind != MemoryLevel::Kind::scratchpad) continue;
    arenas[std::string(level.name)].capacity = level.bytes;
    is_scarce = true;
  }
  std::vector<size_t> waiting;
  for (size_t i = 0; i < kernel.buffers.size(); ++i) {
    const ir::Buffer& buffer = kernel.buffers[i];
    if (!buffer.offset && buffer.memory != ir::kRegisters) waiting.push_back(i);
    arenas.try_emplace(buffer.memory);
  }
  for (auto& [memory, arena] : arenas) arena.floor = analysis::footprint(kernel, memory);
  const std::vector<analysis::Lifetime> lives = analysis::lifetimes(kernel);
  // Scarce memory goes to the smallest first, so that few spill. Otherwise the order of birth leaves fewer gaps.
  std::ranges::stable_sort(waiting, {}, [&](size_t i) {
    const ir::Buffer& buffer = kernel.buffers[i];
    return std::tuple(!buffer.swizzled, !buffer.pinned, is_scarce && !buffer.swizzled ? buffer.bytes : lives[i].begin);
  });
  for (const size_t i : waiting) {
    ir::Buffer& buffer = kernel.buffers[i];
    const auto gap = [&] { return arenas[buffer.memory].first_gap(buffer, lives[i]); };
    if (const int64_t capacity = arenas[buffer.memory].capacity; gap() + buffer.bytes > capacity) {
      if (buffer.pinned || spill_memory.empty())
        ir::fail_at(kernel.location, "{} needs {} bytes of {} memory, but {} has {}; use smaller tiles", kernel.name,
                    gap() + buffer.bytes, buffer.memory, target.name, capacity);
      buffer.memory = spill_memory;
    }
    const int64_t offset = buffer.offset.emplace(gap());
    if (offset + buffer.bytes > kMaxScratchBytes)
      ir::fail_at(kernel.location, "{} needs {} MiB of scratch, but the most is {}; use smaller tiles", kernel.name,
                  (offset + buffer.bytes) >> 20, kMaxScratchBytes >> 20);
    auto& taken = arenas[buffer.memory].taken;
    taken.emplace(offset, Arena::Range{offset + buffer.bytes, lives[i]});
    // In the order of birth, what has ended cannot matter again. Dropping it keeps long kernels quick.
    if (!is_scarce && !buffer.pinned)
      std::erase_if(taken, [&](const auto& entry) { return entry.second.life.end < lives[i].begin; });
  }
}

}  // namespace kw::passes
