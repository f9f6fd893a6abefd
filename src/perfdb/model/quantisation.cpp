// How a checkpoint stores its matrices and its cache.
#include <fmt/ranges.h>

#include <array>

#include "numeric/dtype.h"
#include "perfdb/model/families.h"
#include "perfdb/model/module_patterns.h"
#include "support/ranges.h"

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
  /// The modules that have a format of their own, by the name of its algorithm.
  std::map<std::string, std::pair<WeightFormat, std::vector<std::string>>> listed{};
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

WeightFormat modelopt_format(ModelConfig& config) {
  config.expect("quant_algo", {"FP8", "MXFP8", "NVFP4", "W4A16_NVFP4"});
  const std::string algorithm = config.text("quant_algo");
  if (algorithm.empty()) config.refuse("quant_algo", "it must say how the weights are stored");
  const bool is_narrow = algorithm.ends_with("FP4");
  const char* type = is_narrow ? kFloat4 : kFloat8;
  const int64_t group = config.count("group_size", is_narrow ? 16 : 32);
  return {type, algorithm.starts_with("W4A16") ? "" : type,
          algorithm == "FP8" || group == 0 ? 0 : share_of_group(1, group), 0, algorithm == "MXFP8"};
}

/// ModelOpt's mixed precision. Its other lists only say the same again.
void read_listed_modules(ModelConfig& config, Scheme& scheme) {
  const io::Json& modules = config.value("quantized_layers");
  if (!modules.is_object()) config.refuse("quantized_layers", "it must list the modules that are quantised");
  config.ignore("quant_algo producer config_groups ignore exclude_modules group_size moe_quant_algo");
  std::map<std::string, WeightFormat> formats;
  for (const auto& [name, given] : modules.items()) {
    ModelConfig module(given, fmt::format("{}: `{:.80}`", config.place(), name));
    const WeightFormat format = modelopt_format(module);
    module.refuse_the_rest("a module");
    // The first expert stands for them all.
    std::string first = name;
    if (const size_t experts = name.find(".experts."); experts != std::string::npos) {
      const size_t number = experts + std::string_view(".experts.").size();
      if (const size_t end = name.find_first_not_of("0123456789", number); end > number)
        first.replace(number, end - number, "0");
    }
    const auto [earlier, is_new] = formats.emplace(first, format);
    if (earlier->second != format) fail("{}: the experts of a layer must be stored alike", module.place());
    auto& [shared, names] = scheme.listed[fmt::format("{} {}", module.text("quant_algo"), format.scale_bytes)];
    shared = format;
    if (is_new) names.push_back(first);
  }
  scheme.cache_type =
      cache_type(config, config.contains("kv_cache_scheme") ? "kv_cache_scheme" : "kv_cache_quant_algo");
}

Scheme fp8_scheme(ModelConfig& config) {
  config.ignore("fmt scale_fmt activation_scheme");
  const Shape block = config.counts("weight_block_size");
  if (!block.empty() && (block.size() != 2 || block[0] * block[1] == 0))
    config.refuse("weight_block_size", "it must be two sizes");
  Scheme scheme{{kFloat8, kFloat8, block.empty() ? 0 : share_of_group(4, block[0] * block[1]), 0, !block.empty()},
                config.texts({"modules_to_not_convert", "ignored_layers"})};
  if (config.contains("quantized_layers")) read_listed_modules(config, scheme);
  return scheme;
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
  format.has_blocks = format.type == kFloat8 && format.scale_bytes > 0;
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
  if (config.value("quant_algo") == "MIXED_PRECISION") {
    Scheme mixed;
    read_listed_modules(config, mixed);
    return mixed;
  }
  config.ignore("producer");
  Scheme scheme{modelopt_format(config), config.texts({"ignore", "exclude_modules"}), true,
                cache_type(config, config.contains("kv_cache_scheme") ? "kv_cache_scheme" : "kv_cache_quant_algo")};
  if (format_of_groups(config).value_or(scheme.format).type != scheme.format.type)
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

bool is_routed(Projection projection) {
  return projection == Projection::expert_gate || projection == Projection::expert_up ||
         projection == Projection::expert_down;
}

}  // namespace

