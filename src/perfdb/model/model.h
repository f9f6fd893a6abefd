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
  double scale_bytes = 0;   ///< For each weight, of the scale and offset that its group shares.
  double row_bytes = 0;     ///< Of those that a whole row shares.
  bool has_blocks = false;  ///< 8-bit floats with a scale for each square of weights, which take other kernels.

  bool operator==(const WeightFormat&) const = default;
};

/// A matrix that only some families have, and that each token is multiplied by.
struct LayerMatrix {
  enum class Split : uint8_t { none, outputs, inputs };

  std::string name;    ///< Of its step.
  std::string module;  ///< Its names in a checkpoint's layer, between spaces; empty if it is never quantised.
  int64_t outputs, inputs;
  Split split = Split::none;  ///< Among tensor-parallel devices.
  WeightFormat format{};

  bool operator==(const LayerMatrix&) const = default;
};

struct Attention {
  int64_t heads = 0, kv_heads = 0, key_size = 0, value_size = 0;
  int64_t window = 0;       ///< The most keys that a query sees; 0 for all.
  bool is_chunked = false;  ///< Windows lie end to end, and do not slide.
  bool normalises_heads = false;
  bool keys_are_values = false;  ///< One matrix makes both, though both are cached.
  bool has_bias = false, has_output_bias = false;
  bool gates_output = false;  ///< The queries' matrix is twice as wide.

  bool operator==(const Attention&) const = default;
};

struct LatentAttention {
  int64_t heads = 0, query_rank = 0, key_rank = 0, plain_size = 0, rope_size = 0, value_size = 0;

  bool operator==(const LatentAttention&) const = default;
};

/// One vector for each token of a window, and one for each `ratio` earlier tokens, is all heads' key and value.
struct CompressedAttention {
  int64_t heads, size, window;
  int64_t ratio;  ///< 0 if it has only the window.

  bool operator==(const CompressedAttention&) const = default;
};

/// Linear attention or Mamba: a short convolution, and for each of `heads` a state of `key_size` by `value_size`.
struct Recurrence {
  std::string kernel;
  int64_t heads, key_heads, key_size, value_size;
  int64_t channels, taps;  ///< Of the convolution.
  DType state_type;

  bool operator==(const Recurrence&) const = default;
};

/// Scores a key for each `ratio` tokens, to choose what sparse attention sees.
struct Indexer {
  int64_t heads, size;
  int64_t ratio = 1;

  bool operator==(const Indexer&) const = default;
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
  bool is_gated = true;
  int64_t latent = 0;  ///< The width that the routed ones take and give, if it is not the model's.

  bool operator==(const Experts&) const = default;
};

struct Layer {
  /// The last two have their projections among `matrices`.
  std::variant<std::monostate, Attention, LatentAttention, CompressedAttention, Recurrence> mixer;
  std::optional<FeedForward> dense{};
  std::optional<Experts> experts{};
  int64_t norms = 2;          ///< Of the whole hidden state.
  int64_t small_weights = 0;  ///< What the rest does not count: sinks, the norms of heads, and the like.
  std::map<Projection, WeightFormat> formats{};
  std::vector<LayerMatrix> matrices{};
  int64_t selected = 0;  ///< The keys that sparse attention sees; 0 for all.
  /// Nothing in a layer that takes an earlier one's choice.
  std::optional<Indexer> indexer{};

  bool operator==(const Layer&) const = default;
};

struct Model {
  std::string key;
  int64_t hidden = 0, vocabulary = 0;
  int64_t heads = 0, dense_width = 0;  ///< As the config has them, even if no layer does.
  int64_t experts_per_card = 0;
  std::vector<Layer> layers{};
  bool ties_embeddings = false;
  bool norms_have_bias = false, logits_have_bias = false;
  DType dtype = bf16;
  WeightFormat logits{};
  std::string cache_type{};  ///< Empty for the model's own floats.
  /// Of the routed experts of a quantised checkpoint, where its scheme does not say.
  std::optional<WeightFormat> expert_format{};
  bool can_draft = false;  ///< Whether it has layers for multi-token prediction.
  /// What the config describes and the model leaves out.
  std::vector<std::string> notes{};
};

/// What takes the place of a config's own types. The names are those of kw::Serving.
struct Storage {
  std::optional<DType> dtype{};
  std::string weights{}, experts{}, cache{};
};

/// From a Hugging Face config.json or its folder, or by the id of a built-in model. What is not understood is refused.
Model find_model(const std::string& id_or_path, const Storage& storage);

/// By one of the names that kw::Serving lists.
WeightFormat format_named(const std::string& name);
/// With all the sizes that `transformers` gives that `model_type`.
Model default_model(const std::string& type);

/// The config.json that a path means, if there is one.
std::optional<std::string> config_file(const std::string& path);
/// What rows call the model of a config.json.
std::string model_key(const std::string& file);

/// Of the models that msmodeling's grids know.
std::vector<std::string> built_in_ids();
/// Throws, saying that it is no file either, unless there is one of that id.
Model built_in(const std::string& id, const Storage& storage);

}  // namespace kw::perfdb
