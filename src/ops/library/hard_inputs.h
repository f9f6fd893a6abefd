// Each of these is an operator's `harden`: it changes random inputs so that the usual mistakes show in the results.
#pragma once

#include "ops/framework/operator.h"

namespace kw::ops {

using HardenFunction = std::remove_pointer_t<Harden>;

/// Numbers of all sizes, which a narrower type would not hold.
HardenFunction harden_values, harden_factors;
HardenFunction harden_division, harden_comparison, harden_cast, harden_log, harden_gates;
HardenFunction harden_softmax, harden_sum, harden_ranking, harden_sampling;
HardenFunction harden_norm, harden_static_quant, harden_rotary, harden_rotary_norm;
HardenFunction harden_indices, harden_cache_write, harden_cache_load;
HardenFunction harden_matmul, harden_scaled_product, harden_gated_product, harden_expert_layer, harden_gating;
HardenFunction harden_block_quant, harden_block_dequant;
HardenFunction harden_fused_attention, harden_latent_attention, harden_lengths, harden_attention_parts;

}  // namespace kw::ops
