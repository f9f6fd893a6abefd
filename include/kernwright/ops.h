// The operator library. docs/operators.md describes the tensors and the results. Each kernel compiles on first use.
#pragma once

#include <cstdint>
#include <optional>

#include "kernwright/program.h"
#include "kernwright/tensor.h"

namespace kw::ops {

struct MatmulAttributes {
  bool trans_a = false;
  bool trans_b = false;
  bool relu = false;
  std::optional<Tensor> bias{};  ///< One value for each column.
  /// One value, or one for each column: float32, or Ascend's scale words as int64. Either is cut to 19 bits.
  std::optional<Tensor> scale{};
};

/// out = relu(a b + bias) * scale, in the type and layout of `out`. Leading axes are batches, and broadcast.
void matmul(const Tensor& a, const Tensor& b, const Tensor& out, const MatmulAttributes& attributes = {},
            const Options& options = {});
/// A copy of `b`, with the same shape and values, in the layout that matmul reads fastest.
Tensor prepack(const Tensor& b, bool trans_b = false, const Options& options = {});

/// A copy in FRACTAL_NZ. `c0` is as for Tensor::zeros_nz.
Tensor to_nz(const Tensor& tensor, int64_t c0 = 0, const Options& options = {});
/// A row-major copy.
Tensor to_nd(const Tensor& tensor, const Options& options = {});

/// Ascend's two generations of chips, whose arithmetic and plans differ. `a2` covers A3 too.
enum class Family : uint8_t { ascend950, a2 };

struct BlockSize {
  int64_t rows = 1;
  int64_t columns = 128;
};

struct BlockQuantAttributes {
  BlockSize block{};
  Family family = Family::ascend950;
  std::optional<Round> round_mode{};  ///< `round` for HiFloat8, and otherwise `rint`. No other is accepted.
  float min_scale = 0;                ///< Above 0, it caps each scale at 1 / min_scale.
  float dst_type_max = 0;             ///< For HiFloat8: what a block's largest magnitude becomes.
  bool power_of_two = false;          ///< Rounds each scale up to one that UE8M0 holds.
};

/// Stores `x` in the 8-bit type of `y`, with a float32 scale for each block, so that x is about y * scale.
void block_quant(const Tensor& x, const Tensor& y, const Tensor& scale, const BlockQuantAttributes& attributes = {},
                 const Options& options = {});
/// out = y * scale.
void block_dequant(const Tensor& y, const Tensor& scale, const Tensor& out, BlockSize block = {},
                   const Options& options = {});
/// out = a w^T, for `a` [m, k] in blocks of 1 x 128 and `w` [n, k] in blocks of 128 x 128.
void block_matmul(const Tensor& a, const Tensor& a_scale, const Tensor& w, const Tensor& w_scale, const Tensor& out,
                  const Options& options = {});

/// Pads each input along `dim` to `num_chunks` equal chunks, and joins the matching ones, as torch._chunk_cat does.
void chunk_cat(const std::vector<Tensor>& inputs, int dim, int64_t num_chunks, const Tensor& out,
               const Options& options = {});
/// The shape that its `out` must have.
Shape chunk_cat_shape(const std::vector<Shape>& inputs, int dim, int64_t num_chunks);

struct SelectedAttentionAttributes {
  std::optional<double> scale{};  ///< 1 / sqrt(d + r) unless given.
  int64_t front = 1;              ///< Blocks at the start of the sequence that are always selected.
  int64_t near = 2;               ///< The same at its end.
  int64_t block_size = 64;
  int64_t page_size = 128;
};

/// The selected branch of Native Sparse Attention over a paged latent cache.
void selected_attention(const Tensor& q, const Tensor& q_rope, const Tensor& kv_cache, const Tensor& rope_cache,
                        const Tensor& indices, const Tensor& seq_lens, const Tensor& block_table, const Tensor& out,
                        const SelectedAttentionAttributes& attributes = {}, const Options& options = {});

}  // namespace kw::ops
