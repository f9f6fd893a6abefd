#include "perfdb/model/families.h"

#include <algorithm>
#include <functional>

#include "support/fail.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

constexpr int64_t kMostLayers = 1024;

/// Chooses layers by their number, from 0.
using Choice = std::function<bool(int64_t)>;
bool every_layer(int64_t /*layer*/) { return true; }

Attention& attention_in(Layer& layer) { return std::get<Attention>(layer.mixer); }

void for_layers(Model& model, const Choice& chosen, const std::function<void(Layer&)>& change) {
  for (int64_t i = 0; i < std::ssize(model.layers); ++i)
    if (chosen(i)) change(model.layers[i]);
}

Choice among(const Shape& layers) {
  return [layers](int64_t i) { return std::ranges::count(layers, i) > 0; };
}

/// Where the key lists something for each layer: those that have `yes`. The others must have `no`.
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

// The parts that families share.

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

/// Of queries and keys. `across_heads` gives each head weights of its own.
void add_head_norms(Model& model, bool across_heads = false) {
  for (Layer& layer : model.layers) {
    Attention& attention = attention_in(layer);
    attention.normalises_heads = true;
    layer.small_weights += attention.key_size * (across_heads ? attention.heads + attention.kv_heads : 2);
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

/// All layers slide but the last of each `period`.
void read_alternating_windows(ModelConfig& config, Model& model, int64_t window, int64_t period) {
  set_windows(model, config.count("sliding_window", window),
              sliding_layers(config, model, [=](int64_t i) { return (i + 1) % period != 0; }));
}

int64_t switched_window(ModelConfig& config) {
  const int64_t window = config.count("sliding_window", 4096);
  return config.flag("use_sliding_window") ? window : 0;
}

/// As in GPT-2: two matrices, and norms with a bias.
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

/// Fine-grained experts with shared ones beside them, after some dense layers.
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
  const LatentAttention latent{attention_in(model.layers[0]).heads, config.count("q_lora_rank", query_rank),
                               config.size("kv_lora_rank", 512),    config.size("qk_nope_head_dim", plain),
                               config.size("qk_rope_head_dim", 64), config.size("v_head_dim", value)};
  config.expect("qk_head_dim", {latent.plain_size + latent.rope_size});
  for (Layer& layer : model.layers) {
    layer.mixer = latent;
    layer.small_weights += latent.query_rank + latent.key_rank;
  }
}

void read_indexers(ModelConfig& config, Model& model, int64_t heads, const Choice& has_its_own) {
  const std::vector<std::string> types = config.texts("layer_types");
  for (const std::string& type : types)
    if (type != "indexed_attention" && type != "deepseek_sparse_attention")
      config.refuse("layer_types", "every layer must have sparse attention");
  if (std::get<LatentAttention>(model.layers[0].mixer).query_rank == 0)
    config.refuse("q_lora_rank", "an indexer reads the compressed queries");
  heads = config.size("index_n_heads", heads);
  const int64_t size = config.size("index_head_dim", 128), selected = config.size("index_topk", 2048);
  for (Layer& layer : model.layers) std::get<LatentAttention>(layer.mixer).selected = selected;
  for_layers(model, has_its_own, [&](Layer& layer) {
    std::get<LatentAttention>(layer.mixer).index_heads = heads;
    std::get<LatentAttention>(layer.mixer).index_size = size;
    layer.small_weights += 2 * size;
  });
}

// The families.

void llama(ModelConfig& config, Model& model) {
  const bool has_bias = config.flag("attention_bias");
  add_biases(model, has_bias, has_bias, config.flag("mlp_bias"));
}

void smollm3(ModelConfig& config, Model& model) {
  llama(config, model);
  // These only say where the rotation is left out, while no layer slides.
  config.ignore("no_rope_layers no_rope_layer_interval max_window_layers");
  listed(config, model, "layer_types", "full_attention", "full_attention", every_layer);
}

void mistral(ModelConfig& config, Model& model) {
  set_windows(model, config.count("sliding_window", 4096), sliding_layers(config, model, every_layer));
}

void phi3(ModelConfig& config, Model& model) {
  set_windows(model, config.count("sliding_window"), every_layer);
  config.expect("full_attn_mod", {1});
  config.ignore("interpolate_factor");
}

void mixtral(ModelConfig& config, Model& model) {
  set_windows(model, config.count("sliding_window"), every_layer);
  set_experts(config, model, read_experts(config, 8, 2, model.dense_width), every_layer);
}

void read_qwen_windows(ModelConfig& config, Model& model, int64_t full_layers) {
  const int64_t first = config.count("max_window_layers", full_layers);
  set_windows(model, switched_window(config), sliding_layers(config, model, [=](int64_t i) { return i >= first; }));
}

template <int64_t kFullLayers>
void qwen2(ModelConfig& config, Model& model) {
  config.expect("attention_bias", {true, false});  // they have one, whatever it says
  add_biases(model, true, false, false);
  read_qwen_windows(config, model, kFullLayers);
}

void qwen2_moe(ModelConfig& config, Model& model) {
  add_biases(model, config.flag("qkv_bias", true), false, false);
  const int64_t end = config.count("max_window_layers", 28);
  set_windows(model, switched_window(config),
              sliding_layers(config, model, [=](int64_t i) { return i % 2 == 0 && i < end; }));
  read_qwen_experts(config, model, {60, 4, 1408, config.size("shared_expert_intermediate_size", 5632)});
  for (Layer& layer : model.layers) layer.small_weights += layer.experts ? model.hidden : 0;  // the shared one's gate
}

void qwen3_text(ModelConfig& config, Model& model) {
  read_attention_bias(config, model);
  add_head_norms(model);
  config.expect("use_qk_norm", {true});
}

void qwen3(ModelConfig& config, Model& model) {
  qwen3_text(config, model);
  read_qwen_windows(config, model, 28);
}

void qwen3_moe(ModelConfig& config, Model& model) {
  qwen3_text(config, model);
  config.ignore("max_window_layers");
  set_windows(model, switched_window(config), every_layer);
  read_qwen_experts(config, model, {128, 8, 768});
}

void qwen3_vl_moe(ModelConfig& config, Model& model) {
  qwen3_text(config, model);
  read_qwen_experts(config, model, {60, 4, 1408});
}

void deepseek_v2(ModelConfig& config, Model& model) {
  read_latent_attention(config, model, 1536, 128, 128);
  read_deepseek_experts(config, model, {64, 0, 1407}, 2, 0);
}

void deepseek_v3(ModelConfig& config, Model& model) {
  read_latent_attention(config, model, 1536, 128, 128);
  read_deepseek_experts(config, model, {256, 8, 2048}, 1, 3);
}

void deepseek_v32(ModelConfig& config, Model& model) {
  deepseek_v3(config, model);
  read_indexers(config, model, 64, every_layer);
}

void glm5(ModelConfig& config, Model& model) {
  read_latent_attention(config, model, 2048, 192, 256);
  read_deepseek_experts(config, model, {256, 8, 2048}, 1, 3);
  const int64_t period = config.size("index_topk_freq", 1), offset = config.count("index_skip_topk_offset", 2);
  config.expect("index_topk_pattern", {});
  config.ignore("index_share_for_mtp_iteration");
  read_indexers(config, model, 32, listed(config, model, "indexer_types", "full", "shared", [=](int64_t i) {
                  return std::max<int64_t>(i - offset + 1, 0) % period == 0;
                }));
}

void glm4(ModelConfig& config, Model& model) {
  add_biases(model, config.flag("attention_bias", true), false, false);
  set_norms(model, 4);
}

void glm4_moe(ModelConfig& config, Model& model) {
  add_biases(model, config.flag("attention_bias"), false, false);
  if (config.flag("use_qk_norm")) add_head_norms(model);
  read_deepseek_experts(config, model, {128, 8, 1408}, 1, 1);
}

void gpt_oss(ModelConfig& config, Model& model) {
  const bool has_bias = config.flag("attention_bias", true);
  add_biases(model, has_bias, has_bias, false);
  read_alternating_windows(config, model, 128, 2);
  Experts experts = read_experts(config, 128, 4, model.dense_width);
  experts.has_bias = true;
  config.expect("experts_per_token", {experts.used});
  set_experts(config, model, experts, every_layer);
  for (Layer& layer : model.layers) layer.small_weights += attention_in(layer).heads;  // sinks
}

void minimax_m2(ModelConfig& config, Model& model) {
  add_head_norms(model, true);
  config.expect("use_qk_norm", {true});
  config.expect("qk_norm_type", {"per_layer"});
  listed(config, model, "attn_type_list", 1, 1, every_layer);
  set_experts(config, model, read_experts(config, 256, 8, model.dense_width), every_layer);
}

void ernie(ModelConfig& /*config*/, Model& /*model*/) {}

void ernie_moe(ModelConfig& config, Model& model) {
  Experts experts{config.count({"moe_num_experts", "num_experts"}, 64),
                  config.size({"moe_k", "num_experts_per_tok"}, 6), config.size("moe_intermediate_size", 1536)};
  experts.shared_width = config.count("moe_num_shared_experts", 2) * experts.width;
  const int64_t first = config.count("moe_layer_start_index", 1), step = config.size("moe_layer_interval", 1);
  const int64_t last =
      config.value("moe_layer_end_index") == -1 ? kMostLayers : config.count("moe_layer_end_index", kMostLayers);
  config.ignore("moe_capacity moe_use_aux_free");
  config.expect("moe_gate", {"top2_fused", "topk"});
  set_experts(config, model, experts, [=](int64_t i) { return (i + 1) % step == 0 && i >= first && i <= last; });
  for (Layer& layer : model.layers) layer.small_weights += layer.experts ? experts.count : 0;  // the routing's bias
}

void llama4(ModelConfig& config, Model& model) {
  read_attention_bias(config, model);
  config.ignore("use_qk_norm for_llm_compressor");  // its norms have no weights
  const int64_t chunk = config.count("attention_chunk_size", 8192), period = config.size("no_rope_layer_interval", 4);
  Choice is_chunked = [=](int64_t i) { return (i + 1) % period != 0; };
  if (!config.value("no_rope_layers").empty()) is_chunked = listed(config, model, "no_rope_layers", 1, 0, is_chunked);
  for_layers(model, listed(config, model, "layer_types", "chunked_attention", "full_attention", is_chunked),
             [&](Layer& layer) {
               attention_in(layer).window = chunk;
               attention_in(layer).is_chunked = true;
             });
  Experts experts = read_experts(config, 16, 1, model.dense_width);
  experts.shared_width = experts.width;
  model.dense_width = config.size("intermediate_size_mlp", 16384);
  for (Layer& layer : model.layers) layer.dense.value().width = model.dense_width;
  const int64_t step = config.size("interleave_moe_layer_step", 1);
  set_experts(config, model, experts,
              config.value("moe_layers").is_null() ? [=](int64_t i) { return (i + 1) % step == 0; }
                                                   : among(config.counts("moe_layers")));
}

void gemma2(ModelConfig& config, Model& model) {
  read_attention_bias(config, model);
  set_norms(model, 4);
  read_alternating_windows(config, model, 4096, 2);
  config.expect("sliding_window_size", {config.count("sliding_window", 4096)});
}

void gemma3(ModelConfig& config, Model& model) {
  read_attention_bias(config, model);
  set_norms(model, 4);
  add_head_norms(model);
  read_alternating_windows(config, model, 4096, config.size({"sliding_window_pattern", "_sliding_window_pattern"}, 6));
}

/// As `transformers` saves them: by each layer's number, the sizes in which it differs.
void read_heads_of_layers(ModelConfig& config, Model& model) {
  std::optional<ModelConfig> layers = config.part("per_layer_config");
  if (!layers) return;
  for (const auto& [name, given] : config.value("per_layer_config").items()) {
    const size_t number = number_in<size_t>(name).value_or(model.layers.size());
    if (number >= model.layers.size()) fail("{}: there is no layer `{:.40}`", layers->place(), name);
    ModelConfig own(given, layers->place());
    Attention& attention = attention_in(model.layers[number]);
    attention.key_size = attention.value_size = own.size("head_dim", attention.key_size);
    attention.kv_heads = own.size("num_key_value_heads", attention.kv_heads);
    own.refuse_the_rest("one layer");
  }
}

void gemma4(ModelConfig& config, Model& model) {
  read_attention_bias(config, model);
  read_alternating_windows(config, model, 512, 6);
  attention_in(model.layers.back()).window = 0;
  config.expect("use_bidirectional_attention", {"vision"});
  if (config.count("hidden_size_per_layer_input", 256) > 0)
    config.refuse("hidden_size_per_layer_input", "it must be 0, since layers have no embeddings of their own here");
  config.expect("num_kv_shared_layers", {0});
  config.ignore("vocab_size_per_layer_input use_double_wide_mlp");  // they are for those two
  const bool keys_are_values = config.flag("attention_k_eq_v");
  const int64_t size = config.size("global_head_dim", 512), kv_heads = config.count("num_global_key_value_heads");
  for (Layer& layer : model.layers) {
    Attention& attention = attention_in(layer);
    if (attention.window > 0) continue;
    attention.keys_are_values = keys_are_values;
    if (config.contains("per_layer_config")) continue;
    attention.key_size = attention.value_size = size;
    if (keys_are_values && kv_heads > 0) attention.kv_heads = kv_heads;
  }
  read_heads_of_layers(config, model);
  add_head_norms(model);
  set_norms(model, 4);
  if (!config.flag("enable_moe_block")) return config.ignore("num_experts top_k_experts moe_intermediate_size");
  const Experts experts{config.size("num_experts"), config.size("top_k_experts"), config.size("moe_intermediate_size")};
  set_experts(config, model, experts, every_layer);
  set_norms(model, 8);
  for (Layer& layer : model.layers) {
    layer.dense = FeedForward{model.dense_width};
    layer.small_weights += experts.count;
  }
}

void mimo_v2(ModelConfig& config, Model& model) {
  add_biases(model, config.flag("attention_bias"), false, false);
  const Attention full = attention_in(model.layers[0]);
  const int64_t value_size = config.size("v_head_dim", 128);
  const int64_t window = config.size("sliding_window_size", config.size("sliding_window", 129));
  // `transformers` counts the query's own token too.
  config.expect("sliding_window", {window, window + 1});
  config.expect("attention_chunk_size", {window});
  for (const auto& [key, size] : {std::pair("swa_num_attention_heads", full.heads),
                                  {"swa_num_key_value_heads", 2 * full.kv_heads},
                                  {"swa_head_dim", full.key_size},
                                  {"swa_v_head_dim", value_size}})
    config.expect(key, {size});
  config.expect("add_swa_attention_sink_bias", {true});
  config.expect("add_full_attention_sink_bias", {false});
  for (Layer& layer : model.layers) attention_in(layer).value_size = value_size;
  const Choice slides =
      listed(config, model, "hybrid_layer_pattern", 1, 0, [](int64_t i) { return i > 0 && (i + 1) % 6 != 0; });
  for_layers(model, sliding_layers(config, model, slides), [&](Layer& layer) {
    attention_in(layer).window = window;
    attention_in(layer).kv_heads *= 2;
    layer.small_weights += full.heads;
  });
  const Choice is_sparse = listed(config, model, "moe_layer_freq", 1, 0, [](int64_t i) { return i > 0; });
  set_experts(config, model, read_experts(config, 256, 8, config.size("moe_intermediate_size", 2048)),
              listed(config, model, "mlp_layer_types", "sparse", "dense", is_sparse));
}

void olmo2(ModelConfig& config, Model& model) {
  read_attention_bias(config, model);
  add_head_norms(model, true);
}

void olmoe(ModelConfig& config, Model& model) {
  olmo2(config, model);
  set_experts(config, model, read_experts(config, 64, 8, model.dense_width), every_layer);
}

void gpt_neox(ModelConfig& config, Model& model) {
  const Attention& attention = attention_in(model.layers[0]);
  config.expect("num_key_value_heads", {attention.heads});
  config.expect("head_dim", {model.hidden / attention.heads});
  config.ignore("use_parallel_residual");
  const bool has_bias = config.flag("attention_bias", true);
  add_biases(model, has_bias, has_bias, true);
  remove_gates(model);
}

void phi(ModelConfig& /*config*/, Model& model) {
  add_biases(model, true, true, true);
  remove_gates(model);
  set_norms(model, 1);
  model.logits_have_bias = true;
}

void starcoder2(ModelConfig& config, Model& model) {
  const bool has_bias = config.flag("use_bias", true);
  add_biases(model, has_bias, has_bias, has_bias);
  remove_gates(model);
  set_windows(model, config.count("sliding_window"), every_layer);
  config.expect("mlp_type", {"default"});
  config.expect("norm_type", {"layer_norm"});
}

void nemotron(ModelConfig& config, Model& model) {
  llama(config, model);
  remove_gates(model);
  config.expect("kv_channels", {attention_in(model.layers[0]).key_size});
}

}  // namespace