WeightFormat format_named(const std::string& name) {
  static const std::map<std::string, WeightFormat> formats{
      {"none", {}},
      {"int8", {"INT8", "INT8", 0, 4}},
      {"int4", {"INT4", "", share_of_group(2.5, 128)}},
      {"fp8", {kFloat8, kFloat8}},
      {"fp8_block", {kFloat8, kFloat8, share_of_group(4, int64_t{128} * 128), 0, true}},
      {"nvfp4", {kFloat4, kFloat4, share_of_group(1, 16)}},
      {"fp4", {kFloat4, kFloat4, share_of_group(1, 16)}},
      {"mxfp4", {kFloat4, "", share_of_group(1, 32)}},
      {"mxfp4_fp8", {kFloat4, kFloat8, share_of_group(1, 32)}}};
  for (const auto& [known, format] : formats)
    if (folded(known) == folded(name)) return format;
  if (const std::optional<DType> dtype = dtype_named(name);
      dtype && (dtype == f8e4m3 || size_of(*dtype) == 2) && is_float(*dtype))
    return formats.at(dtype == f8e4m3 ? "fp8" : "none");
  fail("weights cannot be `{:.40}`; they may be bfloat16, float16 or {}", name, fmt::join(keys_of(formats), ", "));
}

void quantise(Model& model, ModelConfig& config, const Renames& renames) {
  const Scheme scheme = read_scheme(config);
  ModulePatterns kept(scheme.kept, config.place());
  std::vector<std::pair<WeightFormat, ModulePatterns>> listed;
  listed.reserve(scheme.listed.size());
  for (const auto& [algorithm, group] : scheme.listed)
    listed.emplace_back(group.first, ModulePatterns(group.second, config.place()));
  const auto format_of = [&](const std::string& module, const WeightFormat& usual) {
    for (auto& [format, modules] : listed)
      if (modules.match(module)) return format;
    return kept.match(module) ? WeightFormat() : usual;
  };
  for (size_t i = 0; i < model.layers.size(); ++i) {
    Layer& layer = model.layers[i];
    const auto in_layer = [&](std::string_view module) {
      return fmt::format("layers.{}.{}", i, renamed(module, renames));
    };
    const auto* latent = std::get_if<LatentAttention>(&layer.mixer);
    for (const auto& [projection, module] : kModules) {
      const bool is_expansion = projection == Projection::query && latent != nullptr && latent->query_rank > 0;
      layer.formats[projection] =
          format_of(in_layer(is_expansion ? "self_attn.q_b_proj" : module),
                    is_routed(projection) ? model.expert_format.value_or(scheme.format) : scheme.format);
    }
    for (LayerMatrix& matrix : layer.matrices) {
      // Modules that are multiplied as one have their names between spaces.
      const auto formats = mapped(ops::split(matrix.module, " "),
                                  [&](std::string_view each) { return format_of(in_layer(each), scheme.format); });
      if (std::ranges::adjacent_find(formats, std::not_equal_to()) != formats.end())
        fail("{}: in layer {}, `{}` must be stored alike", config.place(), i, matrix.module);
      if (!matrix.module.empty()) matrix.format = formats[0];
    }
  }
  const WeightFormat logits = format_of(
      "lm_head", format_of(renamed("lm_head", renames), scheme.covers_logits ? scheme.format : WeightFormat()));
  model.logits = model.ties_embeddings ? WeightFormat() : logits;
  kept.refuse_unmatched(std::ssize(model.layers));
  for (const auto& [format, modules] : listed) modules.refuse_unmatched(std::ssize(model.layers));
  if (!scheme.cache_type.empty()) model.cache_type = scheme.cache_type;
}

void quantise_as_asked(Model& model, const Storage& storage) {
  std::string weights = storage.weights;
  if (storage.dtype && !is_wide_float(*storage.dtype)) weights = name_of(*storage.dtype);
  const std::string& experts = storage.experts.empty() ? weights : storage.experts;
  for (Layer& layer : model.layers) {
    for (const auto& [projection, module] : kModules)
      if (const std::string& name = is_routed(projection) ? experts : weights; !name.empty())
        layer.formats[projection] = projection == Projection::key_expansion ? WeightFormat() : format_named(name);
    for (LayerMatrix& matrix : layer.matrices)
      if (!weights.empty() && !matrix.module.empty()) matrix.format = format_named(weights);
  }
  if (storage.cache.empty()) return;
  const WeightFormat cache = format_named(storage.cache);
  if (cache.scale_bytes > 0) fail("a KV cache cannot be `{}`; it may be bfloat16, float16, fp8 or int8", storage.cache);
  model.cache_type = cache.type;
}

}  // namespace kw::perfdb
