// The sizes of a language model.
#pragma once

#include <filesystem>
#include <string>

#include "kernwright/dtype.h"

namespace kw::perfdb {

struct ModelShape {
  std::string key;
  int64_t hidden, ffn, heads, kv_heads, head_size;
  int64_t q_rank = 0, kv_rank = 0, plain_size = 0, rope_size = 64;
  int64_t experts = 0, experts_per_card = 0, expert_width = 0, top_k = 0;
  Shape tp_sizes{1, 2, 4, 8, 16};
  Shape ep_sizes{1};
  // The grids need none of the rest, so it may be 0.
  int64_t layers = 0, vocabulary = 0, dense_layers = 0, shared_width = 0;
  bool normalises_heads = false;
  bool ties_embeddings = false;
  DType dtype = bf16;

  bool has_latent_attention() const { return q_rank > 0 || kv_rank > 0; }
};

/// Those that msmodeling's grids know.
const std::vector<ModelShape>& built_in_models();
/// By the id of one of those, or from a Hugging Face config.json or its folder.
ModelShape find_model(const std::string& id_or_path);

}  // namespace kw::perfdb
