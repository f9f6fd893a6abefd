// AMX: eight tile registers, each of 16 rows of 16 words. Emulated, they are memory.
#pragma once

#include "backend/cpu/microkernel.h"

namespace kw::cpu {

class TileUnit {
 public:
  /// Configures the registers. Another library on this thread may have left them otherwise.
  TileUnit(Code& code, const CpuTarget& target, const MatmulBlocking& blocking);
  /// So that the kernel need not save them at each switch of threads.
  void release();

  void clear_sums();
  /// In memory the sums are row-major, and `blocking.columns()` wide.
  void load_sums(const Reg& area);
  void store_sums(const Reg& area);
  /// As emit_microkernel. Both operands are padded with zeros to whole tiles, and the rows are plain.
  void add_product(const PackedOperand& rows, const PackedOperand& panel, const Reg& words,
                   const std::function<void(const Reg&)>& each_trip);

 private:
  void for_each_sum(const Reg& area, const std::function<void(int tile, const Reg& address)>& body);
  void move(int tile, const Reg& address, int64_t stride, bool loads);
  void multiply(int sums, int rows, int columns);
  Reg number(int tile) const { return code_.index(tile).resize(8); }
  Reg advance(const Reg& address, const Reg& words) { return code_.advance(address, code_.int_type(32), words); }
  Reg emulated_row(int tile, const Reg& row) { return advance(memory_, (row + tile * kTileSide) * kTileSide); }

  Code& code_;
  const CpuTarget& target_;
  const MatmulBlocking& blocking_;
  Reg memory_;
};

}  // namespace kw::cpu
