// The operator library. docs/operators.md describes the tensors and the results.
#pragma once

#include <cstdint>
#include <optional>

#include "kernwright/program.h"
#include "kernwright/tensor.h"

namespace kw::ops {

struct SelectedAttentionAttributes {
  std::optional<double> scale{};  ///< 1 / sqrt(d + r) unless given.
  int64_t front = 1;              ///< Blocks at the start of the sequence that are always selected.
  int64_t near = 2;               ///< The same at its end.
  int64_t block_size = 64;
  int64_t page_size = 128;
};

/// The selected branch of Native Sparse Attention over a paged latent cache. Compiles on first use.
void selected_attention(const Tensor& q, const Tensor& q_rope, const Tensor& kv_cache, const Tensor& rope_cache,
                        const Tensor& indices, const Tensor& seq_lens, const Tensor& block_table, const Tensor& out,
                        const SelectedAttentionAttributes& attributes = {}, const Options& options = {});

}  // namespace kw::ops
