// AMX: eight tile registers, each of 16 rows of 16 words. Emulated, they are memory.
#pragma once

#include "backend/cpu/microkernel.h"

namespace kw::cpu {

/// Plain rows of words.
struct AmxRows {
  Reg first;
  Reg stride_bytes;
};

class Amx {
 public:
  /// Configures the registers. Another library on this thread may have left them otherwise.
  Amx(Code& code, const TargetInfo& target, const MatmulBlocking& blocking);
  /// So that the kernel need not save them at each switch of threads.
  void release();

  void clear_acc();
  /// In memory the accumulators are row-major, and `blocking.columns()` wide.
  void load_acc(const Reg& area);
  void store_acc(const Reg& area);
  /// Multiplies rows by a panel of packed columns, over the 16 words of K from `word`.
  void accumulate(const AmxRows& rows, const Reg& panel, const Reg& word);
  /// The same, with the columns that were loaded last.
  void accumulate(const AmxRows& rows, const Reg& word) { accumulate(rows, Reg(), word); }
  /// And with both operands.
  void accumulate_again();

 private:
  /// What is loaded in passing does not push other lines out of L1.
  enum class Move : uint8_t { load, load_in_passing, store };

  void for_each_acc_tile(const Reg& area, const std::function<void(int tile, const Reg& address)>& body);
  void move(int tile, const Reg& address, const Reg& stride_bytes, Move direction);
  /// Of the accumulators in memory, and of a panel of packed columns.
  Reg row_bytes() const { return code_.index(blocking_.columns() * blocking_.word_bytes()); }
  void multiply(int acc, int rows, int columns);
  Reg number(int tile) const { return code_.index(tile).resize(8); }
  Reg advance(const Reg& address, const Reg& words) { return code_.advance(address, code_.int_type(32), words); }
  Reg emulated_row(int tile, const Reg& row) { return advance(memory_, (row + tile * kTileSide) * kTileSide); }

  Code& code_;
  const TargetInfo& target_;
  const MatmulBlocking& blocking_;
  Reg memory_;
};

}  // namespace kw::cpu
