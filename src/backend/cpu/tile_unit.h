// AMX: eight tile registers, each of 16 rows of 16 words. Emulated, they are memory.
#pragma once

#include "backend/cpu/microkernel.h"

namespace kw::cpu {

/// Plain rows of words.
struct TileRows {
  Reg first;
  Reg stride_bytes;
};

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
  /// Over one tile's depth, from `word`.
  void add_product(const TileRows& rows, const PackedOperand& panel, const Reg& word);
  /// Of the operands that were loaded last.
  void add_product_again();

 private:
  /// What is loaded in passing does not push other lines out of L1.
  enum class Move : uint8_t { load, load_in_passing, store };

  void for_each_sum(const Reg& area, const std::function<void(int tile, const Reg& address)>& body);
  void move(int tile, const Reg& address, const Reg& stride_bytes, Move direction);
  Reg panel_stride_bytes() const { return code_.index(blocking_.columns() * blocking_.word_bytes()); }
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
