#include "perfdb/model/families.h"

#include <algorithm>

#include "numeric/dtype.h"
#include "perfdb/model/hybrid_families.h"
#include "perfdb/model/layer_parts.h"
#include "support/fail.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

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

void glm4_moe_lite(ModelConfig& config, Model& model) {
  read_latent_attention(config, model, 768, 192, 256);
  config.expect("first_k_dense_replace", {1});  // which engines read, and `transformers` does not
  read_deepseek_experts(config, model, {64, 4, 1536}, 1, 1);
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

void minimax_m3(ModelConfig& config, Model& model) {
  add_head_norms(model);
  config.expect("use_qk_norm", {true});
  config.expect("qk_norm_type", {"per_head"});
  config.expect("attention_output_gate", {false});
  config.expect("moe_intermediate_size", {model.dense_width});
  config.expect("n_shared_experts", {1});
  config.ignore("use_gemma_norm index_local_blocks");
  Experts experts = read_experts(config, 128, 4, model.dense_width);
  experts.shared_width = config.size("shared_intermediate_size", 3072);
  model.dense_width = config.size("dense_intermediate_size", 12288);
  for (Layer& layer : model.layers) layer.dense.value().width = model.dense_width;
  const int64_t first = config.count("first_k_dense_replace");
  const Choice is_sparse = listed(config, model, "moe_layer_freq", 1, 0, [=](int64_t i) { return i >= first; });
  set_experts(config, model, experts, listed(config, model, "mlp_layer_types", "sparse", "dense", is_sparse));

  ModelConfig sparse = config.part("sparse_attention_config").value_or(ModelConfig(io::Json::object(), config.place()));
  const auto size = [&](const char* key, const char* as_saved, int64_t otherwise) {
    return sparse.size(key, config.size(as_saved, otherwise));
  };
  const Indexer indexer{size("sparse_num_index_heads", "index_n_heads", 4),
                        size("sparse_index_dim", "index_head_dim", 128)};
  const int64_t selected =
      size("sparse_topk_blocks", "index_topk_blocks", 16) * size("sparse_block_size", "index_block_size", 128);
  const Choice has_index = listed(sparse, model, "sparse_attention_freq", 1, 0, among({}));
  sparse.expect("use_sparse_attention", {true});
  sparse.expect("sparse_disable_index_value", {sparse.value("sparse_attention_freq")});
  sparse.ignore("sparse_init_block sparse_local_block sparse_score_type");
  sparse.refuse_the_rest("sparse attention");
  for_layers(
      model, listed(config, model, "layer_types", "indexed_attention", "full_attention", has_index), [&](Layer& layer) {
        layer.selected = selected;
        layer.indexer = indexer;
        layer.matrices = {{"indexer's queries", "self_attn.index_q_proj", indexer.heads * indexer.size, model.hidden},
                          {"indexer's keys", "self_attn.index_k_proj", indexer.size, model.hidden}};
        layer.small_weights += 2 * indexer.size;
      });
}

void step3(ModelConfig& config, Model& model) {
  add_head_norms(model);
  set_windows(model, config.count("sliding_window"), sliding_layers(config, model, among({})));
  const int64_t sliding_heads = config.size("num_sliding_attention_heads", model.heads);
  for (Layer& layer : model.layers) {
    Attention& attention = attention_in(layer);
    if (attention.window > 0) attention.heads = sliding_heads;
    layer.matrices = {{"gates of heads", "", attention.heads, model.hidden, LayerMatrix::Split::outputs}};
  }
  config.ignore(
      "use_moe_router_bias moe_router_scaling_factor swiglu_limits swiglu_limits_shared mtp_layer_types "
      "mtp_mlp_layer_types");
  config.ignore_if_off("per_layer_config");
  config.expect("n_shared_experts", {1});
  Experts experts = read_experts(config, 288, 8, config.size("moe_intermediate_size", 1280));
  experts.shared_width = config.count("share_expert_dim", 1280);
  const int64_t first = config.count("first_k_dense_replace", 3);
  set_experts(config, model, experts,
              listed(config, model, "mlp_layer_types", "sparse", "dense", [=](int64_t i) { return i >= first; }));
}

/// A search has chosen each layer's sizes, or has taken its attention or its feed-forward away.
void nemotron_nas(ModelConfig& config, Model& model) {
  const io::Json& blocks = config.value("block_configs");
  if (!blocks.is_array() || blocks.size() != model.layers.size())
    fail("{}: `block_configs` must list all {} layers", config.place(), model.layers.size());
  for (size_t i = 0; i < blocks.size(); ++i) {
    ModelConfig block(blocks[i], fmt::format("{}: block {}", config.place(), i));
    std::optional<ModelConfig> attention = block.part("attention"), ffn = block.part("ffn");
    if (!attention || !ffn) fail("{}: it must have `attention` and `ffn`", block.place());
    Layer& layer = model.layers[i];
    const bool attends = !attention->flag("no_op"), feeds = !ffn->flag("no_op");
    layer.norms = (attends ? 1 : 0) + (feeds ? 1 : 0);
    attention_in(layer).kv_heads = std::max<int64_t>(model.heads / attention->size("n_heads_in_group", 1), 1);
    if (!attends) layer.mixer = std::monostate();
    const io::Json& factor = ffn->value("ffn_mult");
    if (feeds && !(factor.is_number() && factor > 0 && factor < 1000)) ffn->refuse("ffn_mult", "it must be a factor");
    layer.dense.reset();
    if (feeds)
      layer.dense = {
          round_up(static_cast<int64_t>(2 * factor.get<double>() * static_cast<double>(model.hidden) / 3), 256)};
    for (ModelConfig* part : {&*attention, &*ffn, &block}) {
      part->ignore_if_off(
          "num_sink_tokens replace_with_linear sparsify unshifted_sink use_prefill_window_in_sink_attention "
          "window_length");
      part->refuse_the_rest("a block");
    }
  }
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
  static const Renames of_minimax_m3{{"mlp.experts", "block_sparse_moe.experts"},
                                     {"mlp.shared", "block_sparse_moe.shared"},
                                     numbered[1],
                                     numbered[2],
                                     numbered[3]};
  static const Renames of_deepseek_v4{{"mlp.", "ffn."}, {"lm_head", "head"}};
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
      {"glm4_moe_lite", "Glm4MoeLite", {154880, 2048, 10240, 47, 20, 0, 0}, glm4_moe_lite},
      {"glm_moe_dsa", "GlmMoeDsa", {154880, 6144, 12288, 78, 64, 0, 0}, glm5},
      {"gpt_oss", "GptOss", {201088, 2880, 2880, 36, 64, 8, 64}, gpt_oss},
      {"minimax_m2", "MiniMaxM2", {200064, 3072, 1536, 62, 48, 8, 128}, minimax_m2, numbered},
      {"minimax_m3", "MiniMaxM3", {200064, 6144, 3072, 60, 64, 4, 128}, minimax_m3, of_minimax_m3},
      {"minimax_m3_vl_text", "MiniMaxM3Sparse", {200064, 6144, 3072, 60, 64, 4, 128}, minimax_m3, of_minimax_m3},
      {"step3p5", "Step3p5", {128815, 4096, 11264, 45, 64, 8, 128}, step3},
      {"qwen3_next", "Qwen3Next", {151936, 2048, 5632, 48, 16, 2, 256}, qwen3_next, {one_shared}},
      {"qwen3_5_text", "Qwen3_5", {248320, 4096, 12288, 32, 16, 4, 256}, qwen3_5},
      {"qwen3_5_moe_text", "Qwen3_5Moe", {248320, 2048, 512, 40, 16, 2, 256}, qwen3_5_moe, {one_shared}},
      {"kimi_linear", "KimiLinear", {163840, 2304, 9216, 27, 32, 0, 0}, kimi_linear},
      {"nemotron_h",
       "NemotronH",
       {131072, 4096, 21504, 4, 32, 8, 128},
       nemotron_h,
       {{"self_attn.", "mixer."}, {"mlp.", "mixer."}}},
      {"nemotron-nas", "DeciLM", {32000, 4096, 11008, 32, 32, 0, 0}, nemotron_nas},
      {"jamba", "Jamba", {65536, 4096, 14336, 32, 32, 8, 0}, jamba, {{"mlp.", "feed_forward."}}},
      {"deepseek_v4", "DeepseekV4", {129280, 4096, 2048, 43, 64, 1, 512}, deepseek_v4, of_deepseek_v4},
      {"deepseek_ref", "DeepseekV4", {129280, 4096, 2048, 43, 64, 1, 512}, deepseek_v4, of_deepseek_v4},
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
                                                 {"qwen3_5", "Qwen3_5", "qwen3_5_text", false},
                                                 {"qwen3_5_moe", "Qwen3_5Moe", "qwen3_5_moe_text", false},
                                                 {"minimax_m3_vl", "MiniMaxM3Sparse", "minimax_m3_vl_text", false},
                                                 {"step3p7", "Step3p7", "step3p5", false},
                                                 {"kimi_k3", "KimiK3", "kimi_linear", std::nullopt},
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
              .heads = config.size("num_attention_heads", defaults.heads),
              .dense_width = config.size("intermediate_size", defaults.width),
              .ties_embeddings = config.flag("tie_word_embeddings", defaults.ties_embeddings)};
  const int64_t layers = config.size("num_hidden_layers", defaults.layers);
  if (layers > kMostLayers) config.refuse("num_hidden_layers", fmt::format("the most is {}", kMostLayers));
  // A null follows from the other sizes even where the family has a number for a key that is left out.
  const auto size_or = [&](const char* key, int64_t if_left_out, int64_t derived) {
    return config.size(key, if_left_out > 0 && !config.contains(key) ? if_left_out : derived);
  };
  const int64_t heads = model.heads;
  const int64_t size = size_or("head_dim", defaults.head_size, model.hidden / heads);
  model.layers.assign(layers, {Attention{heads, size_or("num_key_value_heads", defaults.kv_heads, heads), size, size},
                               FeedForward{model.dense_width}});
  family.adapt(config, model);
  return model;
}

}  // namespace kw::perfdb
