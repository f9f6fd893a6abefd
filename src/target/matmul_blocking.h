// Chooses how a CPU blocks a matmul.
#pragma once

#include "target/matmul_layout.h"
#include "target/target_info.h"
#include "target/tunables.h"

namespace kw {

MultiplyAdd choose_instruction(const TargetInfo& target, DType input);

inline constexpr int64_t kFewRows = 4;
inline constexpr int64_t kLongDot = 256;
/// Rows of up to this many columns are no streams.
inline constexpr int64_t kShortAxpy = 512;
/// A GEMV's tile is no deeper than this if its weights are likely to be in a cache.
inline constexpr int64_t kShallowGemv = 512;
/// Whether an axpy GEMV with such a tile takes the measures that Zen 5 needs to stream, and that cost time in a cache.
inline bool is_streamed_axpy(int64_t columns, int64_t k, int lanes) {
  return lanes == 16 && columns > kShortAxpy && k > kShallowGemv;
}
/// With one vector of columns a matmul waits for its rows, which memory delivers quickest in runs of this many words.
inline constexpr int64_t kStreamedWords = 2048;
/// A dot-product GEMV takes more rows, in groups, if K is so long that adding up the lanes costs little.
int64_t most_rows_of_dot_gemv(const TargetInfo& target, DType input, int64_t k);
/// So does an axpy GEMV, unless the operand that it spares from packing is small.
int64_t most_rows_of_axpy_gemv(const TargetInfo& target, DType input, int64_t columns, int64_t k);
/// Whether AMX multiplies operands of this type, where the shorter side of the result is `rows`.
bool has_tiles_for(const TargetInfo& target, DType input, int64_t rows);
MultiplyAdd tile_instruction(const TargetInfo& target, DType input);
/// The rows of an AMX tile, and the words in each.
inline constexpr int kTileSide = 16;

/// The capacities of a matmul, in the microkernel's terms.
struct MatmulShape {
  DType input;
  int64_t rows;
  int64_t columns;
  int64_t k;
  bool columns_along_k = true;
  bool rows_are_gathered = false;
  bool rows_are_in_memory = false;  ///< With nothing left to compute.
  bool rows_have_seams = false;     ///< Otherwise each of those is one run.
};

inline constexpr Tunable kBlockKScale{"block_k", 1};
inline constexpr Tunable kBlockColumnsScale{"columns", 1};
/// The vectors in a row of the microkernel, which keeps as many accumulators. 0 leaves it to the target.
inline constexpr Tunable kMicrokernelVectors{"microkernel", 0};
VectorUnit tuned_vector_unit(const TargetInfo& target, const Tunables& tunables);

/// Whether all the rows are packed before the first block of columns, and serve the later ones too.
bool packs_rows_once(const MatmulBlocking& blocking, int64_t rows, int64_t columns, int64_t k_words);

MatmulBlocking block_matmul(const TargetInfo& target, const Tunables& tunables, MatmulForm form,
                            const MatmulShape& shape);

}  // namespace kw
