// Follows which tile each buffer holds through the kernel. It shares nothing with the lifetimes that the allocator
// uses, so it catches a mistake in either.
#include <algorithm>
#include <map>

#include "ir/nests.h"
#include "ir/verify.h"

namespace kw::ir {
namespace {

bool overlap(const Buffer& a, const Buffer& b) {
  return a.offset && b.offset && a.memory == b.memory && *a.offset < *b.offset + b.bytes &&
         *b.offset < *a.offset + a.bytes;
}

class ScheduleVerifier {
 public:
  explicit ScheduleVerifier(const Kernel& kernel) : kernel_(kernel), nests_(kernel) {}

  void run() {
    if (!kernel_.lowered) fail_at(kernel_.location, "a kernel must be lowered before it is scheduled");
    walk(kernel_.body, [&](const Op& op) { fields(op); });
    if (!kernel_.buffers.empty()) block(kernel_.body);
  }

 private:
  const TileSchedule& schedule(Value tile) const { return kernel_[tile].schedule; }

  void fields(const Op& op) {
    const auto require = [&](bool holds, std::string_view rule) {
      if (!holds) fail_at(op.location, "{}", rule);
    };
    for (const Value tile : carried_tiles(kernel_, op))
      require(schedule(tile).stored, "a tile that enters or leaves a block must be stored");
    require(is_control(op.code) || is_root(kernel_, op) || is_fusible(op.code), "this operation cannot be fused");
    require(kind_of(op.code) == Kind::matmul || !(op.schedule.blocking || op.schedule.pipeline),
            "only a matmul has a blocking or a pipeline");
    if (const std::optional<ThreadLayout>& threads = op.schedule.threads) {
      require(is_tile_root(kernel_, op) && threads->axis < std::ssize(threads->shape),
              "a thread layout belongs to the root of a nest, and runs along an axis of its shape");
      if (warps_ == 0) warps_ = threads->warps;
      require(threads->warps == warps_, "all the thread layouts of a kernel must have the same warps");
    }
    for (const Value result : op.results) {
      const auto [stored, buffer, lane_axis, compute_axis, cost] = schedule(result);
      require(kernel_.is_tile(result) || schedule(result) == TileSchedule(), "a scalar has no schedule");
      require(std::max(lane_axis, compute_axis) < kernel_.type(result).rank(), "the tile has no such axis");
      require(!stored || buffer != kNoBuffer || kernel_.buffers.empty(), "a stored tile needs a buffer");
      if (buffer != kNoBuffer) fit(op, kernel_.type(result), buffer);
    }
    if (!is_root(kernel_, op)) return;
    for (const int buffer : nests_.buffers_written(op)) declared(op, buffer);
    for (const auto& [tile, in_place] : nests_.tiles_read(op))
      require(in_place || schedule(tile).stored || !nests_.is_defined_by(tile, Opcode::matmul),
              "a fused matmul can be read only at the index of its nest");
  }

  const Buffer& declared(const Op& op, int buffer) const {
    if (buffer >= std::ssize(kernel_.buffers)) fail_at(op.location, "buffer #{} is not declared", buffer);
    return kernel_.buffers[buffer];
  }

  void fit(const Op& op, const Type& type, int index) const {
    const Buffer& buffer = declared(op, index);
    bool fits = buffer.dtype == type.dtype && (buffer.strides.empty() || buffer.strides.size() == type.shape.size());
    fits = fits && (!buffer.swizzled || buffer.strides.size() == 2);
    int64_t left = buffer.bytes / size_of(type.dtype) - 1;  // elements after the first
    for (size_t axis = 0; fits && axis < buffer.strides.size(); ++axis) {
      fits = type.shape[axis] - 1 <= left / buffer.strides[axis];
      if (fits) left -= (type.shape[axis] - 1) * buffer.strides[axis];
    }
    if (!fits) fail_at(op.location, "{} does not fit buffer #{}", to_string(type), index);
  }

