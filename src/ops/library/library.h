// What a definition is written with, and the families of operators. A new operator goes in one of these lists, and is
// then everywhere.
#pragma once

#include "kernwright/operator_call.h"
#include "kernwright/ops.h"
#include "numeric/dtype.h"
#include "numeric/float_format.h"
#include "numeric/fractal_nz.h"
#include "numeric/number.h"
#include "ops/framework/generator.h"
#include "ops/framework/hard_inputs.h"
#include "ops/framework/map.h"
#include "ops/framework/reference.h"
#include "ops/library/tiles.h"
#include "runtime/tensor_access.h"

namespace kw::ops {

std::vector<Operator> block_quant_operators();
std::vector<Operator> dequant_operators();
std::vector<Operator> chunk_cat_operators();
std::vector<Operator> matmul_operators();
std::vector<Operator> selected_attention_operators();
std::vector<Operator> fused_matmul_operators();
std::vector<Operator> elementwise_operators();
std::vector<Operator> along_axis_operators();
std::vector<Operator> norm_operators();
std::vector<Operator> rotary_operators();
std::vector<Operator> attention_operators();
std::vector<Operator> sparse_attention_operators();
std::vector<Operator> movement_operators();
std::vector<Operator> sampling_operators();
std::vector<Operator> paged_cache_operators();
std::vector<Operator> expert_operators();
std::vector<Operator> scatter_operators();
std::vector<Operator> indexing_operators();
std::vector<Operator> moe_token_operators();
std::vector<Operator> speculative_operators();
std::vector<Operator> layer_norm_operators();
std::vector<Operator> lightning_indexer_operators();
std::vector<Operator> sparse_flash_attention_operators();
std::vector<Operator> mla_preprocess_operators();
std::vector<Operator> gated_delta_rule_operators();

/// Copies to `y` the slices along `axis` that a vector of indices names. If `wraps`, a negative one counts from the
/// end.
void gather_into(Invocation& call, const Tensor& x, int axis, const Tensor& indices, const Tensor& y,
                 bool wraps = false);

/// y[t] is the sum over j of probs[t, j] times the row of `z` that element t * k + j of `row_of_choice` names.
void combine_rows(Invocation& call, const Tensor& z, const Tensor& row_of_choice, const Tensor& probs, const Tensor& y);

}  // namespace kw::ops
