// The parts of layers that several families of models share, and how a config describes them.
#pragma once

#include <functional>

#include "perfdb/model/config.h"
#include "perfdb/model/model.h"

namespace kw::perfdb {

inline constexpr int64_t kMostLayers = 1024;

/// Chooses layers by their number, from 0.
using Choice = std::function<bool(int64_t)>;

bool every_layer(int64_t layer);
Attention& attention_in(Layer& layer);
void for_layers(Model& model, const Choice& chosen, const std::function<void(Layer&)>& change);
Choice among(const Shape& layers);
/// Where the key lists something for each layer: those that have `yes`. The others must have `no`.
Choice listed(ModelConfig& config, const Model& model, const char* key, const io::Json& yes, const io::Json& no,
              const Choice& otherwise);
void add_biases(Model& model, bool of_attention, bool of_its_output, bool of_feed_forward);
void read_attention_bias(ModelConfig& config, Model& model);
/// Of queries and keys. `across_heads` gives each head weights of its own.
void add_head_norms(Model& model, bool across_heads = false);
void set_norms(Model& model, int64_t norms);
void set_windows(Model& model, int64_t window, const Choice& slides);
Choice sliding_layers(ModelConfig& config, const Model& model, const Choice& otherwise);
/// All layers slide but the last of each `period`.
void read_alternating_windows(ModelConfig& config, Model& model, int64_t window, int64_t period);
int64_t switched_window(ModelConfig& config);
/// As in GPT-2: two matrices, and norms with a bias.
void remove_gates(Model& model);
void set_experts(ModelConfig& config, Model& model, const Experts& experts, const Choice& has_experts);
Experts read_experts(ModelConfig& config, int64_t count, int64_t used, int64_t width);
/// Fine-grained experts with shared ones beside them, after some dense layers.
void read_deepseek_experts(ModelConfig& config, Model& model, Experts experts, int64_t shared, int64_t dense_layers);
void read_qwen_experts(ModelConfig& config, Model& model, Experts experts);
/// In the layers that have attention.
void read_latent_attention(ModelConfig& config, Model& model, int64_t query_rank, int64_t plain, int64_t value);
void read_indexers(ModelConfig& config, Model& model, int64_t heads, const Choice& has_its_own);
/// The routed experts work in a narrower space, with a matrix into it and one out of it. 0 leaves them as they are.
void narrow_experts(Model& model, int64_t latent, const char* into, const char* out_of);

}  // namespace kw::perfdb
