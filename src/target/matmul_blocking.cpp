#include "target/matmul_blocking.h"

#include <algorithm>
#include <numeric>

namespace kw {
namespace {

constexpr int64_t kWordsPerCacheLine = kCacheLine / 4;
/// Up to this many words of K the microkernel's rows stay in L1, and one pass saves storing partial accumulators.
constexpr int64_t kMaxSinglePassWords = 640;
constexpr int64_t kBlockWords = 384;
/// More streams than this, a power of two apart, push each other out of L1.
constexpr int64_t kAxpyWords = 4;
/// Rows in a tensor may be a power of two apart too, and each takes a register for its address.
constexpr int kMostRowsInPlace = 8;
constexpr int64_t kMostPanelsInPlace = 4;
constexpr int64_t kFewRowsToPack = 32, kShortWords = 128;
constexpr int64_t kMostWordsPackedOnce = 1 << 15;
/// Packing writes whole vectors, and up to two at once.
constexpr int64_t kLongestRead = 32;

PackedLayout layout(int64_t width, int64_t k_words) {
  // An odd number of cache lines, so that panels do not compete for the same cache sets.
  const int64_t lines = ceil_div(width * round_up(k_words, kLongestRead), kWordsPerCacheLine) | 1;
  return {width, lines * kWordsPerCacheLine};
}

/// Cuts `total` into equal parts of at most about `most`, each a multiple of `granule`.
int64_t even_part(int64_t total, int64_t most, int64_t granule) {
  return round_up(ceil_div(total, ceil_div(total, std::max(most / granule, int64_t{1}) * granule)), granule);
}

int64_t scaled(int64_t size, double scale) { return static_cast<int64_t>(static_cast<double>(size) * scale); }

/// What blocking has to work with.
struct Budget {
  const TargetInfo& target;
  VectorUnit vector;
  int64_t l1_bytes, l2_bytes;
  double k_scale, columns_scale;
};

/// Without a fused instruction, an integer multiply needs registers of its own.
bool needs_spare_registers(const Budget& budget, const MatmulShape& shape) {
  return !is_float(shape.input) && (size_of(shape.input) > 2 || budget.vector.dot_products == 0);
}

bool suits_amx(const Budget& budget, const MatmulShape& shape) {
  return has_tiles_for(budget.target, shape.input, std::min(shape.rows, shape.columns)) && shape.k >= kTileSide;
}

/// Up to four tiles of accumulators, and two of each operand, take all eight.
void block_for_amx(const Budget& budget, const MatmulShape& shape, MatmulBlocking& blocking) {
  constexpr int64_t kNarrowBlock = 128, kShallowWords = 512;
  blocking.on_amx = true;
  blocking.instruction = tile_instruction(budget.target, shape.input);
  blocking.rows = shape.rows > kTileSide ? 2 * kTileSide : kTileSide;
  blocking.vectors = shape.columns > kTileSide ? 2 : 1;
  const bool are_words = size_of(shape.input) * blocking.elements_per_word() == blocking.word_bytes();
  blocking.rows_in_place = shape.rows_are_in_memory && !shape.rows_are_gathered && !shape.rows_have_seams && are_words;
  const int64_t words = ceil_div(shape.k, blocking.elements_per_word());
  // The packed columns of a matmul with a long K are read in wide blocks, short in K, which leave most of L2 to the
  // partial accumulators. Wider still if each k is a stream of its own, and so few rows follow that packing is most of
  // the work.
  const bool is_narrow_or_shallow = shape.columns <= kNarrowBlock || words <= kShallowWords;
  const bool is_mostly_packing = !shape.columns_along_k && shape.rows <= kNarrowBlock;
  const int64_t widening = is_narrow_or_shallow ? 1 : is_mostly_packing ? 8 : 4;
  const int64_t room = budget.l2_bytes / std::max<int64_t>(widening, 2) / blocking.word_bytes();
  blocking.block_columns = even_part(
      shape.columns, scaled(std::max(kNarrowBlock * widening, room / words), budget.columns_scale), blocking.columns());
  const int64_t most = scaled(room / blocking.block_columns, budget.k_scale);
  blocking.block_k = words <= most ? words : even_part(words, most, kTileSide);
}

/// Packing only copies such rows, which pays if the copy is read many times.
bool suits_rows_in_place(const Budget& budget, const MatmulShape& shape, const MatmulBlocking& blocking) {
  // An offset is added to each broadcast then. That is free on AMD, whose instruction set has bfloat16's pairs, and
  // where the matmul waits for memory.
  const bool adds_offset = blocking.instruction == MultiplyAdd::offset_quads &&
                           (budget.vector.has(kBf16Pairs) || shape.columns <= blocking.lanes);
  const bool are_words = shape.input == f32 || blocking.instruction == MultiplyAdd::bf16_pairs || adds_offset;
  const bool is_one_pass = shape.k <= scaled(kMaxSinglePassWords, budget.k_scale) * blocking.elements_per_word();
  return shape.rows_are_in_memory && are_words && (!shape.rows_have_seams || is_one_pass) &&
         !budget.vector.has(kTwoByTwo) && shape.columns <= kMostPanelsInPlace * blocking.columns();
}

void choose_microkernel(const Budget& budget, const MatmulShape& shape, MatmulBlocking& blocking) {
  // A narrow side leaves registers to the other, and enough accumulators hide the latency of the multiply-add.
  const int64_t needed_vectors = ceil_div(shape.columns, blocking.lanes);
  blocking.rows_in_place = suits_rows_in_place(budget, shape, blocking);
  if (needed_vectors * 2 <= blocking.vectors) blocking.rows = blocking.rows_in_place ? kMostRowsInPlace : 12;
  if (const int acc = budget.vector.matmul_rows * blocking.vectors;
      needed_vectors % 3 == 0 && needed_vectors <= 6 && needed_vectors % blocking.vectors != 0) {
    blocking.rows = acc / 3 - (needs_spare_registers(budget, shape) ? 1 : 0);
    blocking.vectors = 3;
  }
  if (needed_vectors == 5 && blocking.lanes == 16) {
    blocking.rows = needs_spare_registers(budget, shape) ? 4 : 5;
    blocking.vectors = 5;
  }
  if (shape.rows * 3 <= budget.vector.matmul_rows) blocking.vectors = 4;
  blocking.vectors = static_cast<int>(std::min<int64_t>(blocking.vectors, needed_vectors));
  blocking.rows = static_cast<int>(std::min<int64_t>(blocking.rows, shape.rows));
}

void block_packed(const Budget& budget, const MatmulShape& shape, MatmulBlocking& blocking) {
  if (suits_amx(budget, shape)) return block_for_amx(budget, shape, blocking);
  choose_microkernel(budget, shape, blocking);
  const int64_t words = ceil_div(shape.k, blocking.elements_per_word());
  const bool streams_rows = blocking.rows_in_place && blocking.vectors == 1;
  blocking.block_k = words <= scaled(streams_rows ? kStreamedWords : kMaxSinglePassWords, budget.k_scale)
                         ? words
                         : even_part(words, scaled(kBlockWords, budget.k_scale), kWordsPerCacheLine);
  const int64_t column_bytes = blocking.block_k * blocking.word_bytes();
  // With few rows, packing the columns is much of the work. If K is short, it can be done within L1.
  const bool packs_into_l1 = shape.rows <= kFewRowsToPack && words <= kShortWords;
  const int64_t room = packs_into_l1 ? budget.l1_bytes / 2 : budget.l2_bytes * 5 / 8;
  blocking.block_columns =
      even_part(shape.columns, scaled(room, budget.columns_scale) / column_bytes, blocking.columns());
}

/// Long runs of memory matter more here than which cache holds the rows and the accumulators.
void block_gemv(const Budget& budget, const MatmulShape& shape, MatmulBlocking& blocking) {
  const bool dot_gemv = blocking.form == MatmulForm::dot_gemv;
  const int accumulators =
      budget.vector.matmul_rows * budget.vector.matmul_vectors - (needs_spare_registers(budget, shape) ? 4 : 0);
  blocking.rows =
      static_cast<int>(even_part(shape.rows, std::max<int64_t>(kFewRows, accumulators / (dot_gemv ? 4 : 2)), 1));
  // Long rows come from L2 again for each group of columns, so the groups are as wide as they can be.
  const bool has_long_rows =
      dot_gemv && blocking.lanes == 16 && is_float(shape.input) && shape.rows > 2 && shape.k > kShallowGemv;
  blocking.vectors = std::clamp(accumulators / blocking.rows, 1, has_long_rows ? 6 : 4);
  // Each column takes a register too, and so does the row.
  const int registers = budget.vector.matmul_rows * budget.vector.matmul_vectors * 4 / 3;
  if (blocking.vectors * (blocking.rows + 1) + 1 > registers) --blocking.vectors;
  // Narrow elements are read a whole register at a time, which three vectors do not make.
  if (!dot_gemv && shape.rows > kFewRows && blocking.vectors == 3) blocking.vectors = 2;
  // Twice the words halve the traffic of the accumulators, which repays unless that makes too many streams.
  const bool has_many_sums = shape.rows > kFewRows && blocking.elements_per_word() < 4;
  const bool takes_more = shape.columns <= kShortAxpy || has_many_sums ||
                          (shape.input == f32 && is_streamed_axpy(shape.columns, shape.k, blocking.lanes));
  const int64_t axpy_words = takes_more ? 2 * kAxpyWords : kAxpyWords;
  blocking.block_k = dot_gemv ? ceil_div(shape.k, blocking.elements_per_word())
                              : std::max<int64_t>(scaled(axpy_words, budget.k_scale), 1);
  const int64_t column_bytes = shape.rows * blocking.word_bytes();
  blocking.block_columns = even_part(
      shape.columns, scaled(dot_gemv ? budget.l1_bytes : budget.l2_bytes, budget.columns_scale) / 4 / column_bytes,
      blocking.columns());
}

}  // namespace

MultiplyAdd tile_instruction(const TargetInfo& target, DType input) {
  if (input == f16) return target.matrix_unit(f16) != nullptr ? MultiplyAdd::f16_pairs : MultiplyAdd::f16_halves;
  return input == i8 ? MultiplyAdd::int8_quads : MultiplyAdd::bf16_pairs;
}

bool has_tiles_for(const TargetInfo& target, DType input, int64_t rows) {
  const DType taken = is_float8(input) || input == f16 ? bf16 : input;
  // Cutting the columns into halves costs about as much as multiplying them by a tile's rows in registers.
  const int64_t few = tile_instruction(target, input) == MultiplyAdd::f16_halves ? kTileSide : kFewRows;
  return target.architecture == Architecture::x86_64 && target.matrix_unit(taken) != nullptr && rows > few;
}

int64_t most_rows_of_dot_gemv(const TargetInfo& target, DType input, int64_t k) {
  if (k < kLongDot || has_tiles_for(target, input, kFewRows + 1)) return kFewRows;
  // More than half a vector of rows is better packed, if the other operand can then be broadcast from where it lies.
  const bool broadcasts =
      target.vector.lanes == 16 && size_of(input) * elements_per_word(choose_instruction(target, input)) == 4;
  return k < 8 * kLongDot || broadcasts ? 2 * kFewRows : 3 * kFewRows;
}

int64_t most_rows_of_axpy_gemv(const TargetInfo& target, DType input, int64_t columns, int64_t k) {
  constexpr int64_t kMostRows = 24, kLeastK = 64, kLeastColumns = 128;
  if (has_tiles_for(target, input, kFewRows + 1)) return kFewRows;
  const bool has_wide_vectors = target.vector.lanes == 16;
  if (k < kLeastK || (columns < kLeastColumns && !has_wide_vectors)) return has_wide_vectors ? 2 * kFewRows : kFewRows;
  // Instructions that take two rows at once are for packed operands.
  if (target.vector.has(kTwoByTwo)) return 2 * kFewRows;
  return has_tiles_for(target, input, kMostRows) ? kTileSide : kMostRows;
}

MultiplyAdd choose_instruction(const TargetInfo& target, DType input) {
  if (input == bf16 && target.vector.has(kBf16Pairs)) return MultiplyAdd::bf16_pairs;
  if (is_float(input)) return input == f64 ? MultiplyAdd::float64 : MultiplyAdd::float32;
  if (input == i8 && target.vector.has(kInt8Quads)) return MultiplyAdd::int8_quads;
  if (input == i8 && target.vector.has(kOffsetQuads)) return MultiplyAdd::offset_quads;
  if (casts_exactly(input, integer_type(16))) return MultiplyAdd::int16_pairs;
  return bits_of(input) <= 32 ? MultiplyAdd::int32 : MultiplyAdd::int64;
}

PackedLayout MatmulBlocking::packed_layout(int operand, int64_t k_words) const {
  if (operand == vector_operand) return layout(columns(), k_words);
  PackedLayout packed = layout(rows_along_k ? 1 : std::lcm(rows, lanes), k_words);
  if (on_amx || form != MatmulForm::packed) packed.line_granule = rows;
  return packed;
}

VectorUnit tuned_vector_unit(const TargetInfo& target, const Tunables& tunables) {
  VectorUnit unit = target.vector;
  if (const auto vectors = static_cast<int>(tunables[kMicrokernelVectors]); vectors > 0) {
    unit.matmul_rows = unit.matmul_rows * unit.matmul_vectors / vectors;
    unit.matmul_vectors = vectors;
  }
  return unit;
}

bool packs_rows_once(const MatmulBlocking& blocking, int64_t rows, int64_t columns, int64_t k_words) {
  return !blocking.on_amx && !blocking.rows_in_place && k_words <= blocking.block_k &&
         columns > blocking.block_columns && rows * k_words <= kMostWordsPackedOnce;
}

MatmulBlocking block_matmul(const TargetInfo& target, const Tunables& tunables, MatmulForm form,
                            const MatmulShape& shape) {
  const VectorUnit unit = tuned_vector_unit(target, tunables);
  const Budget budget{target,
                      unit,
                      target.memory("l1").bytes,
                      target.memory("l2").bytes,
                      tunables[kBlockKScale],
                      tunables[kBlockColumnsScale]};
  MatmulBlocking blocking{
      form, choose_instruction(target, shape.input), unit.lanes, unit.matmul_rows, unit.matmul_vectors, 0, 0};
  (form == MatmulForm::packed ? block_packed : block_gemv)(budget, shape, blocking);
  return blocking;
}

}  // namespace kw
