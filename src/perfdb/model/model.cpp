#include "perfdb/model/model.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <vector>

#include "numeric/dtype.h"
#include "perfdb/model/config.h"
#include "perfdb/model/families.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/ranges.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

namespace fs = std::filesystem;

const ModelFamily& family_of(ModelConfig& config, std::string_view type) {
  if (const ModelFamily* family = find_by(model_families(), &ModelFamily::type, type)) return *family;
  std::vector<std::string_view> types = mapped(model_families(), &ModelFamily::type);
  for (const MultimodalFamily& family : multimodal_families()) types.push_back(family.type);
  std::ranges::sort(types);
  config.refuse("model_type", fmt::format("it may be {}", fmt::join(types, ", ")));
}

/// Another head, such as a classifier's, has other weights and generates nothing.
void check_architecture(ModelConfig& config, std::string_view stem, std::string_view other_stem = "") {
  for (const std::string& name : config.texts("architectures")) {
    const auto is_of = [&](std::string_view start) {
      return folded(name) == folded(start) + "forcausallm" ||
             folded(name) == folded(start) + "forconditionalgeneration";
    };
    if (!is_of(stem) && !is_of(other_stem))
      config.refuse("architectures", fmt::format("its `model_type` is that of {}'s language models", stem));
  }
}

class ModelReader {
 public:
  ModelReader(ModelConfig whole, Storage storage) : whole_(std::move(whole)), storage_(std::move(storage)) {}

  /// `beside` is the hf_quant_config.json that goes with it, if there is one.
  Model read(std::optional<ModelConfig> beside) {
    const std::string type = whole_.text("model_type");
    const MultimodalFamily* towers = find_by(multimodal_families(), &MultimodalFamily::type, type);
    if (towers != nullptr) text_ = whole_.part("text_config");
    const std::string text_type = text_ ? text_->text("model_type") : "";
    const ModelFamily& family = towers == nullptr                        ? family_of(whole_, type)
                                : text_type.empty() || text_type == type ? family_of(whole_, towers->text_type)
                                                                         : family_of(text(), text_type);
    check_architecture(whole_, towers != nullptr ? towers->architecture : family.architecture,
                       type == "step3p7" ? "Step3p7Flash" : "");
    if (text_ && towers != nullptr) check_architecture(*text_, family.architecture, towers->architecture);

    Model model = compose(family, text());
    if (towers != nullptr) read_towers(*towers, model);
    text().ignore(
        "mtp_transformer_layers use_mtp mtp_use_dedicated_embeddings mtp_hybrid_override_pattern "
        "mtp_layers_block_type");
    for (const char* key : {"num_nextn_predict_layers", "num_mtp_modules", "mtp_num_hidden_layers"})
      model.can_draft = text().count(key) > 0 || model.can_draft;
    read_type(model);
    read_quantisation(model, family.renames, std::move(beside));
    quantise_as_asked(model, storage_);
    if (text_) {
      ignore_harmless_keys(*text_);
      text_->refuse_the_rest(family.type);
      whole_.ignore_copies_of(*text_);
    }
    ignore_harmless_keys(whole_);
    whole_.refuse_the_rest(type);
    return model;
  }

 private:
  ModelConfig& text() { return text_ ? *text_ : whole_; }
  /// The language model's own object if it has the key, or else the outer one.
  ModelConfig& holder_of(const KeyNames& keys) { return text().value(keys).is_null() ? whole_ : text(); }

  void read_towers(const MultimodalFamily& towers, Model& model) {
    constexpr const char* kTies = "tie_word_embeddings";
    ignore_keys_of_towers(whole_);
    ignore_keys_of_towers(text());
    model.notes.emplace_back("only the language model is counted, without the towers for images and sound");
    if (!text().contains(kTies) && !whole_.contains(kTies) && !towers.ties_embeddings)
      whole_.refuse(kTies, "add it, as false if the checkpoint has a lm_head");
    const bool inner = model.ties_embeddings;
    const bool outer = whole_.flag(kTies, text().contains(kTies) ? inner : towers.ties_embeddings.value_or(false));
    using Ties = MultimodalFamily::Ties;
    model.ties_embeddings = towers.ties == Ties::text ? inner : outer || (towers.ties == Ties::either && inner);
  }

  void read_type(Model& model) {
    const KeyNames keys{"dtype", "torch_dtype"};
    whole_.value(keys);
    ModelConfig& holder = holder_of(keys);
    const std::string name = holder.text(keys);
    const std::optional<DType> stored = name.empty() ? bf16 : dtype_named(name);
    if (storage_.dtype && is_wide_float(*storage_.dtype))
      model.dtype = *storage_.dtype;
    else if (stored && is_wide_float(*stored))
      model.dtype = *stored;
    else
      holder.refuse(holder.value("dtype").is_null() ? "torch_dtype" : "dtype",
                    "it may be bfloat16, float16 or float32");
  }

