#include "backend/cpu/view.h"

#include <bit>

#include "backend/cpu/casts.h"

namespace kw::cpu {
namespace {

constexpr int64_t kLongestShuffledStride = 4;

DType memory_dtype(DType dtype) { return dtype == boolean ? i8 : dtype; }

/// The lanes of one load or store.
class Access {
 public:
  Access(Code& code, const VectorUnit& unit, const View& view, const Position& position, bool may_pass_end)
      : code_(code),
        view_(view),
        position_(position),
        element_(register_type(code, memory_dtype(view.dtype))),
        lanes_(position.lanes),
        masks_(unit.masked_bytes > 0 && size_of(view.dtype) >= unit.masked_bytes),
        blocked_(position.axis == view.blocks.axis),
        run_(blocked_ ? static_cast<int>(std::min<int64_t>(lanes_, view.blocks.length)) : lanes_),
        address_(view.address(code, position.index)),
        stride_(view.strides[position.axis]),
        count_(!position.count || (may_pass_end && stride_.known() == 1) ? code.index(lanes_) : position.count) {}

  Reg load() const {
    const int64_t stride = can_end_early() && !blocked_ ? stride_.known().value_or(0) : 0;
    if (stride == -1 && is_whole()) return load_backward();
    if (stride > 1 && stride <= std::min<int64_t>(kLongestShuffledStride, lanes_))
      return load_spaced(static_cast<int>(stride));
    return code_.choose(in_runs(), [&] { return Regs{load_runs()}; }, [&] { return Regs{load_lanes()}; })[0];
  }
  void store(const Reg& value) const {
    const auto stream = [&] {
      const int64_t count = position_.count ? position_.count.known().value() : lanes_;
      code_.stream(some_lanes(value, 0, static_cast<int>(count)), address_);
    };
    if (position_.streams) return code_.when(position_.streams, stream, [&] { store_runs(value); });
    code_.when(in_runs(), [&] { store_runs(value); }, [&] { store_lanes(value); });
  }

 private:
  LLVMTypeRef type() const { return vector_of(element_, lanes_); }
  Reg alignment() const { return code_.index(1).resize(32); }
  bool is_whole() const { return count_.known() == lanes_; }

  bool can_end_early() const { return count_.known() || masks_; }

  /// Whether vector instructions can do it.
  Reg in_runs() const {
    if (!can_end_early()) return code_.truth(false);
    if (!blocked_) return view_.likely_contiguous ? stride_.equals(1) : code_.truth(stride_.known() == 1);
    return (view_.blocks.origin + position_.index[position_.axis]).remainder(run_).equals(0);
  }

  Reg lane_address(const Reg& lane) const {
    if (!blocked_) return code_.advance(address_, element_, lane * stride_);
    Regs index = position_.index;
    index[position_.axis] = index[position_.axis] + lane;
    return view_.address(code_, index);
  }
  Reg run_address(int run) const { return code_.advance(address_, element_, code_.index(run) * stride_); }

  /// Of so many lanes, those from `count` on are zero, and are not read.
  Reg load_first(int lanes, const Reg& address, const Reg& count) const {
    LLVMTypeRef vector = vector_of(element_, lanes);
    const std::optional<int64_t> known = count.known();
    if (!known)
      return code_.intrinsic("llvm.masked.load", {vector, code_.pointer_type()},
                             {address, alignment(), code_.lane_mask(lanes, count), code_.zero(vector)});
    if (*known <= 0) return code_.zero(vector);  // LLVM has no vector without lanes
    if (*known >= lanes) return code_.load(vector, address);
    return some_lanes(code_.load(vector_of(element_, static_cast<int>(*known)), address), 0, lanes);
  }

  Reg load_runs() const {
    Regs runs;
    for (int run = 0; run < lanes_ / run_; ++run)
      runs.push_back(load_first(run_, run_address(run), count_ - int64_t{run} * run_));
    return joined(runs);
  }

  Reg load_backward() const {
    const Reg run = code_.load(type(), code_.advance(address_, element_, code_.index(1 - lanes_)));
    return run.shuffle(run, lanes_, [&](int lane) { return lanes_ - 1 - lane; });
  }

  /// The last load starts early, so that it ends with the last element that is needed. Scratch is read in the whole
  /// vectors in which it was written instead, since a load across two recent stores waits for every store before them.
  Reg load_spaced(int stride) const {
    const int64_t column = view_.strides.back().known() == 1 ? position_.index.back().known().value_or(-1) : -1;
    const bool is_in_step = view_.may_read_past_end && column >= 0 && column < stride;
    const int before = is_in_step ? static_cast<int>(column) : 0, early = is_in_step || !is_whole() ? 0 : stride - 1;
    const int last = (stride - 1) * lanes_;
    Regs runs;
    for (int start = 0; start <= last; start += lanes_) {
      const Reg address = code_.advance(address_, element_, code_.index(start - before - (start < last ? 0 : early)));
      runs.push_back(load_first(lanes_, address, is_whole() ? count_ : (count_ - 1) * stride + (before + 1 - start)));
    }
    runs.resize(std::bit_ceil(runs.size()), runs[0]);
    const Reg all = joined(runs);
    return all.shuffle(all, lanes_,
                       [&](int lane) { return lane * stride + before + (lane * stride < last ? 0 : early); });
  }

