#include "perfdb/model/layer_parts.h"

#include <algorithm>

#include "support/fail.h"

namespace kw::perfdb {

bool every_layer(int64_t /*layer*/) { return true; }

Attention& attention_in(Layer& layer) { return std::get<Attention>(layer.mixer); }

void for_layers(Model& model, const Choice& chosen, const std::function<void(Layer&)>& change) {
  for (int64_t i = 0; i < std::ssize(model.layers); ++i)
    if (chosen(i)) change(model.layers[i]);
}

Choice among(const Shape& layers) {
  return [layers](int64_t i) { return std::ranges::count(layers, i) > 0; };
}

Choice listed(ModelConfig& config, const Model& model, const char* key, const io::Json& yes, const io::Json& no,
              const Choice& otherwise) {
  const io::Json& list = config.value(key);
  if (list.is_null()) return otherwise;
  if (!list.is_array() || list.size() != model.layers.size())
    fail("{}: `{}` must list all {} layers", config.place(), key, model.layers.size());
  for (const io::Json& each : list)
    if (each != yes && each != no)
      fail("{}: `{}` has {:.60}, which is not modelled; here it may have {} and {}", config.place(), key,
           io::dump(each), io::dump(yes), io::dump(no));
  return [list, yes](int64_t i) { return list[i] == yes; };
}

void add_biases(Model& model, bool of_attention, bool of_its_output, bool of_feed_forward) {
  for (Layer& layer : model.layers) {
    attention_in(layer).has_bias = of_attention;
    attention_in(layer).has_output_bias = of_its_output;
    layer.dense.value().has_bias = of_feed_forward;
  }
}

void read_attention_bias(ModelConfig& config, Model& model) {
  const bool has_bias = config.flag("attention_bias");
  add_biases(model, has_bias, has_bias, false);
}

void add_head_norms(Model& model, bool across_heads) {
  for (Layer& layer : model.layers) {
    auto* attention = std::get_if<Attention>(&layer.mixer);
    if (attention == nullptr) continue;
    attention->normalises_heads = true;
    layer.small_weights += attention->key_size * (across_heads ? attention->heads + attention->kv_heads : 2);
  }
}

void set_norms(Model& model, int64_t norms) {
  for (Layer& layer : model.layers) layer.norms = norms;
}

void set_windows(Model& model, int64_t window, const Choice& slides) {
  for_layers(model, slides, [&](Layer& layer) { attention_in(layer).window = window; });
}

Choice sliding_layers(ModelConfig& config, const Model& model, const Choice& otherwise) {
  return listed(config, model, "layer_types", "sliding_attention", "full_attention", otherwise);
}

void read_alternating_windows(ModelConfig& config, Model& model, int64_t window, int64_t period) {
  set_windows(model, config.count("sliding_window", window),
              sliding_layers(config, model, [=](int64_t i) { return (i + 1) % period != 0; }));
}

int64_t switched_window(ModelConfig& config) {
  const int64_t window = config.count("sliding_window", 4096);
  return config.flag("use_sliding_window") ? window : 0;
}

void remove_gates(Model& model) {
  for (Layer& layer : model.layers) layer.dense.value().is_gated = false;
  model.norms_have_bias = true;
}

void set_experts(ModelConfig& config, Model& model, const Experts& experts, const Choice& has_experts) {
  if (experts.count == 0) return;
  if (experts.used > experts.count)
    fail("{}: each token takes {} experts (`num_experts_per_tok`), but there are only {}", config.place(), experts.used,
         experts.count);
  model.experts_per_card = config.size("n_experts_per_card", experts.count);
  for_layers(model, has_experts, [&](Layer& layer) {
    layer.dense.reset();
    layer.experts = experts;
  });
}

Experts read_experts(ModelConfig& config, int64_t count, int64_t used, int64_t width) {
  return {config.count({"num_experts", "num_local_experts", "n_routed_experts"}, count),
          config.size("num_experts_per_tok", used), width};
}

void read_deepseek_experts(ModelConfig& config, Model& model, Experts experts, int64_t shared, int64_t dense_layers) {
  experts = read_experts(config, experts.count, experts.used, config.size("moe_intermediate_size", experts.width));
  experts.shared_width = config.count("n_shared_experts", shared) * experts.width;
  config.expect("moe_layer_freq", {1});
  const int64_t first = config.count("first_k_dense_replace", dense_layers);
  set_experts(config, model, experts,
              listed(config, model, "mlp_layer_types", "sparse", "dense", [=](int64_t i) { return i >= first; }));
}

void read_qwen_experts(ModelConfig& config, Model& model, Experts experts) {
  const int64_t shared_width = experts.shared_width, step = config.size("decoder_sparse_step", 1);
  experts = read_experts(config, experts.count, experts.used, config.size("moe_intermediate_size", experts.width));
  experts.shared_width = shared_width;
  const Choice is_dense = among(config.counts("mlp_only_layers"));
  set_experts(config, model, experts, [&](int64_t i) { return !is_dense(i) && (i + 1) % step == 0; });
}

void read_latent_attention(ModelConfig& config, Model& model, int64_t query_rank, int64_t plain, int64_t value) {
  const LatentAttention latent{model.heads,
                               config.count("q_lora_rank", query_rank),
                               config.size("kv_lora_rank", 512),
                               config.size("qk_nope_head_dim", plain),
                               config.size("qk_rope_head_dim", 64),
                               config.size("v_head_dim", value)};
  config.expect("qk_head_dim", {latent.plain_size + latent.rope_size});
  for (Layer& layer : model.layers) {
    if (!std::holds_alternative<Attention>(layer.mixer)) continue;
    layer.mixer = latent;
    layer.small_weights += latent.query_rank + latent.key_rank;
  }
}

void read_indexers(ModelConfig& config, Model& model, int64_t heads, const Choice& has_its_own) {
  const std::vector<std::string> types = config.texts("layer_types");
  for (const std::string& type : types)
    if (type != "indexed_attention" && type != "deepseek_sparse_attention")
      config.refuse("layer_types", "every layer must have sparse attention");
  const int64_t rank = std::get<LatentAttention>(model.layers[0].mixer).query_rank;
  if (rank == 0) config.refuse("q_lora_rank", "an indexer reads the compressed queries");
  heads = config.size("index_n_heads", heads);
  const int64_t size = config.size("index_head_dim", 128), selected = config.size("index_topk", 2048);
  for (Layer& layer : model.layers) layer.selected = selected;
  for_layers(model, has_its_own, [&](Layer& layer) {
    layer.indexer = {heads, size};
    layer.matrices = {{"indexer's queries", "self_attn.indexer.wq_b", heads * size, rank},
                      {"indexer's keys", "self_attn.indexer.wk", size, model.hidden},
                      {"indexer's weights", "", heads, model.hidden}};
    layer.small_weights += 2 * size;
  });
}

void narrow_experts(Model& model, int64_t latent, const char* into, const char* out_of) {
  for (Layer& layer : model.layers) {
    if (!layer.experts || latent == 0) continue;
    layer.experts->latent = latent;
    layer.matrices.push_back({"experts' input", into, latent, model.hidden});
    layer.matrices.push_back({"experts' output", out_of, model.hidden, latent});
  }
}

}  // namespace kw::perfdb