  void read_quantisation(Model& model, const Renames& renames, std::optional<ModelConfig> beside) {
    constexpr const char* kKey = "quantization_config";
    if (storage_.dtype) {
      for (ModelConfig* config : {&whole_, &text()}) config->ignore(kKey);
      return;
    }
    if (beside) {
      std::optional<ModelConfig> scheme = beside->part("quantization");
      if (!scheme) beside->refuse("quantization", "it must say how the weights are stored");
      quantise(model, *scheme, renames);
    }
    if (std::optional<ModelConfig> scheme = holder_of(kKey).part(kKey)) quantise(model, *scheme, renames);
  }

  ModelConfig whole_;
  std::optional<ModelConfig> text_;
  Storage storage_;
};

/// hf_quant_config.json for config.json, and NAME_hf_quant_config.json for NAME_config.json.
std::optional<ModelConfig> quantisation_beside(const std::string& file) {
  constexpr std::string_view kEnd = "config.json";
  if (!file.ends_with(kEnd)) return std::nullopt;
  const std::string beside = file.substr(0, file.size() - kEnd.size()) + "hf_quant_config.json";
  return is_there(beside) ? std::optional(ModelConfig::read(beside)) : std::nullopt;
}

struct BuiltInModel {
  std::string_view id;
  std::string_view key;
  std::string_view short_name;  ///< Refused, as msmodeling does.
  std::string_view config;      ///< The keys in which it differs from its family's defaults.
};

constexpr auto kModels = std::to_array<BuiltInModel>({
    {"deepseek-ai/DeepSeek-V3", "deepseekv3", "dsv3", R"({"model_type": "deepseek_v3"})"},
    {"Qwen/Qwen3-32B", "qwen332b", "qwen332b",
     R"({"model_type": "qwen3", "hidden_size": 5120, "intermediate_size": 25600, "num_hidden_layers": 64,
           "num_attention_heads": 64, "num_key_value_heads": 8})"},
    {"meta-llama/Meta-Llama-3-70B", "llama70b", "metallama370b",
     R"({"model_type": "llama", "hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80,
           "num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": 128256})"},
    {"zai-org/GLM-5.1", "glm51", "glm51", R"({"model_type": "glm_moe_dsa"})"},
    {"zai-org/GLM-5.2", "glm52", "glm52",
     R"({"model_type": "glm_moe_dsa", "index_topk_freq": 4, "index_skip_topk_offset": 3})"},
});

const BuiltInModel& built_in_model(const std::string& id) {
  for (const BuiltInModel& model : kModels) {
    if (folded(id) == folded(model.id)) return model;
    if (folded(id) == model.key || folded(id) == model.short_name)
      fail("`{}` is a short name; give the model's full id, {}", id, model.id);
  }
  fail("`{}` is not a config.json, a folder with one, or one of {}. Nothing is downloaded", id,
       fmt::join(built_in_ids(), ", "));
}

}  // namespace

std::optional<std::string> config_file(const std::string& path) {
  std::error_code ignored;
  if (fs::is_regular_file(path, ignored)) return path;
  const fs::path inside = fs::path(path) / "config.json";
  return is_there(inside) ? std::optional(inside.string()) : std::nullopt;
}

std::string model_key(const std::string& file) {
  const fs::path whole = fs::absolute(file).lexically_normal();
  return folded((whole.stem() == "config" ? whole.parent_path().filename() : whole.stem()).string());
}

Model find_model(const std::string& id_or_path, const Storage& storage) {
  if (const std::optional<std::string> file = config_file(id_or_path)) {
    Model model = ModelReader(ModelConfig::read(*file), storage).read(quantisation_beside(*file));
    model.key = model_key(*file);
    return model;
  }
  return built_in(id_or_path, storage);
}

Model built_in(const std::string& id, const Storage& storage) {
  const BuiltInModel& known = built_in_model(id);
  Model model = ModelReader({io::parse_json(known.config, id), id}, storage).read(std::nullopt);
  model.key = known.key;
  return model;
}

Model default_model(const std::string& type) {
  return ModelReader({{{"model_type", type}}, type}, {}).read(std::nullopt);
}

std::vector<std::string> built_in_ids() {
  return mapped(kModels, [](const BuiltInModel& model) { return std::string(model.id); });
}

}  // namespace kw::perfdb
