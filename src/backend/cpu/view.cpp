#include "backend/cpu/view.h"

#include <numeric>

#include "backend/cpu/casts.h"

namespace kw::cpu {
namespace {

DType memory_dtype(DType dtype) { return dtype == boolean ? i8 : dtype; }

bool has_masks(const InstructionSet& isa, DType dtype) {
  return isa.masked_bytes > 0 && size_of(dtype) >= isa.masked_bytes;
}

/// The first `lanes` lanes of `value`; any beyond its own repeat the first.
Reg with_lanes(const Reg& value, int lanes) {
  std::vector<int> picks(lanes, 0);
  std::iota(picks.begin(), picks.begin() + std::min(lanes, value.lanes()), 0);
  return value.shuffle(value, picks);
}

/// The lanes of one load or store.
struct Access {
  Code& code;
  LLVMTypeRef element;
  Reg address;
  Reg stride;
  int lanes;
  Reg count;

  LLVMTypeRef type() const { return vector_of(element, lanes); }
  Reg alignment() const { return code.index(1).resize(32); }
  Reg lane_address(const Reg& lane) const { return code.advance(address, element, lane * stride); }

  Reg load(bool masks) const {
    if (stride.known() == 1 && count.known())
      return with_lanes(code.load(vector_of(element, static_cast<int>(count.known().value_or(0))), address), lanes);
    if (stride.known() == 1 && masks)
      return code.intrinsic("llvm.masked.load", {type(), code.pointer_type()},
                            {address, alignment(), code.lane_mask(lanes, count), code.zero(type())});
    // Lane by lane, blended in a register: a vector load straight after narrow stores would stall.
    const auto insert = [&](const Reg& lane, const Regs& so_far) {
      const Reg here = code.lane_numbers(lanes).equals(lane.resize(32));
      return Regs{here.choose(code.load(element, lane_address(lane)), so_far[0])};
    };
    Regs vector{code.zero(type())};
    if (count.known() != lanes) return code.loop(code.index(0), count, 1, vector, insert)[0];
    for (int lane = 0; lane < lanes; ++lane) vector = insert(code.index(lane), vector);
    return vector[0];
  }

  void store(bool masks, const Reg& value) const {
    if (stride.known() == 1 && count.known())
      return code.store(with_lanes(value, static_cast<int>(count.known().value_or(0))), address);
    if (stride.known() == 1 && masks) {
      code.intrinsic("llvm.masked.store", {type(), code.pointer_type()},
                     {value, address, alignment(), code.lane_mask(lanes, count)});
      return;
    }
    const Reg spilled = code.stack(int64_t{8} * lanes);
    code.store(value, spilled);
    code.repeat(count, [&](const Reg& lane) {
      code.store(code.load(element, code.advance(spilled, element, lane)), lane_address(lane));
    });
  }
};

Access access(Code& code, const View& view, const Position& position, bool may_pass_end) {
  const Reg stride = view.strides[position.axis];
  const bool whole = !position.count || (may_pass_end && stride.known() == 1);
  return {
      code,           register_type(code, memory_dtype(view.dtype)),      view.address(code, position.index), stride,
      position.lanes, whole ? code.index(position.lanes) : position.count};
}

}  // namespace

Reg View::address(Code& code, const Regs& index) const {
  // An axis at a time, so that the outer ones can leave the inner loops.
  Reg pointer = base;
  for (const bool unit : {false, true})
    for (size_t axis = 0; axis < index.size(); ++axis)
      if ((strides[axis].known() == 1) == unit)
        pointer = code.advance(pointer, register_type(code, memory_dtype(dtype)), index[axis] * strides[axis]);
  return pointer;
}

View View::window(Code& code, const Regs& offsets, int rank) const {
  return {address(code, offsets), {strides.end() - rank, strides.end()}, dtype, may_read_past_end};
}

Reg View::load(Code& code, const InstructionSet& isa, const Position& position) const {
  const Reg stored = position.axis < 0
                         ? code.load(register_type(code, memory_dtype(dtype)), address(code, position.index))
                         : access(code, *this, position, may_read_past_end).load(has_masks(isa, dtype));
  return cast(code, stored, memory_dtype(dtype), dtype);
}

void View::store(Code& code, const InstructionSet& isa, const Position& position, const Reg& value) const {
  const Reg stored = cast(code, value.splat(position.lanes), dtype, memory_dtype(dtype));
  if (position.axis < 0) return code.store(stored, address(code, position.index));
  access(code, *this, position, may_write_past_end).store(has_masks(isa, dtype), stored);
}

}  // namespace kw::cpu