  /// Forgets the tiles in the other buffers that share bytes with this one.
  void overwrite_others(int buffer) {
    if (!kernel_.buffers[buffer].offset) return;
    std::erase_if(held_, [&](const auto& entry) {
      const bool is_lost = entry.first != buffer && overlap(kernel_.buffers[entry.first], kernel_.buffers[buffer]);
      if (is_lost) overwritten_by_[entry.second] = buffer;
      return is_lost;
    });
  }

  void write(Value tile) {
    overwrite_others(schedule(tile).buffer);
    held_[schedule(tile).buffer] = tile;
  }

  [[noreturn]] void fail_overlap(const Op& op, int a, int b) const {
    fail_at(op.location, "buffers #{} and #{} overlap in {}, but both are live", a, b, kernel_.buffers[a].memory);
  }

  void read(const Op& op, Value tile, bool is_being_replaced = false) const {
    const int buffer = schedule(tile).buffer;
    if (held_.contains(buffer) && held_.at(buffer) == tile && !is_being_replaced) return;
    if (overwritten_by_.contains(tile)) fail_overlap(op, buffer, overwritten_by_.at(tile));
    fail_at(op.location, "a tile is read from buffer #{} after another has taken its place", buffer);
  }

  void nest(const Op& root) {
    const std::vector<int> written = nests_.buffers_written(root);
    for (auto buffer = written.begin(); buffer != written.end(); ++buffer) {
      overwrite_others(*buffer);
      for (auto other = written.begin(); other != buffer; ++other)
        if (*other == *buffer || overlap(kernel_.buffers[*other], kernel_.buffers[*buffer]))
          fail_overlap(root, *other, *buffer);
    }
    for (const auto& [tile, in_place] : nests_.tiles_read(root))
      if (schedule(tile).stored) read(root, tile, !in_place && std::ranges::count(written, schedule(tile).buffer) > 0);
    for (const int buffer : written) held_.erase(buffer);
    if (makes_tile(kernel_, root)) write(root.result());
  }

  void hand_over(const Op& op, std::span<const Value> from, std::span<const Value> to) {
    for (size_t i = 0; i < from.size(); ++i) {
      if (!kernel_.is_tile(from[i])) continue;
      if (schedule(from[i]).buffer != schedule(to[i]).buffer)
        fail_at(op.location, "a tile that enters or leaves a block must be in the buffer of its result");
      read(op, from[i]);
      write(to[i]);
    }
  }

  /// In later iterations, whatever the body writes is already gone, apart from the tiles that it carries.
  void loop(const Op& op) {
    const Block& body = op.blocks[0];
    const std::span<const Value> carried = std::span(body.arguments).last(op.results.size());
    hand_over(op, std::span(op.operands).last(carried.size()), carried);
    walk(body, [&](const Op& inner) {
      if (!is_control(inner.code) && !is_root(kernel_, inner)) return;
      for (const int buffer : nests_.buffers_written(inner)) {
        overwrite_others(buffer);
        held_.erase(buffer);
      }
    });
    for (const Value tile : carried) {
      overwritten_by_.erase(tile);
      if (kernel_.is_tile(tile)) write(tile);
    }
    block(body);
    hand_over(op, body.yields, op.results);
  }

  void branch(const Op& op) {
    std::map<int, Value> other = held_;
    for (const Block& arm : op.blocks) {
      block(arm);
      hand_over(op, arm.yields, op.results);
      std::swap(held_, other);
    }
    std::erase_if(held_, [&](const auto& entry) {
      return !other.contains(entry.first) || other.at(entry.first) != entry.second;
    });
  }

  void block(const Block& block) {
    for (const Op& op : block.ops) {
      if (is_control(op.code)) op.code == Opcode::branch ? branch(op) : loop(op);
      if (is_root(kernel_, op)) nest(op);
    }
  }

  const Kernel& kernel_;
  Nests nests_;
  int warps_ = 0;
  std::map<int, Value> held_;     // by buffer
  ValueMap<int> overwritten_by_;  // another buffer, for the message
};

}  // namespace

void verify_schedule(const Kernel& kernel) { ScheduleVerifier(kernel).run(); }

}  // namespace kw::ir
