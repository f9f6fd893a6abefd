#include "backend/cpu/amx.h"

#include <array>

namespace kw::cpu {
namespace {

// The accumulators are in registers 0 to 3.
constexpr int kFirstOfRows = 4, kFirstOfColumns = 6, kRegisters = 8;
constexpr int64_t kWordBytes = 4;
/// From this many words of K, a panel of columns and a strip of rows do not both fit L1, and only the strip is read
/// again.
constexpr int64_t kLongPanelWords = 256;

}  // namespace

Amx::Amx(Code& code, const TargetInfo& target, const MatmulBlocking& blocking)
    : code_(code), target_(target), blocking_(blocking) {
  if (target.emulated()) {
    memory_ = code.stack(kRegisters * kWordBytes * kTileSide * kTileSide);
    return;
  }
  // Palette 1; from byte 16, each register's bytes in a row, in 16 bits; from byte 48, its rows, in 8.
  const Reg none = code.index(0), widths = code.index(0x0040'0040'0040'0040),
            heights = code.index(0x1010'1010'1010'1010);
  code.intrinsic("llvm.x86.ldtilecfg", {},
                 {code.global({code.index(1), none, widths, widths, none, none, heights, none})});
}

void Amx::release() {
  if (!memory_) code_.intrinsic("llvm.x86.tilerelease", {}, {});
}

void Amx::clear_acc() {
  for (int tile = 0; tile < blocking_.rows / kTileSide * blocking_.vectors; ++tile) {
    if (!memory_) {
      code_.intrinsic("llvm.x86.tilezero", {}, {number(tile)});
      continue;
    }
    code_.repeat(code_.index(kTileSide), [&](const Reg& row) {
      code_.store(code_.zero(vector_of(code_.int_type(32), kTileSide)), emulated_row(tile, row));
    });
  }
}

void Amx::for_each_acc_tile(const Reg& area, const std::function<void(int, const Reg&)>& body) {
  for (int tile = 0; tile < blocking_.rows / kTileSide * blocking_.vectors; ++tile)
    body(tile, advance(area, code_.index(kTileSide *
                                         (tile / blocking_.vectors * blocking_.columns() + tile % blocking_.vectors))));
}

void Amx::load_acc(const Reg& area) {
  for_each_acc_tile(area, [&](int tile, const Reg& address) { move(tile, address, row_bytes(), Move::load); });
}

void Amx::store_acc(const Reg& area) {
  for_each_acc_tile(area, [&](int tile, const Reg& address) { move(tile, address, row_bytes(), Move::store); });
}

void Amx::accumulate(const AmxRows& rows, const Reg& panel, const Reg& word) {
  const Move columns = blocking_.block_k >= kLongPanelWords ? Move::load_in_passing : Move::load;
  for (int i = 0; i < blocking_.rows / kTileSide; ++i) {
    const Reg first = code_.advance(rows.first, code_.int_type(8), rows.stride_bytes * (i * kTileSide));
    move(kFirstOfRows + i, advance(first, word), rows.stride_bytes, Move::load);
    for (int j = 0; j < blocking_.vectors; ++j) {
      if (i == 0 && panel)
        move(kFirstOfColumns + j, advance(panel, word * blocking_.columns() + j * kTileSide), row_bytes(), columns);
      multiply(i * blocking_.vectors + j, kFirstOfRows + i, kFirstOfColumns + j);
    }
  }
}

void Amx::accumulate_again() {
  for (int i = 0; i < blocking_.rows / kTileSide; ++i)
    for (int j = 0; j < blocking_.vectors; ++j)
      multiply(i * blocking_.vectors + j, kFirstOfRows + i, kFirstOfColumns + j);
}

void Amx::move(int tile, const Reg& address, const Reg& stride_bytes, Move direction) {
  if (!memory_) {
    constexpr std::array kNames{"llvm.x86.tileloadd64", "llvm.x86.tileloaddt164", "llvm.x86.tilestored64"};
    code_.intrinsic(kNames[static_cast<size_t>(direction)], {}, {number(tile), address, stride_bytes});
    return;
  }
  const bool loads = direction != Move::store;
  code_.repeat(code_.index(kTileSide), [&](const Reg& row) {
    const Reg inside = emulated_row(tile, row), outside = code_.advance(address, code_.int_type(8), row * stride_bytes);
    code_.store(code_.load(vector_of(code_.int_type(32), kTileSide), loads ? outside : inside),
                loads ? inside : outside);
  });
}

void Amx::multiply(int acc, int rows, int columns) {
  if (!memory_) {
    const char* of_floats =
        blocking_.instruction == MultiplyAdd::f16_pairs ? "llvm.x86.tdpfp16ps" : "llvm.x86.tdpbf16ps";
    code_.intrinsic(takes_16_bit_floats(blocking_.instruction) ? of_floats : "llvm.x86.tdpbssd", {},
                    {number(acc), number(rows), number(columns)});
    return;
  }
  LLVMTypeRef word = code_.int_type(32);
  code_.repeat(code_.index(kTileSide), [&](const Reg& row) {
    const Reg before = code_.load(vector_of(acc_type(code_, blocking_.instruction), kTileSide), emulated_row(acc, row));
    const Regs after = code_.loop(code_.index(0), code_.index(kTileSide), 1, {before}, [&](const Reg& k, Regs sum) {
      multiply_add(code_, target_, blocking_.instruction,
                   code_.load(word, advance(emulated_row(rows, row), k)).splat(kTileSide),
                   {code_.load(vector_of(word, kTileSide), emulated_row(columns, k))}, sum);
      return sum;
    });
    code_.store(after[0], emulated_row(acc, row));
  });
}

}  // namespace kw::cpu