const std::vector<ModelFamily>& model_families() {
  static const Renames fused{{"q_proj", "qkv_proj"},
                             {"k_proj", "qkv_proj"},
                             {"v_proj", "qkv_proj"},
                             {"mlp.up_proj", "mlp.gate_up_proj"},
                             {"mlp.gate_proj", "mlp.gate_up_proj"}};
  static const Renames numbered{
      {"mlp.", "block_sparse_moe."}, {"0.gate_proj", "0.w1"}, {"0.down_proj", "0.w2"}, {"0.up_proj", "0.w3"}};
  static const Renames of_phi{{"o_proj", "dense"}, {"up_proj", "fc1"}, {"down_proj", "fc2"}};
  static const Renames of_starcoder2{{"up_proj", "c_fc"}, {"down_proj", "c_proj"}};
  static const Renames of_gpt_neox{
      {"self_attn", "attention"},     {"q_proj", "query_key_value"}, {"k_proj", "query_key_value"},
      {"v_proj", "query_key_value"},  {"o_proj", "dense"},           {"up_proj", "dense_h_to_4h"},
      {"down_proj", "dense_4h_to_h"}, {"lm_head", "embed_out"}};
  static const std::pair<std::string_view, std::string_view> one_shared{"shared_experts", "shared_expert"};
  static const std::vector<ModelFamily> all{
      {"llama", "Llama", {32000, 4096, 11008, 32, 32, 0, 0}, llama},
      {"llama4_text", "Llama4", {202048, 5120, 8192, 48, 40, 8, 128}, llama4, {{"mlp.", "feed_forward."}, one_shared}},
      {"mistral", "Mistral", {32000, 4096, 14336, 32, 32, 8, 0}, mistral},
      {"ministral", "Ministral", {32000, 4096, 14336, 32, 32, 8, 0}, mistral},
      {"mixtral", "Mixtral", {32000, 4096, 14336, 32, 32, 8, 0}, mixtral, numbered},
      {"qwen2", "Qwen2", {151936, 4096, 22016, 32, 32, 32, 0}, qwen2<28>},
      {"qwen2_moe", "Qwen2Moe", {151936, 2048, 5632, 24, 16, 16, 0}, qwen2_moe, {one_shared}},
      {"qwen2_vl_text", "Qwen2VL", {152064, 8192, 29568, 80, 64, 8, 0}, qwen2<80>},
      {"qwen2_5_vl_text", "Qwen2_5_VL", {152064, 8192, 29568, 80, 64, 8, 0}, qwen2<80>},
      {"qwen3", "Qwen3", {151936, 4096, 22016, 32, 32, 32, 128}, qwen3},
      {"qwen3_moe", "Qwen3Moe", {151936, 2048, 6144, 24, 32, 4, 0}, qwen3_moe},
      {"qwen3_vl_text", "Qwen3VL", {151936, 4096, 22016, 32, 32, 32, 128}, qwen3_text},
      {"qwen3_vl_moe_text", "Qwen3VLMoe", {151936, 2048, 5632, 24, 16, 16, 0, true}, qwen3_vl_moe},
      {"deepseek_v2", "DeepseekV2", {102400, 4096, 11008, 32, 32, 0, 0}, deepseek_v2},
      {"deepseek_v3", "DeepseekV3", {129280, 7168, 18432, 61, 128, 0, 0}, deepseek_v3},
      {"deepseek_v32", "DeepseekV32", {129280, 7168, 18432, 61, 128, 0, 0}, deepseek_v32},
      {"kimi_k2", "DeepseekV3", {129280, 7168, 18432, 61, 128, 0, 0}, deepseek_v3},
      {"glm4", "Glm4", {151552, 4096, 13696, 40, 32, 2, 128}, glm4, {fused[3], fused[4]}},
      {"glm4_moe", "Glm4Moe", {151552, 4096, 10944, 46, 96, 8, 0}, glm4_moe},
      {"glm_moe_dsa", "GlmMoeDsa", {154880, 6144, 12288, 78, 64, 0, 0}, glm5},
      {"gpt_oss", "GptOss", {201088, 2880, 2880, 36, 64, 8, 64}, gpt_oss},
      {"minimax_m2", "MiniMaxM2", {200064, 3072, 1536, 62, 48, 8, 128}, minimax_m2, numbered},
      {"ernie4_5", "Ernie4_5", {103424, 1024, 3072, 18, 16, 2, 128, true}, ernie},
      {"ernie4_5_moe", "Ernie4_5_Moe", {103424, 2560, 12288, 28, 20, 4, 0, true}, ernie_moe},
      {"gemma", "Gemma", {256000, 3072, 24576, 28, 16, 16, 256, true}, read_attention_bias},
      {"gemma2", "Gemma2", {256000, 2304, 9216, 26, 8, 4, 256, true}, gemma2},
      {"gemma3_text", "Gemma3", {262208, 2304, 9216, 26, 8, 4, 256, true}, gemma3},
      {"gemma4_text", "Gemma4", {262144, 2304, 9216, 30, 8, 4, 256, true}, gemma4, {{"mlp.experts", "experts"}}},
      {"mimo", "MiMo", {151936, 4096, 22016, 32, 32, 32, 0}, qwen2<28>},
      {"mimo_v2_flash", "MiMoV2Flash", {152576, 4096, 16384, 48, 64, 4, 192}, mimo_v2},
      {"olmo2", "Olmo2", {50304, 4096, 11008, 32, 32, 0, 0}, olmo2},
      {"olmoe", "Olmoe", {50304, 2048, 2048, 16, 16, 0, 0}, olmoe},
      {"granite", "Granite", {32000, 4096, 11008, 32, 32, 0, 0}, llama},
      {"smollm3", "SmolLM3", {128256, 2048, 11008, 36, 16, 4, 0, true}, smollm3},
      {"phi3", "Phi3", {32064, 3072, 8192, 32, 32, 0, 0}, phi3, fused},
      {"phi", "Phi", {51200, 2048, 8192, 24, 32, 0, 0}, phi, of_phi},
      {"starcoder2", "Starcoder2", {49152, 3072, 12288, 30, 24, 2, 0, true}, starcoder2, of_starcoder2},
      {"nemotron", "Nemotron", {256000, 6144, 24576, 32, 48, 0, 0}, nemotron},
      {"gpt_neox", "GPTNeoX", {50432, 6144, 24576, 44, 64, 0, 0}, gpt_neox, of_gpt_neox}};
  return all;
}

