#include "perfdb/model/model_shape.h"
#include "perfdb/model/config.h"
#include "perfdb/model/model.h"
#include "support/fail.h"
#include "support/ranges.h"

namespace kw::perfdb {
namespace {

void allow_expert_parallelism(ModelShape& shape) {
  for (const int64_t size : {2, 4, 8})
    if (size <= shape.experts) shape.ep_sizes.push_back(size);
}

/// msmodeling takes all layers to be alike, so the first attention and the first experts stand for them.
ModelShape shape_of(const Model& model) {
  ModelShape shape{model.key, model.hidden, model.dense_width, 0, 1, 0};
  const auto first = std::ranges::find_if(model.layers, [](const Layer& layer) {
    return std::holds_alternative<Attention>(layer.mixer) || std::holds_alternative<LatentAttention>(layer.mixer);
  });
  if (first == model.layers.end())
    fail("msmodeling's grids have no shapes for the attention of {}; `--model` gives those that it runs", model.key);
  if (const auto* latent = std::get_if<LatentAttention>(&first->mixer)) {
    shape.heads = latent->heads;
    shape.head_size = latent->value_size;
    shape.q_rank = latent->query_rank;
    shape.kv_rank = latent->key_rank;
    shape.rope_size = latent->rope_size;
  } else {
    const auto& attention = std::get<Attention>(first->mixer);
    shape.heads = attention.heads;
    shape.kv_heads = attention.kv_heads;
    shape.head_size = attention.key_size;
  }
  for (const Layer& layer : model.layers) {
    if (!layer.experts || shape.experts > 0) continue;
    shape.experts = layer.experts->count;
    shape.experts_per_card = model.experts_per_card;
    shape.expert_width = layer.experts->width;
    shape.top_k = layer.experts->used;
  }
  allow_expert_parallelism(shape);
  return shape;
}

ModelShape listed_shape(ModelConfig& file, const std::string& key) {
  ModelShape shape{
      key, file.size({"hidden_size", "d_model"}), file.count("intermediate_size"), file.size("num_attention_heads"), 0,
      0};
  shape.kv_heads = file.size({"num_key_value_heads", "multi_query_group_num"}, shape.heads);
  shape.q_rank = file.count("q_lora_rank");
  shape.kv_rank = file.count("kv_lora_rank");
  shape.rope_size = file.size("qk_rope_head_dim", file.size("rotary_dim", 64));
  shape.head_size = shape.has_latent_attention()
                        ? file.size("v_head_dim", file.size("qk_head_dim", file.size("head_dim", 128)))
                        : file.size({"head_dim", "kv_channels"}, std::max<int64_t>(shape.hidden / shape.heads, 1));
  shape.experts = file.count({"n_routed_experts", "num_experts", "num_local_experts"});
  if (shape.experts > 0) {
    shape.experts_per_card = file.size("n_experts_per_card", shape.experts);
    shape.expert_width = file.size({"moe_intermediate_size", "expert_intermediate_size"}, shape.ffn);
    shape.top_k = file.size({"num_experts_per_tok", "num_experts_per_token"}, file.count("top_k"));
  }
  allow_expert_parallelism(shape);
  file.ignore(
      "num_hidden_layers num_layers vocab_size tie_word_embeddings dtype torch_dtype qk_nope_head_dim "
      "first_k_dense_replace n_shared_experts");
  ignore_harmless_keys(file);
  file.refuse_the_rest("a file without a `model_type`");
  return shape;
}

ModelShape built_in_shape(const std::string& id) {
  ModelShape shape = shape_of(built_in(id, {}));
  // As in msmodeling's table.
  shape.experts_per_card /= 8;
  if (shape.key == "llama70b") std::erase(shape.tp_sizes, 2);
  return shape;
}

}  // namespace

std::vector<ModelShape> built_in_models() { return mapped(built_in_ids(), built_in_shape); }

ModelShape find_model_shape(const std::string& id_or_path) {
  const std::optional<std::string> path = config_file(id_or_path);
  if (!path) return built_in_shape(id_or_path);
  ModelConfig file = ModelConfig::read(*path);
  // The grids' types are not the model's, so its quantisation changes nothing.
  return file.contains("model_type") ? shape_of(find_model(*path, {bf16})) : listed_shape(file, model_key(*path));
}

}  // namespace kw::perfdb
