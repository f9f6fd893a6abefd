// The views and tiles that bring every form of matmul to one kernel.
#include "ops/library/matmul/matmul.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "target/matmul_blocking.h"
#include "target/nvidia.h"

namespace kw::ops {
namespace {

Tensor as_vector(const Tensor& row) {
  return TensorAccess::restrided(row, {row.count()}, {row.shape().empty() ? 1 : row.strides().back()});
}

/// With a batch axis for each of `out`'s. One that broadcasts gets a stride of 0.
Tensor broadcast_batches(const Tensor& matrices, const Shape& out) {
  Shape shape = matrices.shape();
  Shape strides = matrices.strides();
  strides.insert(strides.begin(), out.size() - shape.size(), 0);
  shape.insert(shape.begin(), out.size() - shape.size(), 1);
  for (size_t axis = 0; axis + 2 < out.size(); ++axis)
    if (std::exchange(shape[axis], out[axis]) == 1) strides[axis] = 0;
  return TensorAccess::restrided(matrices, std::move(shape), std::move(strides));
}

/// Whether the matrices along the last batch axis lie one under another.
bool stacks(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  const Shape& strides = tensor.strides();
  return tensor.c0() == 0 && (shape.end()[-2] == 1 || strides.end()[-3] == shape.end()[-2] * strides.end()[-2]);
}

Tensor without_last_batch(const Tensor& tensor, bool stacked) {
  Shape shape = tensor.shape();
  Shape strides = tensor.strides();
  if (stacked && shape.end()[-2] == 1) strides.end()[-2] = strides.end()[-3];
  if (stacked) shape.end()[-2] *= shape.end()[-3];
  shape.erase(shape.end() - 3);
  strides.erase(strides.end() - 3);
  return TensorAccess::restrided(tensor, std::move(shape), std::move(strides));
}

/// Batches that share their weights become more rows, so that the weights are read once.
void merge_batches(Tensor& a, Tensor& b, Tensor& out) {
  while (out.shape().size() > 2) {
    const bool single = out.shape().end()[-3] == 1;
    if (!single && (b.strides().end()[-3] != 0 || !stacks(a) || !stacks(out))) return;
    a = without_last_batch(a, !single);
    b = without_last_batch(b, false);
    out = without_last_batch(out, !single);
  }
}

/// Of a matrix [lines, k].
bool lies_along_k(const Tensor& matrix) {
  if (matrix.c0() > 0) return TensorAccess::blocked_axis(matrix) + 1 == std::ssize(matrix.shape());
  return matrix.strides().back() == 1 || matrix.strides().end()[-2] != 1;
}

constexpr int64_t kNarrow = 128;
constexpr int64_t kLongestTileK = 8192;

int64_t capacity(int64_t size, int64_t least, int64_t most) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::clamp(size, least, most)));
}

/// The compiler shares a tile among threads by its capacity, so little of that should be empty.
int64_t wide_side(int64_t length, int64_t widest) {
  length = std::max<int64_t>(length, 1);
  return round_up(ceil_div(length, ceil_div(length, widest)), length > 1024 ? widest / 8 : kNarrow);
}

/// Each capacity is compiled apart, so there are not many. A GEMV's make equal groups of rows, and the others whole
/// microkernels.
int64_t narrow_side(int64_t count, bool is_for_gemv, const TargetInfo& target) {
  if (is_for_gemv) return round_up(count, std::min(ceil_div(count, kFewRows), kFewRows));
  if (count > 16 && count <= 24) return 24;
  const int64_t vectors = ceil_div(count, target.vector.lanes);
  return target.vector.lanes == 16 && (vectors == 3 || vectors == 5) ? 16 * vectors : capacity(count, 1, kNarrow);
}

/// AMX multiplies faster than memory delivers, so a tile takes all of K, and the compiler blocks it.
MatmulTiles tiles_for_amx(int64_t m, int64_t n, int64_t k, bool larger_lies_along_k) {
  const int64_t tile_k = capacity(k, 512, kLongestTileK), narrow = capacity(std::min(m, n), 8, kNarrow);
  if (std::min(m, n) > kNarrow) return {wide_side(m, 512), wide_side(n, 512), tile_k, 0};
  // The larger operand is read in place as the rows if it can be, and otherwise packed as the columns.
  const int64_t wide = wide_side(std::max(m, n), 1024);
  return {n >= m ? narrow : wide, n >= m ? wide : narrow, tile_k, (n >= m) == larger_lies_along_k ? 1 : 0};
}

