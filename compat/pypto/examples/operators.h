// Operators in PyPTO's dialect. Calling one traces it.
#pragma once

#include "tilefwk/tilefwk.h"

namespace npu::tile_fwk {

/// One query token for each sequence, over a paged cache that all heads share. A sequence of no tokens is not written.
/// q and out: [b * heads, d]. The caches: [pages * page_size, d]. table: [b, most pages]. lengths: [b].
void PagedAttention(const Tensor& q, const Tensor& k_cache, const Tensor& v_cache, const Tensor& table,
                    const Tensor& lengths, Tensor& out, int heads, int page_size);

/// A SwiGLU layer with int8 weights, one scale for each column, and activations quantised row by row.
/// x and out: [tokens, d]. up: [d, 2 * hidden], the gate first. down: [hidden, d]. The scales: FP32 [1, columns].
void Int8FeedForward(const Tensor& x, const Tensor& up, const Tensor& up_scale, const Tensor& down,
                     const Tensor& down_scale, Tensor& out);

/// Rotates queries and keys by their positions, and writes each key to its slot of a paged cache, in place.
/// q: [b, s, heads, d]. k: [b, s, 1, d]. cos and sin: [positions, d]. cache: [pages, page size, 1, d].
void RopeAndCache(const Tensor& q, const Tensor& k, const Tensor& cos, const Tensor& sin, const Tensor& positions,
                  const Tensor& slots, const Tensor& cache, Tensor& q_out, Tensor& cache_out);

/// Each token's best experts by a softmax of its logits, with weights that add up to 1, and each expert's load.
/// x: [tokens, d]. gate: [experts, d]. weights and chosen: [tokens, k]. loads: INT32 [experts].
void TopKRouting(const Tensor& x, const Tensor& gate, Tensor& weights, Tensor& chosen, Tensor& loads);

/// sum = x + residual, and out is its RMS norm. All but gamma are [b, s, d], where b and s may be dynamic.
void AddRmsNorm(const Tensor& x, const Tensor& residual, const Tensor& gamma, Tensor& sum, Tensor& out);

/// Attention to chosen tokens of a paged latent cache, whose rows are both keys and values.
/// q and out: [b, heads, d]. tokens: [b, most], of which the first counts[b] are used. table: [b, most pages].
void TokenAttention(const Tensor& q, const Tensor& cache, const Tensor& tokens, const Tensor& counts,
                    const Tensor& table, Tensor& out, int page_size);

}  // namespace npu::tile_fwk