  void store_runs(const Reg& value) const {
    for (int run = 0; run < lanes_ / run_; ++run) {
      const Reg left = count_ - int64_t{run} * run_;
      if (const std::optional<int64_t> count = left.known(); !count)
        code_.intrinsic(
            "llvm.masked.store", {vector_of(element_, run_), code_.pointer_type()},
            {some_lanes(value, run * run_, run_), run_address(run), alignment(), code_.lane_mask(run_, left)});
      else if (*count > 0)
        code_.store(some_lanes(value, run * run_, static_cast<int>(std::min<int64_t>(run_, *count))), run_address(run));
    }
  }

  /// Blended in a register: a vector load straight after narrow stores would stall.
  Reg load_lanes() const {
    const auto insert = [&](const Reg& lane, const Regs& so_far) {
      const Reg here = code_.lane_numbers(lanes_).equals(lane.resize(32));
      return Regs{here.choose(code_.load(element_, lane_address(lane)), so_far[0])};
    };
    Regs vector{code_.zero(type())};
    if (!is_whole() || blocked_) return code_.loop(code_.index(0), count_, 1, vector, insert)[0];
    for (int lane = 0; lane < lanes_; ++lane) vector = insert(code_.index(lane), vector);
    return vector[0];
  }

  void store_lanes(const Reg& value) const {
    const Reg spilled = code_.stack(int64_t{8} * lanes_);
    code_.store(value, spilled);
    code_.repeat(count_, [&](const Reg& lane) {
      code_.store(code_.load(element_, code_.advance(spilled, element_, lane)), lane_address(lane));
    });
  }

  Code& code_;
  const View& view_;
  const Position& position_;
  LLVMTypeRef element_;
  int lanes_;
  bool masks_;
  bool blocked_;
  int run_;  // lanes that lie together, if the first is aligned
  Reg address_;
  Reg stride_;
  Reg count_;
};

}  // namespace

Reg View::address(Code& code, const Regs& index) const {
  // An axis at a time, so that the outer ones can leave the inner loops.
  Reg pointer = base;
  const auto advance = [&](const Reg& count) {
    pointer = code.advance(pointer, register_type(code, memory_dtype(dtype)), count);
  };
  for (const bool unit : {false, true})
    for (int axis = 0; axis < std::ssize(index); ++axis)
      if (axis != blocks.axis && (strides[axis].known() == 1) == unit) advance(index[axis] * strides[axis]);
  if (blocks.axis < 0) return pointer;
  const Reg along = blocks.origin + index[blocks.axis];
  advance(along.quotient(blocks.length) * strides[blocks.axis]);
  advance(along.remainder(blocks.length));
  return pointer;
}

View View::window(Code& code, const Regs& offsets, int rank) const {
  const int dropped = static_cast<int>(offsets.size()) - rank;
  Regs start = offsets;
  BlockedAxis kept;
  if (blocks.axis >= dropped) {
    kept = {blocks.axis - dropped, blocks.length, (blocks.origin + offsets[blocks.axis]).remainder(blocks.length)};
    start[blocks.axis] = start[blocks.axis] - kept.origin;
  }
  return {address(code, start), {strides.begin() + dropped, strides.end()}, dtype, may_read_past_end, false, kept,
          likely_contiguous};
}

Reg View::load(Code& code, const VectorUnit& unit, const Position& position) const {
  const Reg stored = position.axis < 0
                         ? code.load(register_type(code, memory_dtype(dtype)), address(code, position.index))
                         : Access(code, unit, *this, position, may_read_past_end).load();
  return cast(code, stored, memory_dtype(dtype), dtype);
}

Reg View::gather(Code& code, const Position& position, const Reg& wanted) const {
  const Reg addresses = address(code, position.index).splat(position.lanes);
  LLVMTypeRef type = vector_of(register_type(code, memory_dtype(dtype)), position.lanes);
  const Reg mask =
      position.count ? code.lane_mask(position.lanes, position.count) & wanted : wanted.splat(position.lanes);
  const Reg stored = code.intrinsic("llvm.masked.gather", {type, addresses.type()},
                                    {addresses, code.index(1).resize(32), mask, code.zero(type)});
  return cast(code, stored, memory_dtype(dtype), dtype);
}

void View::store(Code& code, const VectorUnit& unit, const Position& position, const Reg& value) const {
  const Reg stored = cast(code, value.splat(position.lanes), dtype, memory_dtype(dtype));
  if (position.axis < 0) return code.store(stored, address(code, position.index));
  Access(code, unit, *this, position, may_write_past_end).store(stored);
}

}  // namespace kw::cpu