/// One operand streams through a long, narrow tile, past a block of the other that stays in the cache.
MatmulTiles fastest_tiles(const Tensor& a, const Tensor& b, const TargetInfo& target) {
  constexpr int64_t kRepaysPacking = 256, kLikelyCached = 8 << 20;
  const int64_t m = a.shape().end()[-2];
  const int64_t n = b.shape().back();
  const bool a_along_k = lies_along_k(a);
  const bool b_along_k = lies_along_k(b.transposed());
  // The larger operand, unless the other reads better and is large enough to repay packing this one.
  const bool streams_b = std::min(m, n) >= kRepaysPacking && a_along_k != b_along_k ? b_along_k : n >= m;
  const bool along_k = streams_b ? b_along_k : a_along_k;
  const int64_t count = std::clamp<int64_t>(streams_b ? m : n, 1, kNarrow);
  const bool few = count <= (along_k ? most_rows_of_dot_gemv(target, a.dtype(), a.shape().back())
                                     : most_rows_of_axpy_gemv(target, a.dtype(), streams_b ? n : m, a.shape().back()));
  if (has_tiles_for(target, a.dtype(), std::min(m, n)))
    return tiles_for_amx(m, n, a.shape().back(), n >= m ? b_along_k : a_along_k);
  const int64_t narrow = narrow_side(count, few, target);
  const int64_t wide = wide_side(streams_b ? n : m, few && !along_k ? 4096 : 1024);
  // Packing small weights costs less than turning the result round, unless that means transposing a long K.
  const int64_t per_word = elements_per_word(choose_instruction(target, a.dtype()));
  if (!few && streams_b && a_along_k && 2 * b.count() * size_of(b.dtype()) <= target.memory("l2").bytes &&
      (!along_k || a.shape().back() <= kNarrow * per_word))
    return {narrow, kNarrow, 512 * per_word, 0};
  // An operand that lies across K is a separate stream for each step of K, so a tile takes less of it.
  const int64_t words = !along_k ? std::max<int64_t>(64, narrow) : narrow <= target.vector.lanes ? kStreamedWords : 512;
  const int64_t streamed_bytes = (streams_b ? n : m) * a.shape().back() * size_of(a.dtype());
  const bool is_shallow =
      a.shape().back() <= kShallowGemv || (!along_k && a.dtype() == f32 && streamed_bytes <= kLikelyCached);
  const int64_t k = !few ? words * per_word : is_shallow ? kShallowGemv : kLongestTileK;
  // Vectors run along the last axis of the accumulator: the wide one for few rows, and otherwise the narrow one.
  return {streams_b ? narrow : wide, streams_b ? wide : narrow, k, streams_b != few ? 1 : 0};
}

/// For a compiler that packs the operands itself. 128 by 256 sums fill the L0C of an Ascend chip.
MatmulTiles tiles_for_triton(const Tensor& a, const Tensor& b) {
  return {.rows = capacity(a.shape().end()[-2], 16, 128),
          .columns = capacity(b.shape().back(), 16, 256),
          .k = capacity(a.shape().back(), 32, 256 / size_of(a.dtype())),
          .is_transposed = 0,
          .steps_evenly = 0};
}