const std::vector<MultimodalFamily>& multimodal_families() {
  using enum MultimodalFamily::Ties;
  static const std::vector<MultimodalFamily> all{{"llama4", "Llama4", "llama4_text", false, text},
                                                 {"mistral3", "Mistral3", "mistral", std::nullopt},
                                                 {"qwen2_vl", "Qwen2VL", "qwen2_vl_text", false, either},
                                                 {"qwen2_5_vl", "Qwen2_5_VL", "qwen2_5_vl_text", false, either},
                                                 {"qwen3_vl", "Qwen3VL", "qwen3_vl_text", false},
                                                 {"qwen3_vl_moe", "Qwen3VLMoe", "qwen3_vl_moe_text", false},
                                                 {"gemma3", "Gemma3", "gemma3_text", true},
                                                 {"gemma4", "Gemma4", "gemma4_text", true},
                                                 {"kimi_k25", "KimiK25", "deepseek_v3", std::nullopt}};
  return all;
}

Model compose(const ModelFamily& family, ModelConfig& config) {
  const ModelFamily::Defaults& defaults = family.defaults;
  Model model{.key = "",
              .hidden = config.size("hidden_size", defaults.hidden),
              .vocabulary = config.size("vocab_size", defaults.vocabulary),
              .dense_width = config.size("intermediate_size", defaults.width),
              .ties_embeddings = config.flag("tie_word_embeddings", defaults.ties_embeddings)};
  const int64_t layers = config.size("num_hidden_layers", defaults.layers);
  if (layers > kMostLayers) config.refuse("num_hidden_layers", fmt::format("the most is {}", kMostLayers));
  // A null follows from the other sizes even where the family has a number for a key that is left out.
  const auto size_or = [&](const char* key, int64_t if_left_out, int64_t derived) {
    return config.size(key, if_left_out > 0 && !config.contains(key) ? if_left_out : derived);
  };
  const int64_t heads = config.size("num_attention_heads", defaults.heads);
  const int64_t size = size_or("head_dim", defaults.head_size, model.hidden / heads);
  model.layers.assign(layers, {Attention{heads, size_or("num_key_value_heads", defaults.kv_heads, heads), size, size},
                               FeedForward{model.dense_width}});
  family.adapt(config, model);
  return model;
}

}  // namespace kw::perfdb
