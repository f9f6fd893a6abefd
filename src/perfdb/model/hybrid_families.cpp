#include "perfdb/model/hybrid_families.h"

#include <algorithm>

#include "numeric/dtype.h"
#include "perfdb/model/layer_parts.h"
#include "support/fail.h"

namespace kw::perfdb {
namespace {

using Split = LayerMatrix::Split;

DType state_type(ModelConfig& config, const char* key) {
  config.expect(key, {"float32", "bfloat16", "float16"});
  return dtype_named(config.text(key)).value_or(f32);
}

void recur_in(Model& model, const Choice& layers, const Recurrence& recurrence,
              const std::vector<LayerMatrix>& matrices, int64_t small_weights) {
  for_layers(model, layers, [&](Layer& layer) {
    layer.mixer = recurrence;
    layer.matrices = matrices;
    layer.small_weights += recurrence.channels * recurrence.taps + small_weights;
  });
}

void read_qwen_shared_experts(ModelConfig& config, Model& model, int64_t count, int64_t used) {
  read_qwen_experts(config, model, {count, used, 512, config.size("shared_expert_intermediate_size", 512)});
  for (Layer& layer : model.layers) layer.small_weights += layer.experts ? model.hidden : 0;  // the shared one's gate
}

/// One letter for each layer: M for Mamba, * for attention, - for a feed-forward and E for experts.
std::string nemotron_pattern(ModelConfig& config) {
  static const std::map<std::string, char> letters{{"mamba", 'M'},     {"linear_attention", 'M'},
                                                   {"attention", '*'}, {"full_attention", '*'},
                                                   {"mlp", '-'},       {"moe", 'E'}};
  std::string pattern;
  for (const std::string& type : config.texts("layers_block_type"))
    pattern += letters.contains(type) ? letters.at(type) : '?';
  const char* key = pattern.empty() ? "hybrid_override_pattern" : "layers_block_type";
  if (pattern.empty()) pattern = config.value(key).is_null() ? "ME*-" : config.text(key);
  config.expect("hybrid_override_pattern", {pattern});
  config.expect("num_hidden_layers", {pattern.size()});
  if (pattern.empty() || std::ssize(pattern) > kMostLayers || pattern.find_first_not_of("M*-E") != std::string::npos)
    config.refuse(key, "a layer may be Mamba, attention, a feed-forward or experts");
  return pattern;
}

/// For each layer, how many tokens make one compressed key.
Shape compression_ratios(ModelConfig& config, const Model& model) {
  constexpr int64_t kSparse = 4, kHeavy = 128;
  const std::map<std::string, int64_t> named{
      {"sliding_attention", 0}, {"compressed_sparse_attention", kSparse}, {"heavily_compressed_attention", kHeavy}};
  if (std::optional<ModelConfig> rates = config.part("compress_rates")) {
    for (const auto& [name, ratio] : named) rates->expect(name.c_str(), {ratio});
    rates->refuse_the_rest("compression");
  }
  Shape ratios = config.counts("compress_ratios");  // which goes on to the draft layers
  const char* key = ratios.empty() ? "layer_types" : "compress_ratios";
  for (const std::string& type : ratios.empty() ? config.texts(key) : std::vector<std::string>())
    ratios.push_back(named.contains(type) ? named.at(type) : -1);
  if (ratios.empty())
    for (size_t i = 0; i < model.layers.size(); ++i) ratios.push_back(i > 2 && i % 2 == 1 ? kSparse : kHeavy);
  const auto is_known = [](int64_t ratio) { return ratio == 0 || ratio == kSparse || ratio == kHeavy; };
  if (ratios.size() < model.layers.size() || !std::ranges::all_of(ratios, is_known))
    config.refuse(key, "each layer must compress by 4, by 128 or not at all");
  return ratios;
}

}  // namespace

void qwen3_5(ModelConfig& config, Model& model) {
  read_attention_bias(config, model);
  config.expect("attn_output_gate", {true});
  config.ignore("output_gate_type");
  for (Layer& layer : model.layers) attention_in(layer).gates_output = true;
  const int64_t period = config.size("full_attention_interval", 4), h = model.hidden;
  const int64_t heads = config.size("linear_num_value_heads", 32), size = config.size("linear_value_head_dim", 128);
  const int64_t key_heads = config.size("linear_num_key_heads", 16), key_size = config.size("linear_key_head_dim", 128);
  const int64_t values = heads * size, channels = 2 * key_heads * key_size + values;
  recur_in(
      model,
      listed(config, model, "layer_types", "linear_attention", "full_attention",
             [=](int64_t i) { return (i + 1) % period != 0; }),
      {kGatedDeltaRule, heads, key_heads, key_size, size, channels, config.size("linear_conv_kernel_dim", 4),
       state_type(config, "mamba_ssm_dtype")},
      {{"recurrence's inputs", "linear_attn.in_proj_qkv linear_attn.in_proj_z", channels + values, h, Split::outputs},
       {"recurrence's gates", "", 2 * heads, h, Split::outputs},
       {"recurrence's output", "linear_attn.out_proj", h, values, Split::inputs}},
      2 * heads + size);
  add_head_norms(model);
}

void qwen3_5_moe(ModelConfig& config, Model& model) {
  qwen3_5(config, model);
  read_qwen_shared_experts(config, model, 256, 8);
}

void qwen3_next(ModelConfig& config, Model& model) {
  qwen3_5(config, model);
  for (Layer& layer : model.layers)
    if (!layer.matrices.empty()) layer.matrices[0].module = "linear_attn.in_proj_qkvz";
  read_qwen_shared_experts(config, model, 512, 10);
}

void kimi_linear(ModelConfig& config, Model& model) {
  ModelConfig linear = config.part("linear_attn_config").value_or(ModelConfig(io::Json::object(), config.place()));
  const int64_t heads = linear.size("num_heads", config.size("linear_num_heads", 32));
  const int64_t size = linear.size("head_dim", config.size("linear_head_dim", 128));
  const int64_t taps = linear.size("short_conv_kernel_size", config.size("linear_conv_kernel_dim", 4));
  const int64_t h = model.hidden, width = heads * size;
  const Choice counted_from_one = among(linear.counts("kda_layers"));
  const bool is_listed = linear.contains("kda_layers"), has_whole_gate = linear.flag("use_full_rank_gate");
  linear.ignore("full_attn_layers gate_lower_bound");
  linear.refuse_the_rest("linear attention");
  const int64_t low_ranks = has_whole_gate ? 1 : 2;
  recur_in(model,
           listed(config, model, "layer_types", "linear_attention", "full_attention",
                  [=](int64_t i) { return is_listed ? counted_from_one(i + 1) : i == 0 || i % 4 != 0; }),
           {kKimiDeltaRule, heads, heads, size, size, 3 * width, taps, f32},
           {{"recurrence's inputs", "self_attn.q_proj self_attn.k_proj self_attn.v_proj", (5 - low_ranks) * width, h,
             Split::outputs},
            {"recurrence's narrow gates", "", low_ranks * size + heads, h},
            {"recurrence's gates", "", low_ranks * width, size, Split::outputs},
            {"recurrence's output", "self_attn.o_proj", h, width, Split::inputs}},
           width + heads + size);
  read_latent_attention(config, model, 0, 128, 128);
  const bool gates_output = config.flag("mla_use_output_gate");
  for (Layer& layer : model.layers)
    if (const auto* latent = std::get_if<LatentAttention>(&layer.mixer); latent != nullptr && gates_output)
      layer.matrices.push_back(
          {"attention's gate", "self_attn.g_proj", latent->heads * latent->value_size, h, Split::outputs});

  Experts experts{config.count("num_experts", 256), config.size("num_experts_per_token", 8),
                  config.size("moe_intermediate_size", 1024)};
  experts.shared_width = config.count("num_shared_experts", 1) * experts.width;
  config.expect("moe_layer_freq", {1});
  const int64_t first = config.count("first_k_dense_replace", 1);
  set_experts(config, model, experts,
              listed(config, model, "mlp_layer_types", "sparse", "dense", [=](int64_t i) { return i >= first; }));
  narrow_experts(model, config.count("routed_expert_hidden_size"), "", "");
  config.ignore(
      "mla_use_nope moe_renormalize moe_router_activation_func num_expert_group use_grouped_topk "
      "latent_moe_use_norm activation_situ_beta activation_situ_linear_beta");
  if (config.count("attn_res_block_size") > 0 || has_whole_gate || gates_output)
    model.notes.emplace_back(
        "its gates are sized from their names, and attention over earlier layers' results is not timed");
}

void nemotron_h(ModelConfig& config, Model& model) {
  const std::string pattern = nemotron_pattern(config);
  Attention& attention = attention_in(model.layers[0]);
  attention.key_size = attention.value_size = config.size({"head_dim", "attention_head_dim"}, attention.key_size);
  model.layers[0].dense.value().is_gated = false;
  model.layers.assign(pattern.size(), Layer(model.layers[0]));
  set_norms(model, 1);
  const auto is = [&](char letter) { return [&pattern, letter](int64_t i) { return pattern[i] == letter; }; };
  for_layers(model, std::not_fn(is('*')), [](Layer& layer) { layer.mixer = std::monostate(); });
  for_layers(model, std::not_fn(is('-')), [](Layer& layer) { layer.dense.reset(); });

  const int64_t heads = config.size("mamba_num_heads", 128), size = config.size("mamba_head_dim", 64), h = model.hidden;
  const int64_t groups = config.size("n_groups", 8), state = config.size("ssm_state_size", 128);
  const int64_t width = heads * size, channels = width + 2 * groups * state;
  recur_in(model, is('M'),
           {kSelectiveScan, heads, groups, state, size, channels, config.size("conv_kernel", 4),
            state_type(config, "mamba_ssm_cache_dtype")},
           {{"recurrence's inputs", "mixer.in_proj", width + channels + heads, h, Split::outputs},
            {"recurrence's output", "mixer.out_proj", h, width, Split::inputs}},
           3 * heads + width + (config.flag("use_conv_bias", true) ? channels : 0));

  Experts experts = read_experts(config, 8, 2, config.size("moe_intermediate_size", 7688));
  experts.shared_width = config.size("moe_shared_expert_intermediate_size", 7688);
  experts.is_gated = false;
  set_experts(config, model, experts, is('E'));
  narrow_experts(model, config.count("moe_latent_size"), "mixer.fc1_latent_proj", "mixer.fc2_latent_proj");
  config.expect("n_shared_experts", {1});
  config.ignore_if_off("mamba_proj_bias");
  config.ignore(
      "chunk_size expand mamba_hidden_act mlp_hidden_act rescale_prenorm_residual residual_in_fp32 "
      "time_step_floor time_step_limit time_step_max time_step_min time_step_rank moe_shared_expert_overlap");
}

void jamba(ModelConfig& config, Model& model) {
  const auto periodic = [&](const char* period_key, int64_t period, const char* offset_key, int64_t offset) -> Choice {
    return [period = config.size(period_key, period), offset = config.count(offset_key, offset)](int64_t i) {
      return i % period == offset;
    };
  };
  const int64_t h = model.hidden, width = config.size("mamba_expand", 2) * h, state = config.size("mamba_d_state", 16);
  const int64_t rank =
      config.value("mamba_dt_rank") == "auto" ? ceil_div(h, 16) : config.size("mamba_dt_rank", ceil_div(h, 16));
  config.ignore_if_off("mamba_proj_bias");
  recur_in(model, std::not_fn(periodic("attn_layer_period", 8, "attn_layer_offset", 4)),
           {kSelectiveScan, width, 1, state, 1, width, config.size("mamba_d_conv", 4), bf16},
           {{"recurrence's inputs", "mamba.in_proj", 2 * width, h, Split::outputs},
            {"recurrence's narrow gates", "mamba.x_proj", rank + 2 * state, width, Split::inputs},
            {"recurrence's gates", "mamba.dt_proj", width, rank, Split::outputs},
            {"recurrence's output", "mamba.out_proj", h, width, Split::inputs}},
           width * (state + 2 + (config.flag("mamba_conv_bias", true) ? 1 : 0)) + rank + 2 * state);
  const Experts experts = read_experts(config, 16, 2, model.dense_width);
  const Choice has_experts = periodic("expert_layer_period", 2, "expert_layer_offset", 1);
  if (experts.count > 1) set_experts(config, model, experts, has_experts);
}

void deepseek_v4(ModelConfig& config, Model& model) {
  const int64_t h = model.hidden, heads = model.heads, size = attention_in(model.layers[0]).key_size;
  const int64_t rank = config.size("q_lora_rank", 1024), window = config.size("sliding_window", 128);
  const int64_t groups = config.size("o_groups", 8), output_rank = config.size("o_lora_rank", 1024);
  const Indexer indexer{config.size("index_n_heads", 64), config.size("index_head_dim", 128), 4};
  const int64_t selected = config.size("index_topk", 512), streams = config.size("hc_mult", 4),
                mixes = (2 + streams) * streams;
  config.expect("num_key_value_heads", {1});
  config.ignore("qk_rope_head_dim compress_rope_theta hc_eps hc_sinkhorn_iters num_hash_layers");
  const Shape ratios = compression_ratios(config, model);
  for (size_t i = 0; i < model.layers.size(); ++i) {
    Layer& layer = model.layers[i];
    const int64_t ratio = ratios[i], overlap = ratio == indexer.ratio ? 2 : 1;
    layer.mixer = CompressedAttention{heads, size, window, ratio};
    layer.matrices = {
        {"query and key compression", "attn.wq_a attn.wkv", rank + size, h},
        {"queries", "attn.wq_b", heads * size, rank, Split::outputs},
        {"attention output by groups", "attn.wo_a", groups * output_rank, heads * size / groups, Split::outputs},
        {"attention output", "attn.wo_b", h, groups * output_rank, Split::inputs},
        {"mixing of residual streams", "", 2 * mixes, streams * h}};
    layer.small_weights += heads + rank + size + 2 * (mixes + 3);
    const auto add_compressor = [&](const char* name, int64_t width) {
      layer.matrices.push_back({name, "", 2 * overlap * width, h});
      layer.small_weights += (ratio * overlap + 1) * width;
    };
    if (ratio > 0) add_compressor("compressor", size);
    if (ratio != indexer.ratio) continue;
    layer.indexer = indexer;
    layer.selected = selected;
    add_compressor("indexer's keys", indexer.size);
    layer.matrices.push_back({"indexer's queries", "attn.indexer.wq_b", indexer.heads * indexer.size, rank});
    layer.matrices.push_back({"indexer's weights", "", indexer.heads, h});
  }
  model.layers.back().small_weights += streams * (streams * h + 1) + 1;  // what joins the streams at the end
  listed(config, model, "mlp_layer_types", "moe", "hash_moe", every_layer);
  Experts experts = read_experts(config, 256, 6, config.size({"moe_intermediate_size", "intermediate_size"}, 2048));
  experts.shared_width = config.count("n_shared_experts", 1) * experts.width;
  set_experts(config, model, experts, every_layer);
  config.expect("expert_dtype", {"fp4", "fp8"});
  if (config.text("expert_dtype") == "fp4") model.expert_format = {"DT_FLOAT4_E2M1", "DT_FLOAT8_E4M3", 1.0 / 32};
}

}  // namespace kw::perfdb
