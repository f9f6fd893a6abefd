#include "backend/cpu/microkernel.h"

#include "backend/cpu/matmul_operand.h"
#include "backend/cpu/transpose.h"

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

/// The first `count` of a word's elements, which are at least one and not all, and then zeros.
Reg partial_word(Code& code, const Reg& address, const Reg& count, int per_word) {
  const int bits = 32 / per_word;
  Reg word = code.zero(code.int_type(32));
  for (int i = 0; i + 1 < per_word; ++i) {
    const Reg element = code.load(code.int_type(bits), code.advance(address, code.int_type(bits), (count - 1).min(i)));
    word = word | (count > i).choose(element.resize(32, false) << i * bits, word.like(0));
  }
  return word;
}

/// The totals of neighbouring lanes, for vectors whose columns were dealt out by `interleave`.
Reg add_twos(const Reg& low, const Reg& high) {
  const auto every_other = [&](int first) {
    return low.shuffle(high, low.lanes(),
                       [&](int lane) { return lane / 2 % 2 * low.lanes() + lane / 4 * 4 + lane % 2 * 2 + first; });
  };
  return every_other(0) + every_other(1);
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
  const auto broadcast = [&](const Reg& words) {
    const bool lacks_offset = blocking.rows_in_place && blocking.instruction == MultiplyAdd::offset_quads;
    if (!lacks_offset) return words;
    return in_order(code, target, blocking.instruction, words) ^ kByteOffsets;
  };
  const auto step = [&](const Reg& trip, int64_t k, Regs& acc, bool is_partial = false) {
    Regs columns;
    for (int64_t v = 0; v < blocking.vectors; ++v) columns.push_back(column_words(v, trip, k));
    for (int64_t row = 0; row < height; ++row) {
      const Reg address = in_row(row, trip, k);
      const Reg single = is_partial ? partial_word(code, address, rows.last_elements, blocking.elements_per_word())
                                    : code.load(word, address);
      multiply_add(code, target, blocking.instruction, broadcast(single.splat(blocking.lanes)), columns,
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
  // With one vector of columns, each multiply-add would need a load, and too few would be under way. So a broadcast
  // takes two words of K, and each column has two lanes. Every height does so, or a sum's order would depend on it.
  const bool in_twos = blocking.vectors == 1 && rows.word_stride == 1 && blocking.word_bytes() == 4 &&
                       2 * blocking.rows <= target.vector.matmul_rows * target.vector.matmul_vectors &&
                       !has_squares(target, blocking.instruction);
  const auto step_in_twos = [&](const Reg& trip, int64_t k, Regs& acc) {
    const Reg a = column_words(0, trip, k), b = column_words(0, trip, k + 1);
    const Regs halves{interleave(a, b, 1, false), interleave(a, b, 1, true)};
    for (int64_t row = 0; row < height; ++row) {
      const Reg two = code.load(code.float_type(64), in_row(row, trip, k)).splat(blocking.lanes / 2);
      multiply_add(code, target, blocking.instruction, broadcast(two.reinterpret(word, blocking.lanes)), halves,
                   std::span(acc).subspan(2 * row));
    }
  };
  const auto cover = [&](const Reg& begin, const Reg& end, int unroll, const Regs& initial) {
    return code.loop(begin, end, unroll, initial, [&](const Reg& trip, Regs acc) {
      if (unroll > 1) each_trip(trip);
      for (int i = 0; i < unroll; ++i) {
        if ((!in_squares && !in_twos) || unroll == 1)
          step(trip, i, acc);
        else if (i % 2 == 0)
          in_twos ? step_in_twos(trip, i, acc) : step_in_squares(trip, i, acc);
      }
      return acc;
    });
  };
  const Reg unrolled = is_tall(blocking, height) || in_twos ? words - words.remainder(kWordsPerTrip) : code.index(0);
  if (in_twos) {
    const Regs parts = cover(code.index(0), unrolled, kWordsPerTrip, Regs(2 * acc.size(), acc[0].like(0)));
    for (size_t row = 0; row < acc.size(); ++row) acc[row] = acc[row] + add_twos(parts[2 * row], parts[2 * row + 1]);
  } else {
    if (in_squares) swap_halves(acc, blocking.vectors);
    acc = cover(code.index(0), unrolled, kWordsPerTrip, acc);
    if (in_squares) swap_halves(acc, blocking.vectors);
  }
  acc = cover(unrolled, words, 1, acc);
  const auto with_partial_word = [&] {
    Regs more = acc;
    step(words, 0, more, true);
    return more;
  };
  return code.choose(rows.last_elements > 0, with_partial_word, [&] { return acc; });
}

}  // namespace kw::cpu
