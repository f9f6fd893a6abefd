// What the operators that multiply matrices share.
#pragma once

#include "ops/library/library.h"

namespace kw::ops {

/// The bits of a float32 that Ascend keeps of a scale, which are also their place in a scale word.
inline constexpr uint32_t kScaleBits = 0xFFFFE000;

/// The longest K over which int32 can always sum products of int8.
inline constexpr int64_t kLongestKInInt32 = 131'071;

/// Its flags are wide, because a launch's key may have no padding.
struct MatmulTiles {
  int64_t rows;
  int64_t columns;
  int64_t k;
  int32_t is_transposed;  ///< Whether the accumulator is [columns, rows].
  int32_t splits_k = 0;   ///< Whether K is summed in parts. Integer parts are then added in int64.
  int64_t steps_evenly =
      1;  ///< Whether the tiles along an axis are all about as long, rather than full but for the last.

  bool covers(const MatmulTiles& other) const { return splits_k >= other.splits_k; }
};

/// What the kernel is specialised for, besides its tiles. Its tensors are a [..., m, k] and b [..., k, n], then bias
/// [n] and scale [n] or [1] if there are any, and out [..., m, n].
struct MatmulForm {
  DType a, b, bias, scale, out;
  bool has_bias, has_scale, scales_each_column, relu;
  uint8_t batch_rank;
};
Kernel matmul_kernel(MatmulForm form, MatmulTiles tile);

/// For `a` [..., m, k] and `b` [..., k, n], of which only the layouts and the last sizes count.
MatmulTiles choose_tiles(const Tensor& a, const Tensor& b, const Invocation& call);
/// Others that the autotuner may try, with their names.
std::vector<std::pair<std::string, MatmulTiles>> other_tiles(const MatmulTiles& chosen);
/// The step that cuts `size` into the fewest tiles, and keeps them aligned to NZ's blocks.
Value tile_step(Builder& k, const Value& size, int64_t capacity, bool evenly);

/// A place in one operand of a matmul: its batch, and its first row or column.
struct MatmulOperand {
  TensorRef tensor;
  Indices batch;
  Value first;
  Dim count;
};
/// One tile of the result, [rows, columns], as it is accumulated. Integers never wrap.
Value matmul_tile(Builder& k, const MatmulTiles& tile, const MatmulOperand& a, const MatmulOperand& b);

/// As float32. Integers are added exactly, and rounded once.
Value add_bias(const Value& accumulator, const Value& bias);

struct Epilogue {
  std::optional<Tensor> bias{};
  bool relu = false;
  std::optional<Tensor> scale{};
};
/// Adds the launch for tensors that have been checked. The batch axes of `a` and `b` broadcast to those of `out`.
void launch_matmul(Invocation& call, const Tensor& a, const Tensor& b, const Tensor& out,
                   const Epilogue& epilogue = {});

}  // namespace kw::ops
