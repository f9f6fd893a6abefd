// Lays each buffer out for a CPU, and gives it a place in scratch memory. Those whose lives do not overlap share it.
#include <algorithm>
#include <numeric>

#include "passes/schedule.h"

namespace kw::passes {
namespace {

using namespace ir;
using ir::Kernel;  // not the public one

/// Rows that are a multiple of this apart fall into a few cache sets.
constexpr int64_t kConflictStride = 512;

int64_t packed_bytes(const Kernel& kernel, const Schedule& schedule, Value tile) {
  const Op& matmul = *schedule.packed_for.at(tile);
  const MatmulPlan& plan = schedule.matmuls.at(&matmul);
  const int operand = matmul.operands[0] == tile ? 0 : 1;
  const Shape& shape = kernel.type(tile).shape;
  const PackedLayout layout =
      packed_layout(plan, operand, ceil_div(shape[1 - operand], plan.blocking.elements_per_word()));
  return layout.words(shape[operand]) * plan.blocking.word_bytes();
}

void lay_out_padded(const Type& type, int lane_axis, int lanes, Buffer& buffer) {
  int64_t elements = round_up(type.shape[lane_axis], lanes);
  if (elements * size_of(type.dtype) % kConflictStride == 0) elements += kCacheLine / size_of(type.dtype);
  buffer.strides = strides_along(type.shape, lane_axis, elements);
  buffer.bytes = element_count(type.shape) / type.shape[lane_axis] * elements * size_of(type.dtype);
  buffer.padded = true;
}

/// First fit, in the order of birth. Gives the size of the arena.
int64_t pack(std::vector<Buffer>& buffers, bool per_thread) {
  std::vector<size_t> by_birth(buffers.size());
  std::iota(by_birth.begin(), by_birth.end(), 0);
  std::ranges::stable_sort(by_birth, {}, [&](size_t index) { return buffers[index].life.begin; });
  std::map<int64_t, size_t> alive;  // by offset
  int64_t total = 0;
  for (const size_t index : by_birth) {
    Buffer& buffer = buffers[index];
    if (buffer.per_thread != per_thread) continue;
    std::erase_if(alive, [&](const auto& entry) { return buffers[entry.second].life.end < buffer.life.begin; });
    for (const auto& [offset, other] : alive) {
      if (buffer.offset + buffer.bytes <= offset) break;
      buffer.offset = offset + buffers[other].bytes;
    }
    alive[buffer.offset] = index;
    total = std::max(total, buffer.offset + buffer.bytes);
  }
  return total;
}

}  // namespace

void plan_buffers(const Kernel& kernel, const TargetInfo& target, Schedule& schedule) {
  for (Buffer& buffer : schedule.buffers) {
    const Op& op = *schedule.order.definition(buffer.tile);
    const Type& type = kernel.type(buffer.tile);
    if (op.code == Opcode::pack) {
      buffer.bytes = packed_bytes(kernel, schedule, buffer.tile);
    } else if (regroups(kernel, op)) {
      buffer.bytes = type.bytes();
      buffer.strides = row_major_strides(type.shape);
    } else {
      lay_out_padded(type, schedule.tiles.at(buffer.tile).lane_axis, target.vector.lanes, buffer);
    }
    buffer.bytes = round_up(buffer.bytes, kCacheLine);
  }
  schedule.shared_bytes = pack(schedule.buffers, false);
  schedule.per_thread_bytes = pack(schedule.buffers, true);
}

}  // namespace kw::passes
