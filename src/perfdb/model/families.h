// The architectures that we model, and how each one's config becomes layers and their formats.
#pragma once

#include "perfdb/model/config.h"
#include "perfdb/model/model.h"

namespace kw::perfdb {

/// Parts of a Llama's or a DeepSeek's names for modules, and what another family's checkpoints have there.
using Renames = std::vector<std::pair<std::string_view, std::string_view>>;

struct ModelFamily {
  /// What `transformers` takes for a key that is left out. A 0 follows from the other sizes.
  struct Defaults {
    int64_t vocabulary, hidden, width, layers, heads, kv_heads, head_size;
    bool ties_embeddings = false;
  };

  std::string_view type;
  std::string_view architecture;  ///< Without ForCausalLM.
  Defaults defaults;
  /// Turns the layers of a Llama into the family's.
  void (*adapt)(ModelConfig&, Model&);
  Renames renames{};
};
const std::vector<ModelFamily>& model_families();

/// A model with other towers beside a family's language model.
struct MultimodalFamily {
  std::string_view type;
  std::string_view architecture;  ///< Without ForConditionalGeneration.
  std::string_view text_type;
  /// Nothing where `transformers` and the published checkpoints disagree.
  std::optional<bool> ties_embeddings;
  /// Whose `tie_word_embeddings` counts where both objects have one.
  enum class Ties : uint8_t { outer, text, either } ties = Ties::outer;
};
const std::vector<MultimodalFamily>& multimodal_families();

/// Reads the keys that the family has, and no others.
Model compose(const ModelFamily& family, ModelConfig& config);

/// From a config's `quantization_config`, or the `quantization` of a hf_quant_config.json. A second call
/// replaces the formats of the first, but keeps its cache's type unless it names one.
void quantise(Model& model, ModelConfig& config, const Renames& renames);
/// Applies the names that a user gave. The logits and the routers stay as they are.
void quantise_as_asked(Model& model, const Storage& storage);

}  // namespace kw::perfdb
