// A language model as a list of layers, with all that its sizes and its time depend on.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kernwright/dtype.h"

namespace kw::perfdb {

/// The matrices of a layer that may be quantised.
enum class Projection : uint8_t {
  query,
  key,
  value,
  output,
  query_compression,
  key_compression,
  key_expansion,
  index_query,
  index_key,
  gate,
  up,
  down,
  expert_gate,
  expert_up,
  expert_down,
  shared_gate,
  shared_up,
  shared_down,
};

/// How a matrix is stored. Types have the profiler's names, and are empty for the model's own floats.
struct WeightFormat {
  std::string type{};
  std::string activations{};
  double scale_bytes = 0;  ///< For each weight, of the scale and offset that its group shares.
  double row_bytes = 0;    ///< Of those that a whole row shares.

  bool operator==(const WeightFormat&) const = default;
};

struct Attention {
  int64_t heads = 0, kv_heads = 0, key_size = 0, value_size = 0;
  int64_t window = 0;       ///< The most keys that a query sees; 0 for all.
  bool is_chunked = false;  ///< Windows lie end to end, and do not slide.
  bool normalises_heads = false;
  bool keys_are_values = false;  ///< One matrix makes both, though both are cached.
  bool has_bias = false, has_output_bias = false;

  bool operator==(const Attention&) const = default;
};

struct LatentAttention {
  int64_t heads = 0, query_rank = 0, key_rank = 0, plain_size = 0, rope_size = 0, value_size = 0;
  int64_t selected = 0;  ///< The keys that an indexer chooses; 0 for all.
  /// 0 in a layer that takes an earlier one's choice.
  int64_t index_heads = 0, index_size = 0;

  bool operator==(const LatentAttention&) const = default;
};

struct FeedForward {
  int64_t width = 0;
  bool is_gated = true;
  bool has_bias = false;

  bool operator==(const FeedForward&) const = default;
};

struct Experts {
  int64_t count = 0, used = 0, width = 0;
  int64_t shared_width = 0;
  bool has_bias = false;

  bool operator==(const Experts&) const = default;
};

struct Layer {
  std::variant<Attention, LatentAttention> mixer;
  std::optional<FeedForward> dense{};
  std::optional<Experts> experts{};
  int64_t norms = 2;          ///< Of the whole hidden state.
  int64_t small_weights = 0;  ///< What the rest does not count: sinks, the norms of heads, and the like.
  std::map<Projection, WeightFormat> formats{};

  bool operator==(const Layer&) const = default;
};

struct Model {
  std::string key;
  int64_t hidden = 0, vocabulary = 0;
  int64_t dense_width = 0;  ///< As the config has it, even if every layer has experts.
  int64_t experts_per_card = 0;
  std::vector<Layer> layers{};
  bool ties_embeddings = false;
  bool norms_have_bias = false, logits_have_bias = false;
  DType dtype = bf16;
  WeightFormat logits{};
  std::string cache_type{};  ///< Empty for the model's own floats.
  /// What the config describes and the model leaves out.
  std::vector<std::string> notes{};
};

/// From a Hugging Face config.json or its folder, or by the id of a built-in model. What is not understood is refused.
/// `weights` takes the place of the config's type and quantisation.
Model find_model(const std::string& id_or_path, std::optional<DType> weights);

/// The config.json that a path means, if there is one.
std::optional<std::string> config_file(const std::string& path);
/// What rows call the model of a config.json.
std::string model_key(const std::string& file);

/// Of the models that msmodeling's grids know.
std::vector<std::string> built_in_ids();
/// Throws, saying that it is no file either, unless there is one of that id.
Model built_in(const std::string& id, std::optional<DType> weights);

}  // namespace kw::perfdb
