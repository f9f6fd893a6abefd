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
