#include "perfdb/model/built_in.h"

#include <fmt/ranges.h>

#include <array>
#include <vector>

#include "perfdb/rows/text.h"
#include "support/fail.h"

namespace kw::perfdb {

std::span<const BuiltInModel> built_in_configs() {
  static constexpr auto kModels = std::to_array<BuiltInModel>({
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
  return kModels;
}

const BuiltInModel& built_in_model(const std::string& id) {
  std::vector<std::string_view> ids;
  for (const BuiltInModel& model : built_in_configs()) {
    if (folded(id) == folded(model.id)) return model;
    if (folded(id) == model.key || folded(id) == model.short_name)
      fail("`{}` is a short name; give the model's full id, {}", id, model.id);
    ids.push_back(model.id);
  }
  fail("`{}` is not a config.json, a folder with one, or one of {}. Nothing is downloaded", id, fmt::join(ids, ", "));
}

}  // namespace kw::perfdb
