#include "perfdb/grid/model_shape.h"

#include "io/json.h"
#include "numeric/dtype.h"
#include "numeric/fail.h"
#include "perfdb/rows/text.h"

namespace kw::perfdb {
namespace {

namespace fs = std::filesystem;

constexpr std::array kIds{"deepseek-ai/DeepSeek-V3", "Qwen/Qwen3-32B", "meta-llama/Meta-Llama-3-70B", "zai-org/GLM-5.1",
                          "zai-org/GLM-5.2"};
constexpr int64_t kLargestSize = 1 << 24;

class ConfigFile {
 public:
  explicit ConfigFile(const fs::path& path) : path_(path), json_(io::read_json(path)) {
    if (!json_.is_object()) fail("{}: it must hold one JSON object", path_);
  }

  /// The first that is there. Without `otherwise` one must be, and it may not be 0.
  int64_t size(std::initializer_list<const char*> keys, std::optional<int64_t> otherwise = std::nullopt) const {
    for (const char* key : keys) {
      const io::Json given = at(key);
      if (given.is_null()) continue;
      const double value = given.is_number() ? given.get<double>() : -1;
      const int least = otherwise == 0 ? 0 : 1;
      if (value < least || value > kLargestSize || value != std::floor(value))
        fail("{}: `{}` must be an integer from {} to {}, not {:.40}", path_, key, least, kLargestSize, given.dump());
      return static_cast<int64_t>(value);
    }
    if (!otherwise) fail("{}: it has no `{}`", path_, *keys.begin());
    return *otherwise;
  }
  std::string text(const char* key) const { return at(key).is_string() ? at(key).get<std::string>() : ""; }
  bool flag(const char* key) const {
    const io::Json given = at(key);
    if (!given.is_null() && !given.is_boolean()) fail("{}: `{}` must be true or false", path_, key);
    return given == true;
  }

 private:
  /// Null if it is not there. A multimodal model's language part comes first.
  io::Json at(const char* key) const {
    if (json_.contains("text_config") && json_["text_config"].contains(key)) return json_["text_config"][key];
    return json_.contains(key) ? json_[key] : io::Json();
  }

  std::string path_;
  io::Json json_;
};

void read_experts(const ConfigFile& file, ModelShape& model) {
  model.experts = file.size({"n_routed_experts", "num_experts", "num_local_experts"}, 0);
  if (model.experts == 0) return;
  model.experts_per_card = file.size({"n_experts_per_card"}, model.experts);
  model.expert_width = file.size({"moe_intermediate_size", "expert_intermediate_size", "intermediate_size"}, 0);
  model.top_k = file.size({"num_experts_per_tok", "top_k", "num_experts_per_token"}, 0);
  model.dense_layers = file.size({"first_k_dense_replace"}, 0);
  model.shared_width =
      file.size({"shared_expert_intermediate_size"}, 0) + file.size({"n_shared_experts"}, 0) * model.expert_width;
  for (const int64_t size : {2, 4, 8})
    if (size <= model.experts) model.ep_sizes.push_back(size);
}

ModelShape read_model(const fs::path& path) {
  const ConfigFile file(path);
  const fs::path whole = fs::absolute(path).lexically_normal();
  ModelShape model{};
  model.key = folded((whole.stem() == "config" ? whole.parent_path().filename() : whole.stem()).string());
  model.hidden = file.size({"hidden_size", "d_model"});
  model.ffn = file.size({"intermediate_size"}, 0);
  model.heads = file.size({"num_attention_heads"});
  model.kv_heads = file.size({"num_key_value_heads", "multi_query_group_num"}, model.heads);
  model.q_rank = file.size({"q_lora_rank"}, 0);
  model.kv_rank = file.size({"kv_lora_rank"}, 0);
  model.plain_size = file.size({"qk_nope_head_dim"}, 0);
  model.rope_size = file.size({"qk_rope_head_dim", "rotary_dim"}, 64);
  model.head_size = model.has_latent_attention()
                        ? file.size({"v_head_dim", "qk_head_dim", "head_dim"}, 128)
                        : file.size({"head_dim", "kv_channels"}, std::max<int64_t>(model.hidden / model.heads, 1));
  read_experts(file, model);
  model.layers = file.size({"num_hidden_layers", "num_layers"}, 0);
  model.vocabulary = file.size({"vocab_size"}, 0);
  model.normalises_heads = file.text("model_type").starts_with("qwen3");
  model.ties_embeddings = file.flag("tie_word_embeddings");
  const DType stored = dtype_named(file.text(file.text("dtype").empty() ? "torch_dtype" : "dtype")).value_or(bf16);
  model.dtype = is_wide_float(stored) ? stored : bf16;
  return model;
}

}  // namespace

const std::vector<ModelShape>& built_in_models() {
  static const std::vector<ModelShape> models = [] {
    const Shape tp{1, 2, 4, 8, 16}, ep{1, 2, 4, 8};
    const auto glm = [&](const char* key) {
      return ModelShape{key, 6144, 12288, 64, 64, 256, 2048, 512, 192, 64, 256, 32, 2048, 8, tp, ep};
    };
    return std::vector<ModelShape>{
        {"deepseekv3", 7168, 18432, 128, 1, 128, 1536, 512, 128, 64, 256, 32, 2048, 8, tp, ep, 61, 129280, 3, 2048},
        {.key = "qwen332b",
         .hidden = 5120,
         .ffn = 25600,
         .heads = 64,
         .kv_heads = 8,
         .head_size = 128,
         .layers = 64,
         .vocabulary = 151936,
         .normalises_heads = true},
        {.key = "llama70b",
         .hidden = 8192,
         .ffn = 28672,
         .heads = 64,
         .kv_heads = 8,
         .head_size = 128,
         .tp_sizes = {1, 4, 8, 16},
         .layers = 80,
         .vocabulary = 128256},
        glm("glm51"),
        glm("glm52")};
  }();
  return models;
}

ModelShape find_model(const std::string& id_or_path) {
  std::error_code ignored;
  if (fs::is_regular_file(id_or_path, ignored)) return read_model(id_or_path);
  if (fs::exists(fs::path(id_or_path) / "config.json", ignored))
    return read_model(fs::path(id_or_path) / "config.json");
  const std::string name = folded(id_or_path);
  for (size_t i = 0; i < kIds.size(); ++i) {
    if (name == folded(kIds[i])) return built_in_models()[i];
    if (name == built_in_models()[i].key || name == (i == 0 ? "dsv3" : i == 2 ? "metallama370b" : kIds[i]))
      fail("`{}` is a short name; give the model's full id, {}", id_or_path, kIds[i]);
  }
  fail("`{}` is not a config.json, a folder with one, or one of {}. Nothing is downloaded", id_or_path,
       fmt::join(kIds, ", "));
}

}  // namespace kw::perfdb
