#include "target/matmul_blocking.h"

#include <algorithm>
#include <numeric>

namespace kw {
namespace {

constexpr int64_t kWordsPerCacheLine = kCacheLine / 4;
/// Up to this depth the microkernel's rows stay in L1, and one pass saves storing partial sums.
constexpr int64_t kMaxSinglePassDepth = 640;
constexpr int64_t kBlockDepth = 384;

PackedLayout layout(int64_t width, int64_t depth_words) {
  // An odd number of cache lines, so that panels do not compete for the same cache sets.
  const int64_t lines = ceil_div(width * round_up(depth_words, kWordsPerCacheLine), kWordsPerCacheLine) | 1;
  return {width, lines * kWordsPerCacheLine};
}

}  // namespace

MultiplyAdd choose_instruction(const InstructionSet& isa, DType input) {
  if (input == bf16 && isa.bf16_pairs) return MultiplyAdd::bf16_pairs;
  if (is_float(input)) return MultiplyAdd::float32;
  if (input == i8) return MultiplyAdd::int16_pairs;
  return input == i32 ? MultiplyAdd::int32 : MultiplyAdd::int64;
}

PackedLayout MatmulBlocking::column_layout(int64_t depth_words) const { return layout(columns(), depth_words); }

PackedLayout MatmulBlocking::row_layout(int64_t depth_words, bool depth_is_contiguous) const {
  return layout(depth_is_contiguous ? 1 : std::lcm(rows, lanes), depth_words);
}

MatmulBlocking block_matmul(const CpuTarget& target, DType input, int64_t rows, int64_t columns, int64_t depth) {
  const InstructionSet& isa = target.isa;
  MatmulBlocking blocking{choose_instruction(isa, input), isa.lanes, isa.matmul_rows, isa.matmul_vectors, 0, 0};

  // A narrow side leaves registers to the other, and enough accumulators hide the latency of the multiply-add.
  const int64_t needed_vectors = ceil_div(columns, isa.lanes);
  if (needed_vectors * 2 <= isa.matmul_vectors) blocking.rows = 12;
  if (rows * 3 <= isa.matmul_rows) blocking.vectors = 4;
  blocking.vectors = static_cast<int>(std::min<int64_t>(blocking.vectors, needed_vectors));
  blocking.rows = static_cast<int>(std::min<int64_t>(blocking.rows, rows));

  const int64_t words = ceil_div(depth, blocking.elements_per_word());
  blocking.block_depth = words <= kMaxSinglePassDepth
                             ? words
                             : round_up(ceil_div(words, ceil_div(words, kBlockDepth)), kWordsPerCacheLine);

  const int64_t panel_bytes = blocking.columns() * blocking.block_depth * blocking.word_bytes();
  const int64_t most_panels = std::max<int64_t>(1, target.l2_bytes * 5 / 8 / panel_bytes);
  const int64_t panels = ceil_div(columns, blocking.columns());
  blocking.block_columns = ceil_div(panels, ceil_div(panels, most_panels)) * blocking.columns();
  return blocking;
}

}  // namespace kw
