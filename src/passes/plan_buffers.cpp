// Gives each stored tile a place in scratch memory. A carried tile is updated in place where its old value is no
// longer needed, and buffers whose lives do not overlap share memory.
#include <algorithm>
#include <numeric>
#include <set>

#include "passes/schedule.h"

namespace kw::passes {
namespace {

using namespace ir;
using ir::Kernel;  // not the public one

/// Rows that are a multiple of this apart fall into a few cache sets.
constexpr int64_t kConflictStride = 512;

struct Read {
  const Op* root;
  bool in_place;
};

struct Lifetime {
  int begin = INT32_MAX;
  int end = -1;
};

class Planner {
 public:
  Planner(const Kernel& kernel, const CpuTarget& target, Schedule& schedule)
      : kernel_(kernel), target_(target), schedule_(schedule), order_(schedule.order) {}

  void run() {
    walk(kernel_.body, [&](const Op& op) {
      if (!is_root(op)) return;
      std::set<std::pair<Value, bool>> seen;
      collect_reads(op, op, true, seen);
    });
    assign(kernel_.body);
    lifetimes_.resize(schedule_.buffers.size());
    walk(kernel_.body, [&](const Op& op) { note_writes(op); });
    for (const auto& [tile, reads] : reads_)
      for (const Read& read : reads) note_read(tile, *read.root);
    schedule_.shared_bytes = pack(false);
    schedule_.per_thread_bytes = pack(true);
  }

 private:
  bool is_root(const Op& op) const {
    if (is_control(op.code)) return false;
    return op.results.empty() || !kernel_.is_tile(op.result()) || schedule_.tiles.at(op.result()).stored;
  }

  void collect_reads(const Op& root, const Op& op, bool in_place, std::set<std::pair<Value, bool>>& seen) {
    for (const Value operand : op.operands) {
      if (!kernel_.is_tile(operand)) continue;
      const bool still_in_place = in_place && reads_in_place(kernel_, op, operand);
      if (!seen.emplace(operand, still_in_place).second) continue;
      if (const Op* producer = schedule_.fused(operand))
        collect_reads(root, *producer, still_in_place, seen);
      else
        reads_[operand].push_back({&root, still_in_place});
    }
  }

  Buffer packed_buffer(Value tile) const {
    const Op& matmul = *schedule_.packed_for.at(tile);
    const MatmulPlan& plan = schedule_.matmuls.at(&matmul);
    const int operand = matmul.operands[0] == tile ? 0 : 1;
    const Shape& shape = kernel_.type(tile).shape;
    const PackedLayout layout =
        packed_layout(plan, operand, ceil_div(shape[1 - operand], plan.blocking.elements_per_word()));
    return {.bytes = layout.words(shape[operand]) * plan.blocking.word_bytes()};
  }

  Buffer tile_buffer(Value tile, bool dense) const {
    const Type& type = kernel_.type(tile);
    if (dense) return {.bytes = type.bytes(), .strides = row_major_strides(type.shape)};
    const int lane_axis = schedule_.tiles.at(tile).lane_axis;
    int64_t elements = round_up(type.shape[lane_axis], target_.isa.lanes);
    if (elements * size_of(type.dtype) % kConflictStride == 0) elements += kCacheLine / size_of(type.dtype);
    Shape strides(type.shape.size(), 1);
    for (int axis = type.rank(); axis-- > 0;) {
      if (axis == lane_axis) continue;
      strides[axis] = elements;
      elements *= type.shape[axis];
    }
    return {.bytes = elements * size_of(type.dtype), .strides = strides, .padded = true};
  }

  size_t new_buffer(const Op& op, Value tile) {
    Buffer buffer = op.code == Opcode::pack ? packed_buffer(tile) : tile_buffer(tile, regroups(kernel_, op));
    buffer.bytes = round_up(buffer.bytes, kCacheLine);
    buffer.per_thread = order_.inside_parallel(op);
    schedule_.buffers.push_back(std::move(buffer));
    return schedule_.buffers.size() - 1;
  }

