#pragma once

#include "kernwright/ops.h"
#include "ops/framework/operator.h"

namespace kw::ops {

/// What a selected attention kernel is specialised for. Batch sizes, lengths and the choice of blocks are not.
struct AttentionShape {
  DType dtype;
  int64_t heads;
  int64_t kv_heads;
  int64_t latent;  ///< d
  int64_t rotary;  ///< r
  int64_t block_size;
  int64_t page_size;
};

Kernel selected_attention_kernel(const AttentionShape& shape, int64_t keys_at_once = 128);

/// For inputs that have been checked.
Expected selected_attention_reference(const NamedTensors& inputs, const SelectedAttentionAttributes& attributes);
Cost selected_attention_cost(const NamedTensors& inputs, const SelectedAttentionAttributes& attributes);

Operator selected_attention_operator();

}  // namespace kw::ops
