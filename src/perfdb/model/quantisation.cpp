// How a checkpoint stores its matrices and its cache.
#include <array>

#include "perfdb/model/families.h"
#include "perfdb/model/module_patterns.h"

namespace kw::perfdb {
namespace {

constexpr const char *kFloat8 = "DT_FLOAT8_E4M3", *kFloat4 = "DT_FLOAT4_E2M1";

/// With its name in a layer of a Llama's or a DeepSeek's checkpoint. The first expert stands for them all.
constexpr auto kModules = std::to_array<std::pair<Projection, std::string_view>>({
    {Projection::query, "self_attn.q_proj"},
    {Projection::key, "self_attn.k_proj"},
    {Projection::value, "self_attn.v_proj"},
    {Projection::output, "self_attn.o_proj"},
    {Projection::query_compression, "self_attn.q_a_proj"},
    {Projection::key_compression, "self_attn.kv_a_proj_with_mqa"},
    {Projection::key_expansion, "self_attn.kv_b_proj"},
    {Projection::index_query, "self_attn.indexer.wq_b"},
    {Projection::index_key, "self_attn.indexer.wk"},
    {Projection::gate, "mlp.gate_proj"},
    {Projection::up, "mlp.up_proj"},
    {Projection::down, "mlp.down_proj"},
    {Projection::expert_gate, "mlp.experts.0.gate_proj"},
    {Projection::expert_up, "mlp.experts.0.up_proj"},
    {Projection::expert_down, "mlp.experts.0.down_proj"},
    {Projection::shared_gate, "mlp.shared_experts.gate_proj"},
    {Projection::shared_up, "mlp.shared_experts.up_proj"},
    {Projection::shared_down, "mlp.shared_experts.down_proj"},
});

struct Scheme {
  WeightFormat format{};
  std::vector<std::string> kept{};  // in floats
  bool covers_logits = false;
  std::string cache_type{};
};

double share_of_group(double bytes, int64_t group) { return bytes / static_cast<double>(group); }

std::string type_of(ModelConfig& config, const char* bits_key, bool is_float) {
  config.expect(bits_key, {4, 8});
  const bool is_wide = config.size(bits_key) == 8;
  return is_float ? (is_wide ? kFloat8 : kFloat4) : (is_wide ? "INT8" : "INT4");
}

/// From compressed-tensors' description of some tensors.
std::string element_type(ModelConfig& tensors) {
  tensors.expect("type", {"int", "float"});
  return type_of(tensors, "num_bits", tensors.text("type") == "float");
}

std::string cache_type(ModelConfig& config, const char* key) {
  if (!config.value(key).is_object()) {
    config.expect(key, {"FP8", "INT8"});
    return config.text(key).empty() ? "" : config.text(key) == "FP8" ? kFloat8 : "INT8";
  }
  ModelConfig scheme = config.part(key).value();
  scheme.expect("num_bits", {8});
  return element_type(scheme);
}

Scheme fp8_scheme(ModelConfig& config) {
  config.ignore("fmt scale_fmt activation_scheme");
  const Shape block = config.counts("weight_block_size");
  if (!block.empty() && (block.size() != 2 || block[0] * block[1] == 0))
    config.refuse("weight_block_size", "it must be two sizes");
  return {{kFloat8, kFloat8, block.empty() ? 0 : share_of_group(4, block[0] * block[1])},
          config.texts({"modules_to_not_convert", "ignored_layers"})};
}

Scheme mxfp4_scheme(ModelConfig& config) {
  return {{kFloat4, "", share_of_group(1, 32)}, config.texts("modules_to_not_convert")};
}

/// AWQ and GPTQ: a group has a scale in 16 bits, and an offset as wide as a weight.
Scheme grouped_integer_scheme(ModelConfig& config) {
  config.ignore(
      "zero_point sym version backend desc_act damp_percent static_groups true_sequential checkpoint_format format "
      "pack_dtype meta dataset tokenizer batch_size model_seqlen pad_token_id use_cuda_fp16 use_exllama exllama_config "
      "max_input_length cache_block_outputs model_name_or_path model_file_base_name do_fuse fuse_max_seq_len "
      "modules_to_fuse module_name_preceding_first_block block_name_to_quantize");
  for (const char* key : {"dynamic", "modules_in_block_to_quantize"}) config.expect(key, {});
  Scheme scheme{{type_of(config, "bits", false)}, config.texts("modules_to_not_convert"), config.flag("lm_head")};
  const double bytes = scheme.format.type == "INT4" ? 2.5 : 3;
  if (config.value("group_size") == -1)
    scheme.format.row_bytes = bytes;
  else
    scheme.format.scale_bytes = share_of_group(bytes, config.size("group_size", 128));
  return scheme;
}

WeightFormat format_of_group(ModelConfig& group) {
  group.expect("targets", {io::Json::array({"Linear"})});
  group.expect("output_activations", {});
  group.ignore("format");
  std::optional<ModelConfig> weights = group.part("weights"), inputs = group.part("input_activations");
  group.refuse_the_rest("a group");
  if (!weights) group.refuse("weights", "it must say how they are stored");
  WeightFormat format{element_type(*weights), inputs ? element_type(*inputs) : ""};
  weights->ignore("dynamic observer observer_kwargs actorder zp_dtype");
  weights->expect("strategy", {"tensor", "channel", "group", "tensor_group", "block"});
  // MX and NVFP4 have scales of one byte.
  const std::string scale = weights->text("scale_dtype");
  const bool is_small = format.type == kFloat4 || scale.ends_with("uint8") || scale.find("float8") != std::string::npos;
  const double bytes = (is_small ? 1 : 2) + (weights->flag("symmetric", true) ? 0 : format.type == "INT4" ? 0.5 : 1);
  const Shape block = weights->counts("block_structure");
  if (const int64_t size = weights->value("group_size") == -1 ? 0 : weights->count("group_size"); size > 0)
    format.scale_bytes = share_of_group(bytes, size);
  else if (block.size() == 2 && block[0] * block[1] > 0)
    format.scale_bytes = share_of_group(bytes, block[0] * block[1]);
  else if (weights->text("strategy") == "channel")
    format.row_bytes = bytes;
  weights->refuse_the_rest("quantised weights");
  return format;
}

/// Nothing if there are no groups.
std::optional<WeightFormat> format_of_groups(ModelConfig& config) {
  std::optional<ModelConfig> groups = config.part("config_groups");
  const io::Json& given = config.value("config_groups");
  if (!groups || given.empty()) return std::nullopt;
  if (given.size() > 1) config.refuse("config_groups", "all matrices must be stored in one way");
  std::optional<ModelConfig> group = groups->part(given.begin().key().c_str());
  return group ? std::optional(format_of_group(*group)) : std::nullopt;
}

Scheme compressed_tensors_scheme(ModelConfig& config) {
  config.ignore("global_compression_ratio version");
  config.expect("format", {"float-quantized", "int-quantized", "naive-quantized", "pack-quantized",
                           "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized"});
  config.expect("quantization_status", {"compressed", "frozen"});
  for (const char* key : {"sparsity_config", "transform_config"}) config.expect(key, {io::Json::object()});
  return {format_of_groups(config).value_or(WeightFormat()), config.texts("ignore"), true,
          cache_type(config, "kv_cache_scheme")};
}

Scheme modelopt_scheme(ModelConfig& config) {
  config.ignore("producer");
  config.expect("quant_algo", {"FP8", "MXFP8", "NVFP4", "W4A16_NVFP4"});
  const std::string algorithm = config.text("quant_algo");
  if (algorithm.empty()) config.refuse("quant_algo", "it must say how the weights are stored");
  const bool is_narrow = algorithm.ends_with("FP4");
  const char* type = is_narrow ? kFloat4 : kFloat8;
  const int64_t group = config.count("group_size", is_narrow ? 16 : 32);
  Scheme scheme{{type, algorithm.starts_with("W4A16") ? "" : type,
                 algorithm == "FP8" || group == 0 ? 0 : share_of_group(1, group)},
                config.texts({"ignore", "exclude_modules"}),
                true,
                cache_type(config, config.contains("kv_cache_scheme") ? "kv_cache_scheme" : "kv_cache_quant_algo")};
  if (format_of_groups(config).value_or(scheme.format).type != type)
    config.refuse("config_groups", "it must agree with `quant_algo`");
  return scheme;
}

Scheme read_scheme(ModelConfig& config) {
  static const std::map<std::string, Scheme (*)(ModelConfig&)> readers{
      {"awq", grouped_integer_scheme},
      {"compressed-tensors", compressed_tensors_scheme},
      {"fp8", fp8_scheme},
      {"gptq", grouped_integer_scheme},
      {"modelopt", modelopt_scheme},
      {"mxfp4", mxfp4_scheme}};
  std::string method = config.text("quant_method");
  if (method.empty() && config.contains("quant_algo")) method = "modelopt";
  if (!readers.contains(method))
    config.refuse("quant_method",
                  "it may be awq, compressed-tensors, fp8, gptq, modelopt or mxfp4. To ask about the "
                  "model in another type, give that with --dtype");
  Scheme scheme = readers.at(method)(config);
  config.refuse_the_rest(method);
  return scheme;
}

std::string renamed(std::string_view module, const Renames& renames) {
  std::string name(module);
  for (const auto& [from, to] : renames)
    if (const size_t place = name.find(from); place != std::string::npos) name.replace(place, from.size(), to);
  return name;
}

}  // namespace

void quantise(Model& model, ModelConfig& config, const Renames& renames) {
  const Scheme scheme = read_scheme(config);
  ModulePatterns kept(scheme.kept, config.place());
  for (size_t i = 0; i < model.layers.size(); ++i) {
    Layer& layer = model.layers[i];
    const auto* latent = std::get_if<LatentAttention>(&layer.mixer);
    for (const auto& [projection, module] : kModules) {
      const bool is_expansion = projection == Projection::query && latent != nullptr && latent->query_rank > 0;
      const std::string name = is_expansion ? "self_attn.q_b_proj" : renamed(module, renames);
      layer.formats[projection] = kept.match(fmt::format("layers.{}.{}", i, name)) ? WeightFormat() : scheme.format;
    }
  }
  const bool keeps_logits = kept.match("lm_head") || kept.match(renamed("lm_head", renames));
  model.logits = keeps_logits || !scheme.covers_logits || model.ties_embeddings ? WeightFormat() : scheme.format;
  kept.refuse_unmatched(std::ssize(model.layers));
  if (!scheme.cache_type.empty()) model.cache_type = scheme.cache_type;
}

void quantise_to_int8(Model& model) {
  for (Layer& layer : model.layers)
    for (const auto& [projection, name] : kModules)
      if (projection != Projection::key_expansion) layer.formats[projection] = {"INT8", "INT8", 0, 4};
}

}  // namespace kw::perfdb