/// A tile is a block's task, and its copies are pipelined over all of K. Where there are too few, they are narrower,
/// and take K in steps that the compiler can deal out.
MatmulTiles tiles_for_gpu(const Tensor& a, const Tensor& b, const TargetInfo& target) {
  const int64_t m = a.shape().end()[-2], n = b.shape().back(), rows = capacity(m, 16, kNarrow);
  const int64_t batches =
      std::max(count_between(a.shape(), 0, rank_of(a) - 2), count_between(b.shape(), 0, rank_of(b) - 2));
  const auto tiles = [&](int64_t columns) { return batches * ceil_div(m, rows) * ceil_div(n, columns); };
  const bool fills_gpu = tiles(kNarrow) >= kEnoughBlocks;
  int64_t columns = fills_gpu ? kNarrow : kNarrow / 2;
  if (fills_gpu && has_warpgroups(target) && rows == kNarrow && a.dtype() != f32) {
    // A wide tile reads less for each product, but the last round of tiles may leave multiprocessors idle.
    const auto time = [&](int64_t width) {
      return ceil_div(tiles(width), kHopperMultiprocessors) * (width + kNarrow / 2);
    };
    columns = std::ranges::min({kNarrow, 3 * kNarrow / 2, 2 * kNarrow}, {}, time);
  }
  // Few rows leave shared memory for whole steps of the other operand, which then streams without a pause. Many tiles
  // of int8 are quicker without.
  const bool takes_whole_steps = rows < kWarpgroupRows && a.dtype() != f32 && (a.dtype() != i8 || !fills_gpu);
  return {.rows = rows,
          .columns = std::min(capacity(n, 16, 2 * kNarrow), columns),
          .k = takes_whole_steps ? 512 / size_of(a.dtype())
               : fills_gpu       ? kLongestTileK
                                 : 1024,
          .is_transposed = 0,
          .steps_evenly = 0};
}

}  // namespace

MatmulTiles choose_tiles(const Tensor& a, const Tensor& b, const Invocation& call) {
  constexpr int64_t kLongestKInOneFloatSum = 32'768;
  const Architecture architecture = call.target.architecture;
  const bool is_for_triton =
      call.is_dry_run || architecture == Architecture::ascend_a2 || architecture == Architecture::ascend_950;
  MatmulTiles tiles = is_for_triton                          ? tiles_for_triton(a, b)
                      : architecture == Architecture::nvidia ? tiles_for_gpu(a, b, call.target)
                                                             : fastest_tiles(a, b, call.target);
  tiles.splits_k = a.shape().back() > (a.dtype() == i8 ? kLongestKInInt32 : kLongestKInOneFloatSum) ? 1 : 0;
  return tiles;
}

std::vector<std::pair<std::string, MatmulTiles>> other_tiles(const MatmulTiles& chosen) {
  std::vector<std::pair<std::string, MatmulTiles>> others;
  for (int64_t MatmulTiles::* side : {&MatmulTiles::rows, &MatmulTiles::columns, &MatmulTiles::k}) {
    // A shorter side is all that there is.
    if (chosen.*side < kNarrow) continue;
    for (const int64_t length : {chosen.*side / 2, chosen.*side * 2}) {
      MatmulTiles other = chosen;
      other.*side = length;
      others.emplace_back(fmt::format("{}x{}x{}", other.rows, other.columns, other.k), other);
    }
  }
  return others;
}

void launch_matmul(Invocation& call, const Tensor& a, const Tensor& b, const Tensor& out, const Epilogue& epilogue) {
  const auto& [bias, relu, scale] = epilogue;
  Tensor left = broadcast_batches(a, out.shape()), right = broadcast_batches(b, out.shape()), result = out;
  merge_batches(left, right, result);
  const MatmulForm form{.a = a.dtype(),
                        .b = b.dtype(),
                        .bias = bias ? bias->dtype() : f32,
                        .scale = scale ? scale->dtype() : f32,
                        .out = out.dtype(),
                        .has_bias = bias.has_value(),
                        .has_scale = scale.has_value(),
                        .scales_each_column = scale && scale->count() != 1,
                        .relu = relu,
                        .batch_rank = static_cast<uint8_t>(rank_of(result) - 2)};
  const MatmulTiles tiles = choose_tiles(left, right, call);
  HeldArguments arguments{std::move(left), std::move(right)};
  if (bias) arguments.emplace_back(as_vector(*bias));
  if (scale) arguments.emplace_back(as_vector(*scale));
  arguments.emplace_back(std::move(result));
  call.launch(matmul_kernel, std::move(arguments), form, tiles);
  for (const auto& other : other_tiles(tiles))
    call.offer(other.first, [&] { call.launch(matmul_kernel, {}, form, other.second); });
}

}  // namespace kw::ops
