#include "passes/rewrite.h"

namespace kw::passes {
namespace {

class Cutter {
 public:
  Cutter(Kernel& kernel, const SeparableAxis& axis, int64_t capacity, Value step, int64_t granule, Value start)
      : kernel_(kernel), axis_(axis), capacity_(capacity), step_(step), granule_(granule), start_(start) {}

  void block(Block& block, const Location& location) {
    std::vector<Op> ops = std::exchange(block.ops, {});
    // Tiles that cross a block's edge wait for their extents, which an earlier cut computes only after them.
    ValueSet unwritten;
    for (const Op& op : ops) unwritten.insert(op.results.begin(), op.results.end());
    Values waiting = block.arguments;
    for (Op& op : ops) {
      Builder out(kernel_, block.ops, op.location);
      shrink_those_ready(waiting, unwritten, out);
      for (const Value result : op.results) unwritten.erase(result);
      for (Block& inner : op.blocks) this->block(inner, op.location);
      if (is_control(op.code)) {
        waiting.insert(waiting.end(), op.results.begin(), op.results.end());
        block.ops.push_back(std::move(op));
        continue;
      }
      shrink(op.results, out);
      const bool offset_iota = op.code == Opcode::iota && axis_.position.contains(op.result());
      move_window(op, out);
      block.ops.push_back(std::move(op));
      if (offset_iota) add_start(block.ops, out);
    }
    shrink(waiting, {kernel_, block.ops, location});
  }

 private:
  void shrink_those_ready(Values& waiting, const ValueSet& unwritten, Builder out) {
    std::erase_if(waiting, [&](Value value) {
      const auto found = axis_.position.find(value);
      if (found != axis_.position.end() && unwritten.contains(kernel_[value].extents[found->second])) return false;
      shrink({value}, out);
      return true;
    });
  }
  void shrink(const Values& values, Builder out) {
    for (const Value value : values) {
      const auto found = axis_.position.find(value);
      if (found == axis_.position.end()) continue;
      const Value whole = kernel_[value].extents[found->second];
      const bool always_full = kernel_.known(whole) == axis_.capacity && kernel_.known(step_) == capacity_ &&
                               axis_.capacity % capacity_ == 0;
      Value chunk = always_full ? step_ : out.clamp(out.map(Opcode::sub, {whole, start_}), step_);
      // This changes nothing, but shows the back end that it needs no partial vectors.
      if (granule_ > 1 && axis_.capacity % granule_ == 0 && kernel_.known(whole).value_or(1) % granule_ == 0)
        chunk = out.map(Opcode::bit_and, {chunk, kernel_.constant(-(granule_ & -granule_))});  // its power of two
      kernel_[value].extents[found->second] = chunk;
      kernel_[value].type.shape[found->second] = capacity_;
    }
  }

  void move_window(Op& op, Builder& out) {
    if (!is_access(op.code) && op.results.empty()) return;
    const Value tile = Kernel::accessed(op);
    const auto found = axis_.position.find(tile);
    if (found == axis_.position.end() || (is_indexed(op.code) && found->second < kernel_.index_rank(op))) return;
    const int from_end = kernel_.type(tile).rank() - found->second;
    if (is_access(op.code)) {
      Value& offset = kernel_.operands(op, Group::offsets).end()[-from_end];
      offset = out.map(Opcode::add, {offset, start_});
    }
    if (const std::span<Value> extents = kernel_.operands(op, Group::extents); !extents.empty())
      extents.end()[-from_end] = kernel_[tile].extents[found->second];
  }

  /// Makes the iota at the end of `ops` count from the chunk's start, under the same name.
  void add_start(std::vector<Op>& ops, Builder& out) {
    const Value result = ops.back().result();
    const ValueInfo info = kernel_[result];
    const Value from_zero = kernel_.add_value(info.type);
    kernel_[from_zero].extents = info.extents;
    ops.back().results = {from_zero};
    out.map(Opcode::add, {from_zero, out.cast(start_, info.type.dtype)});
    ops.back().results = {result};
  }

  Kernel& kernel_;
  const SeparableAxis& axis_;
  int64_t capacity_;
  Value step_;
  int64_t granule_;
  Value start_;
};

}  // namespace

void shrink_axis(Kernel& kernel, Op& owner, const SeparableAxis& axis, int64_t capacity, Value step, int64_t granule,
                 Value start) {
  Cutter(kernel, axis, capacity, step, granule, start).block(owner.blocks[0], owner.location);
}

void cut_axis(Kernel& kernel, Op& parallel, const SeparableAxis& axis, int64_t capacity, Value step, int64_t granule) {
  const Value start = kernel.add_value({i64});
  shrink_axis(kernel, parallel, axis, capacity, step, granule, start);
  parallel.blocks[0].arguments.push_back(start);
  parallel.operands.insert(parallel.operands.end(), {kernel.constant(0), kernel.constant(axis.capacity), step});
}

}  // namespace kw::passes