  /// Backwards, because what a tile becomes has the first claim on where it is made.
  void assign(const Block& block) {
    for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
      for (const Value result : op->results)
        if (kernel_.is_tile(result) && schedule_.tiles.at(result).stored && !schedule_.buffer_of.contains(result))
          bind(block, *op, result, new_buffer(*op, result), std::nullopt);
      for (const Block& inner : op->blocks) assign(inner);
    }
  }

  /// Puts a result of `op` in `buffer`, which holds `old` until then.
  void bind(const Block& block, const Op& op, Value result, size_t buffer, std::optional<Value> old) {
    schedule_.buffer_of[result] = buffer;
    const size_t slot = std::ranges::find(op.results, result) - op.results.begin();
    if (op.code == Opcode::loop) {
      try_to_make_in(block, op.operands[kRangeOperands + slot], buffer, old);
      old = op.blocks[0].arguments[1 + slot];
      schedule_.buffer_of[*old] = buffer;
    }
    for (const Block& inner : op.blocks) try_to_make_in(inner, inner.yields[slot], buffer, old);
  }

  /// If this fails, the tile gets a buffer of its own, and is moved when the block yields or the loop starts.
  void try_to_make_in(const Block& block, Value tile, size_t buffer, std::optional<Value> old) {
    const Op& op = *order_.definition(tile);
    if (regroups(kernel_, op) || schedule_.tiles.at(tile).lane_axis != innermost_axis(kernel_.type(tile).shape)) return;
    const ProgramOrder::Place& place = order_.place(op);
    const auto needs_old = [&](const Read& read) {
      if (read.root == &op) return !read.in_place;
      // Each arm of a branch is judged by itself.
      const int position = order_.place(*read.root).begin;
      return position > (op.code == Opcode::branch ? place.end : place.begin) && position < order_.end_of(block);
    };
    if (!old || std::ranges::none_of(reads_[*old], needs_old)) bind(block, op, tile, buffer, old);
  }

  void touch(Value tile, int position) {
    if (!schedule_.buffer_of.contains(tile)) return;
    Lifetime& lifetime = lifetimes_[schedule_.buffer_of[tile]];
    lifetime = {std::min(lifetime.begin, position), std::max(lifetime.end, position)};
  }

  void note_writes(const Op& op) {
    const ProgramOrder::Place& place = order_.place(op);
    for (const Value result : op.results) {
      touch(result, place.begin);
      touch(result, place.end);
    }
    if (!is_control(op.code)) return;
    for (const Value initial : op.operands) touch(initial, place.begin);
    for (const Block& block : op.blocks)
      for (const Value yielded : block.yields) touch(yielded, order_.end_of(block));
  }

  void note_read(Value tile, const Op& root) {
    const Op* loop = order_.loop_entered_after(lifetimes_[schedule_.buffer_of.at(tile)].begin, root);
    touch(tile, order_.place(loop != nullptr ? *loop : root).end);
  }

  /// First fit, in the order of birth. Gives the size of the arena.
  int64_t pack(bool per_thread) {
    std::vector<size_t> by_birth(lifetimes_.size());
    std::iota(by_birth.begin(), by_birth.end(), 0);
    std::ranges::stable_sort(by_birth, {}, [&](size_t index) { return lifetimes_[index].begin; });
    std::map<int64_t, size_t> alive;  // by offset
    int64_t total = 0;
    for (const size_t index : by_birth) {
      Buffer& buffer = schedule_.buffers[index];
      if (buffer.per_thread != per_thread) continue;
      std::erase_if(alive, [&](const auto& entry) { return lifetimes_[entry.second].end < lifetimes_[index].begin; });
      for (const auto& [offset, other] : alive) {
        if (buffer.offset + buffer.bytes <= offset) break;
        buffer.offset = offset + schedule_.buffers[other].bytes;
      }
      alive[buffer.offset] = index;
      total = std::max(total, buffer.offset + buffer.bytes);
    }
    return total;
  }

  const Kernel& kernel_;
  const CpuTarget& target_;
  Schedule& schedule_;
  const ProgramOrder& order_;
  ValueMap<std::vector<Read>> reads_;
  std::vector<Lifetime> lifetimes_;
};

}  // namespace

void plan_buffers(const Kernel& kernel, const CpuTarget& target, Schedule& schedule) {
  Planner(kernel, target, schedule).run();
}

}  // namespace kw::passes
