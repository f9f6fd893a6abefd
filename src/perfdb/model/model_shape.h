// The sizes of a language model that msmodeling's grids use.
#pragma once

#include <string>

#include "kernwright/dtype.h"

namespace kw::perfdb {

struct ModelShape {
  std::string key;
  int64_t hidden, ffn, heads, kv_heads, head_size;
  int64_t q_rank = 0, kv_rank = 0, rope_size = 64;
  int64_t experts = 0, experts_per_card = 0, expert_width = 0, top_k = 0;
  Shape tp_sizes{1, 2, 4, 8, 16};
  Shape ep_sizes{1};

  bool has_latent_attention() const { return q_rank > 0 || kv_rank > 0; }
};

/// Those that msmodeling's grids know.
std::vector<ModelShape> built_in_models();
/// By the id of one of those, or from a Hugging Face config.json or its folder. A file without a `model_type` is a
/// list of these sizes, under the names that msmodeling reads.
ModelShape find_model_shape(const std::string& id_or_path);

}  // namespace kw::perfdb
