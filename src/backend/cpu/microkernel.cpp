#include "backend/cpu/microkernel.h"

#include "backend/cpu/matmul_operand.h"

namespace kw::cpu {
namespace {

/// Two rows of two words, or the same of columns.
Reg two_by_two(const Reg& first, const Reg& second, bool are_lines) {
  return first.shuffle(second, are_lines ? std::vector{0, 1, 2, 3} : std::vector{0, 2, 1, 3});
}

/// Between two rows of four accumulators and two squares of them, in either direction.
void swap_halves(Regs& acc, int vectors) {
  for (size_t i = 0; i < acc.size(); ++i) {
    if (i / vectors % 2 == 1) continue;
    Reg &upper = acc[i], &lower = acc[i + vectors];
    std::tie(upper, lower) = std::pair(upper.shuffle(lower, {0, 1, 4, 5}), upper.shuffle(lower, {2, 3, 6, 7}));
  }
}

}  // namespace

LLVMTypeRef acc_type(const Code& code, MultiplyAdd instruction) {
  return takes_16_bit_floats(instruction) ? code.float_type() : word_type(code, instruction);
}

Regs emit_microkernel(Code& code, const TargetInfo& target, const MatmulBlocking& blocking, const MicrokernelRows& rows,
                      const PackedOperand& panel, Regs acc, const Reg& words,
                      const std::function<void(const Reg&)>& each_trip) {
  const int height = static_cast<int>(rows.starts.size());
  LLVMTypeRef word = word_type(code, blocking.instruction);
  // A trip's first word, and then one within the trip.
  const auto in_row = [&](int64_t row, const Reg& trip, int64_t k) {
    return code.advance(code.advance(rows.starts[row], word, trip * rows.word_stride), word,
                        code.index(k * rows.word_stride));
  };
  const auto column_words = [&](int64_t vector, const Reg& trip, int64_t k) {
    const Reg first = code.advance(panel.base, word, trip * panel.layout.width);
    return code.load(vector_of(word, blocking.lanes),
                     code.advance(first, word, code.index(k * panel.layout.width + vector * blocking.lanes)));
  };
  const auto step = [&](const Reg& trip, int64_t k, Regs& acc, bool is_half = false) {
    Regs columns;
    for (int64_t v = 0; v < blocking.vectors; ++v) columns.push_back(column_words(v, trip, k));
    for (int64_t row = 0; row < height; ++row) {
      const Reg address = in_row(row, trip, k);
      const Reg single = is_half ? code.load(code.int_type(16), address).resize(32, false) : code.load(word, address);
      multiply_add(code, target, blocking.instruction, single.splat(blocking.lanes), columns,
                   std::span(acc).subspan(row * blocking.vectors));
    }
  };
  const bool in_squares = has_squares(target, blocking.instruction) && height % 2 == 0;
  const auto step_in_squares = [&](const Reg& trip, int64_t k, Regs& acc) {
    const bool is_plain = rows.word_stride == 1;
    Regs pairs;
    for (int64_t row = 0; row < height; row += 2) {
      const Reg first = code.load(vector_of(word, 2), in_row(row, trip, k));
      const Reg second = code.load(vector_of(word, 2), is_plain ? in_row(row + 1, trip, k) : in_row(row, trip, k + 1));
      pairs.push_back(two_by_two(first, second, is_plain));
    }
    for (int64_t v = 0; v < blocking.vectors; ++v) {
      const Reg a = column_words(v, trip, k), b = column_words(v, trip, k + 1);
      const Regs halves{a.shuffle(b, {0, 4, 1, 5}), a.shuffle(b, {2, 6, 3, 7})};
      for (int64_t row = 0; row < height; ++row) {
        Reg& sum = acc[row * blocking.vectors + v];
        sum = add_square(code, target, blocking.instruction, pairs[row / 2], halves[row % 2], sum);
      }
    }
  };
  const auto cover = [&](const Reg& begin, const Reg& end, int unroll, const Regs& initial) {
    return code.loop(begin, end, unroll, initial, [&](const Reg& trip, Regs acc) {
      if (unroll > 1) each_trip(trip);
      for (int i = 0; i < unroll; ++i) {
        if (!in_squares || unroll == 1)
          step(trip, i, acc);
        else if (i % 2 == 0)
          step_in_squares(trip, i, acc);
      }
      return acc;
    });
  };
  const Reg unrolled = is_tall(blocking, height) ? words - words.remainder(kWordsPerTrip) : code.index(0);
  if (in_squares) swap_halves(acc, blocking.vectors);
  acc = cover(code.index(0), unrolled, kWordsPerTrip, acc);
  if (in_squares) swap_halves(acc, blocking.vectors);
  acc = cover(unrolled, words, 1, acc);
  const auto with_half_word = [&] {
    Regs more = acc;
    step(words, 0, more, true);
    return more;
  };
  return code.choose(rows.ends_in_half_word, with_half_word, [&] { return acc; });
}

}  // namespace kw::cpu
