// Strided or blocked memory, read and written a vector at a time.
#pragma once

#include "backend/cpu/code.h"
#include "kernwright/dtype.h"
#include "target/cpu.h"

namespace kw::cpu {

/// One element of a tile, or a vector of neighbours that starts there.
struct Position {
  Regs index;
  int axis = -1;  ///< Along which the lanes run, or -1 for one element.
  int lanes = 0;
  Reg count{};  ///< How many lanes lie within the extent, at least 1. Null means all. The others hold anything.
  /// For a store of a known count to contiguous memory: whether to write past the caches. See Code::stream.
  Reg streams{};

  void drop_lanes() { *this = {std::move(index)}; }
};

/// An axis that is contiguous only within blocks. Its stride is from one block to the next.
struct BlockedAxis {
  int axis = -1;
  int64_t length = 0;
  Reg origin{};  ///< Where index 0 lies in its block.
};

struct View {
  Reg base;
  Regs strides;  ///< In elements.
  DType dtype;
  /// Scratch can be read, and padded scratch also written, up to a whole vector past the end of a row.
  bool may_read_past_end = false;
  bool may_write_past_end = false;
  BlockedAxis blocks{};
  /// Whether a stride that is not known is worth testing for 1 at run time.
  bool likely_contiguous = false;

  /// The part that starts at `offsets`, with only its last `rank` axes.
  View window(Code& code, const Regs& offsets, int rank) const;
  Reg address(Code& code, const Regs& index) const;
  Reg load(Code& code, const VectorUnit& unit, const Position& position) const;
  /// Each lane from a place of its own: some of `position.index` are vectors. Lanes that are not `wanted` give 0.
  Reg gather(Code& code, const Position& position, const Reg& wanted) const;
  void store(Code& code, const VectorUnit& unit, const Position& position, const Reg& value) const;
};

}  // namespace kw::cpu
