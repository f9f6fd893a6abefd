#include "target/matmul_blocking.h"

#include <algorithm>
#include <numeric>

namespace kw {
namespace {

constexpr int64_t kWordsPerCacheLine = kCacheLine / 4;
/// Up to this depth the microkernel's rows stay in L1, and one pass saves storing partial sums.
constexpr int64_t kMaxSinglePassDepth = 640;
constexpr int64_t kBlockDepth = 384;
/// More streams than this, a power of two apart, push each other out of L1.
constexpr int64_t kSweepDepth = 4;
/// Rows in a tensor may be a power of two apart too, and each takes a register for its address.
constexpr int kMostRowsInPlace = 8;
constexpr int64_t kMostSweepsInPlace = 4;
/// Packing writes whole vectors, and up to two at once.
constexpr int64_t kLongestRead = 32;

PackedLayout layout(int64_t width, int64_t depth_words) {
  // An odd number of cache lines, so that panels do not compete for the same cache sets.
  const int64_t lines = ceil_div(width * round_up(depth_words, kLongestRead), kWordsPerCacheLine) | 1;
  return {width, lines * kWordsPerCacheLine};
}

/// Cuts `total` into equal parts of at most about `most`, each a multiple of `granule`.
int64_t even_part(int64_t total, int64_t most, int64_t granule) {
  return round_up(ceil_div(total, ceil_div(total, std::max(most / granule, int64_t{1}) * granule)), granule);
}

int64_t scaled(int64_t size, double scale) { return static_cast<int64_t>(static_cast<double>(size) * scale); }

/// Without a fused instruction, an integer product needs registers of its own.
bool needs_spare_registers(const CpuTarget& target, const ProductShape& product) {
  return !is_float(product.input) && (size_of(product.input) > 2 || target.isa.extras == 0);
}

bool suits_tiles(const CpuTarget& target, const ProductShape& product) {
  return has_tiles_for(target.isa, product.input) && std::min(product.rows, product.columns) > kFewRows &&
         product.depth >= kTileSide;
}

/// Up to four tiles of sums, and two of each operand, take all eight.
void block_for_tiles(const CpuTarget& target, const ProductShape& product, MatmulBlocking& blocking) {
  constexpr int64_t kNarrowBlock = 128, kShallowWords = 512;
  blocking.on_tiles = true;
  blocking.instruction = tile_instruction(product.input);
  blocking.rows = product.rows > kTileSide ? 2 * kTileSide : kTileSide;
  blocking.vectors = product.columns > kTileSide ? 2 : 1;
  blocking.rows_in_place = product.rows_are_in_memory && !product.rows_are_gathered && !is_float8(product.input);
  const int64_t words = ceil_div(product.depth, blocking.elements_per_word());
  // The packed columns of a deep product are read in wide, shallow blocks, which leave most of L2 to the partial sums.
  // Wider still if each depth is a stream of its own, and so few rows follow that packing is most of the work.
  const bool is_narrow_or_shallow = product.columns <= kNarrowBlock || words <= kShallowWords;
  const bool is_mostly_packing = !product.columns_along_depth && product.rows <= kNarrowBlock;
  const int64_t widening = is_narrow_or_shallow ? 1 : is_mostly_packing ? 8 : 4;
  const int64_t room = target.l2_bytes / std::max<int64_t>(widening, 2) / blocking.word_bytes();
  blocking.block_columns =
      even_part(product.columns, scaled(std::max(kNarrowBlock * widening, room / words), target.columns_scale),
                blocking.columns());
  const int64_t most = scaled(room / blocking.block_columns, target.depth_scale);
  blocking.block_depth = words <= most ? words : even_part(words, most, kTileSide);
}

/// Packing only copies such rows, which pays if the copy is read many times.
bool suits_rows_in_place(const CpuTarget& target, const ProductShape& product, const MatmulBlocking& blocking) {
  const bool are_words = product.input == f32 || blocking.instruction == MultiplyAdd::bf16_pairs;
  return product.rows_are_in_memory && are_words && !target.isa.has(kTwoByTwo) &&
         product.columns <= kMostSweepsInPlace * blocking.columns();
}

void choose_microkernel(const CpuTarget& target, const ProductShape& product, MatmulBlocking& blocking) {
  // A narrow side leaves registers to the other, and enough accumulators hide the latency of the multiply-add.
  const int64_t needed_vectors = ceil_div(product.columns, blocking.lanes);
  blocking.rows_in_place = suits_rows_in_place(target, product, blocking);
  if (needed_vectors * 2 <= blocking.vectors) blocking.rows = blocking.rows_in_place ? kMostRowsInPlace : 12;
  if (const int sums = target.isa.matmul_rows * blocking.vectors;
      needed_vectors % 3 == 0 && needed_vectors <= 6 && needed_vectors % blocking.vectors != 0) {
    blocking.rows = sums / 3 - (needs_spare_registers(target, product) ? 1 : 0);
    blocking.vectors = 3;
  }
  if (product.rows * 3 <= target.isa.matmul_rows) blocking.vectors = 4;
  blocking.vectors = static_cast<int>(std::min<int64_t>(blocking.vectors, needed_vectors));
  blocking.rows = static_cast<int>(std::min<int64_t>(blocking.rows, product.rows));
}

void block_packed(const CpuTarget& target, const ProductShape& product, MatmulBlocking& blocking) {
  if (suits_tiles(target, product)) return block_for_tiles(target, product, blocking);
  choose_microkernel(target, product, blocking);
  const int64_t words = ceil_div(product.depth, blocking.elements_per_word());
  blocking.block_depth = words <= scaled(kMaxSinglePassDepth, target.depth_scale)
                             ? words
                             : even_part(words, scaled(kBlockDepth, target.depth_scale), kWordsPerCacheLine);
  const int64_t column_bytes = blocking.block_depth * blocking.word_bytes();
  blocking.block_columns = even_part(
      product.columns, scaled(target.l2_bytes * 5 / 8, target.columns_scale) / column_bytes, blocking.columns());
}

/// Long runs of memory matter more here than which cache holds the rows and the sums.
void block_few_rows(const CpuTarget& target, const ProductShape& product, MatmulBlocking& blocking) {
  // Taking the offset off would need a sum of every column, which here is as much work as a row.
  if (blocking.instruction == MultiplyAdd::offset_quads) blocking.instruction = MultiplyAdd::int16_pairs;
  const int accumulators =
      target.isa.matmul_rows * target.isa.matmul_vectors - (needs_spare_registers(target, product) ? 4 : 0);
  blocking.rows = static_cast<int>(even_part(product.rows, std::max<int64_t>(kFewRows, accumulators / 4), 1));
  blocking.vectors = std::clamp(accumulators / blocking.rows, 1, 4);
  // Each column takes a register too.
  if (blocking.vectors * (blocking.rows + 1) > target.isa.matmul_rows * target.isa.matmul_vectors + 3)
    --blocking.vectors;
  const bool dots = blocking.form == MatmulForm::dots;
  blocking.block_depth = std::max<int64_t>(scaled(kSweepDepth, target.depth_scale), 1);  // dots do not use it
  const int64_t column_bytes = product.rows * blocking.word_bytes();
  blocking.block_columns = even_part(
      product.columns, scaled(dots ? target.l1_bytes : target.l2_bytes, target.columns_scale) / 4 / column_bytes,
      blocking.columns());
}

}  // namespace

bool has_tiles_for(const InstructionSet& isa, DType input) {
  return isa.has(kTiles) && (input == bf16 || input == i8 || is_float8(input));
}

int64_t most_rows_of_dots(const InstructionSet& isa, DType input, int64_t depth) {
  if (depth < kLongDot || has_tiles_for(isa, input)) return kFewRows;
  return depth < 8 * kLongDot ? 2 * kFewRows : 3 * kFewRows;
}

MultiplyAdd choose_instruction(const InstructionSet& isa, DType input) {
  if (input == bf16 && isa.has(kBf16Pairs)) return MultiplyAdd::bf16_pairs;
  if (is_float(input)) return MultiplyAdd::float32;
  if (input == i8 && isa.has(kInt8Quads)) return MultiplyAdd::int8_quads;
  if (input == i8 && isa.has(kOffsetQuads)) return MultiplyAdd::offset_quads;
  if (size_of(input) <= 2) return MultiplyAdd::int16_pairs;
  return input == i32 ? MultiplyAdd::int32 : MultiplyAdd::int64;
}

PackedLayout MatmulBlocking::column_layout(int64_t depth_words) const { return layout(columns(), depth_words); }

PackedLayout MatmulBlocking::row_layout(int64_t depth_words, bool depth_is_contiguous) const {
  PackedLayout packed = layout(depth_is_contiguous ? 1 : std::lcm(rows, lanes), depth_words);
  if (on_tiles || form != MatmulForm::packed) packed.line_granule = rows;
  return packed;
}

MatmulBlocking block_matmul(const CpuTarget& target, MatmulForm form, const ProductShape& product) {
  const InstructionSet& isa = target.isa;
  MatmulBlocking blocking{
      form, choose_instruction(isa, product.input), isa.lanes, isa.matmul_rows, isa.matmul_vectors, 0, 0};
  (form == MatmulForm::packed ? block_packed : block_few_rows)(target, product, blocking);
  return blocking;
}

}  // namespace kw
