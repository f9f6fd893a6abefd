// The tables of NVIDIA's AIConfigurator. Their times are in milliseconds, and their heads are those of one device.
#include <map>

#include "numeric/dtype.h"
#include "perfdb/grid/generators.h"
#include "perfdb/grid/launch_rows.h"
#include "perfdb/grid/model_steps.h"
#include "perfdb/import/readers.h"
#include "perfdb/model/hybrid_families.h"
#include "perfdb/predict/workload.h"
#include "support/fail.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

/// Why a row cannot become one of ours.
struct LeftOut {
  std::string reason;
};

using Converted = std::pair<std::string, Row>;

/// Its names for types, and for pairs of them, with ours.
WeightFormat format_in(const Row& row, const char* column) {
  static const std::map<std::string, std::string> names{{"bfloat16", "none"},
                                                        {"float16", "none"},
                                                        {"fp8", "fp8"},
                                                        {"fp8_e4m3", "fp8"},
                                                        {"fp8_block", "fp8_block"},
                                                        {"sq", "int8"},
                                                        {"int8", "int8"},
                                                        {"int4_wo", "int4"},
                                                        {"nvfp4", "nvfp4"},
                                                        {"w4a16_mxfp4", "mxfp4"},
                                                        {"w4a8_mxfp4_mxfp8", "mxfp4_fp8"}};
  if (row[column].empty()) fail("it has no `{}`", column);
  const std::string& name = row[column];
  if (name == "int8_wo") return {"INT8"};
  if (name == "w4afp8") return {"INT4", profiler_name(f8e4m3)};
  if (!names.contains(name)) throw LeftOut{fmt::format("the type `{:.40}`", name)};
  return format_named(names.at(name));
}

DType floats_in(const Row& row, const char* column) { return row[column] == "float16" ? f16 : bf16; }

std::string type_in(const Row& row, const char* column) {
  const std::string type = format_in(row, column).type;
  return type.empty() ? profiler_name(floats_in(row, column)) : type;
}

Converted gemm(const Row& row) {
  return {kLinearKernel, linear_row(size_in(row, "m"), size_in(row, "n"), size_in(row, "k"),
                                    format_in(row, "gemm_dtype"), floats_in(row, "gemm_dtype"))};
}

/// Its batch, queries and keys, and whether they are paged.
AttentionRow lengths_of(const Row& row) {
  const bool decodes = row["op_name"].find("generation") != std::string::npos;
  const int64_t queries = size_in(row, "isl"), keys = queries + size_in(row, "step", 0);
  if (!decodes && queries == 1) throw LeftOut{"prompts of one token"};
  return {.batch = size_in(row, "batch_size"),
          .queries = {queries},
          .keys = {keys},
          .heads = size_in(row, "num_heads"),
          .kv_heads = 1,
          .key_width = 0,
          .value_width = 0,
          .rope_width = 0,
          .page = decodes ? kPage : 0,
          .layout = "TND",
          .sparse_mode = 3,
          .lengths_are_guessed = false};
}

Converted attention(const Row& row) {
  AttentionRow it = lengths_of(row);
  if (row.has("beam_width") && size_in(row, "beam_width") > 1) throw LeftOut{"beam search"};
  it.kv_heads = size_in(row, "num_key_value_heads", 0) > 0 ? size_in(row, "num_key_value_heads") : it.heads;
  it.key_width = it.value_width = size_in(row, "head_dim");
  it.window = row.has("window_size") ? size_in(row, "window_size", 0) : 0;
  if (it.heads % it.kv_heads != 0) throw LeftOut{"heads that their KV heads do not divide"};
  return {kAttentionKernel, short_attention_row(it, type_in(row, "attn_dtype"), type_in(row, "kv_cache_dtype"))};
}

// The tables of latent attention name no sizes but the heads. They are DeepSeek-V3's.
constexpr int64_t kRank = 512, kRope = 64, kHeadSize = 128;

Converted latent_attention(const Row& row) {
  AttentionRow it = lengths_of(row);
  if (it.page == 0) {
    std::tie(it.kv_heads, it.key_width, it.value_width) = std::tuple(it.heads, kHeadSize + kRope, kHeadSize);
    return {kAttentionKernel, short_attention_row(it, type_in(row, "mla_dtype"), type_in(row, "kv_cache_dtype"))};
  }
  if (it.batch > kMostSequences) fail("`batch_size` may be {} at most", kMostSequences);
  it.key_width = it.value_width = kRank;
  std::tie(it.rope_width, it.layout, it.sparse_mode) = std::tuple(kRope, "BNSD_NBSD", 0);
  return {kAttentionKernel, with_cache_type(attention_row(it, "AIConfigurator"), type_in(row, "kv_cache_dtype"))};
}

Converted latent_product(const Row& row) {
  const int64_t tokens = size_in(row, "num_tokens"), heads = size_in(row, "num_heads");
  const auto [k, n] = row["op_name"] == "mla_gen_pre" ? std::pair(kHeadSize, kRank) : std::pair(kRank, kHeadSize);
  return {"TransposeBatchMatMul",
          typed_row({{heads, tokens, k}, {heads, k, n}}, {{tokens, heads, n}}, type_in(row, "bmm_dtype"))};
}

Converted attention_module(const Row& row) {
  // Each architecture's table is of the model whose sizes are that family's defaults.
  static const auto models = [] {
    std::map<std::string, Model> all;
    for (const auto& [architecture, type] : {std::pair("DeepseekV3ForCausalLM", "deepseek_v3"),
                                             {"DeepseekV32ForCausalLM", "deepseek_v32"},
                                             {"GlmMoeDsaForCausalLM", "glm_moe_dsa"}})
      all.emplace(architecture, default_model(type));
    return all;
  }();
  const auto model = models.find(row["architecture"]);
  if (model == models.end()) throw LeftOut{fmt::format("the attention of {:.60}", row["architecture"])};
  Layer layer = model->second.layers[0];
  if (row["op_name"].ends_with("skip_indexer")) layer.indexer.reset();
  const AttentionRow it = lengths_of(row);
  return {
      kernel_in_phase(kModuleKernel, it.page > 0),
      module_row(model->second.hidden, layer, it, format_in(row, "gemm_type"), type_in(row, "kv_cache_dtype"), bf16)};
}

Converted experts(const Row& row) {
  const int64_t count = size_in(row, "num_experts");
  const ExpertLayer layer{size_in(row, "num_tokens"),
                          size_in(row, "hidden_size"),
                          ceil_div(size_in(row, "inter_size"), size_in(row, "moe_tp_size")),
                          ceil_div(count, size_in(row, "moe_ep_size")),
                          count,
                          size_in(row, "topk")};
  Row converted = expert_layer_row(layer, format_in(row, "moe_dtype"), floats_in(row, "moe_dtype"));
  converted.set(column::kRouting, row["distribution"]);
  return {kExpertLayerKernel, std::move(converted)};
}

Converted collective(const Row& row) {
  static const std::map<std::string, std::string> kernels{{"all_reduce", "hcom_allReduce_"},
                                                          {"all_gather", "hcom_allGather_"},
                                                          {"reduce_scatter", "hcom_reduceScatter_"},
                                                          {"alltoall", "hcom_alltoall_"}};
  const char* type_column = row.has("nccl_dtype") ? "nccl_dtype" : "allreduce_dtype";
  const std::string type = row[type_column] == "half" ? profiler_name(f16) : type_in(row, type_column);
  const int64_t devices = size_in(row, "num_gpus");
  // It counts what an all-gather gives, where we count what it takes.
  const int64_t elements = ceil_div(size_in(row, "message_size"), row["op_name"] == "all_gather" ? devices : 1);
  Row converted = collective_row(elements * static_cast<int64_t>(element_bytes(type)), devices, type);
  converted.set(column::kTier, "1");
  // Serving engines decode inside CUDA graphs, where the host's share of these times falls away.
  return {kernels.at(row["op_name"]) + (row["backend"].ends_with("eager") ? "eager" : ""), std::move(converted)};
}

Converted gated_delta_rule(const Row& row) {
  const std::string& source = row["kernel_source"];
  const int64_t key_heads = size_in(row, "num_k_heads"), key_size = size_in(row, "head_k_dim");
  const int64_t heads = size_in(row, "num_v_heads"), size = size_in(row, "head_v_dim");
  if (Slot{{heads, size}}.elements() + Slot{{key_heads, key_size}}.elements() > 0x1p40)
    fail("it has too many channels");
  const Recurrence it{kGatedDeltaRule,        heads, key_heads, key_size, size, 2 * key_heads * key_size + heads * size,
                      size_in(row, "d_conv"), f32};
  const bool decodes = row["phase"] == "generation";
  if (!decodes && row["phase"] != "context") throw LeftOut{fmt::format("the phase `{:.40}`", row["phase"])};
  const int64_t batch = size_in(row, "batch_size"), length = decodes ? 1 : size_in(row, "seq_len");
  if (source.starts_with("causal_conv1d"))
    return {kernel_in_phase(kConvolutionKernel, decodes), convolution_row(it, batch, length, bf16)};
  if (source.find("delta_rule") == std::string::npos) throw LeftOut{fmt::format("the kernel `{:.60}`", source)};
  return {kernel_in_phase(kGatedDeltaRule, decodes), recurrence_row(it, batch, length, bf16)};
}

/// Such as "vllm-0.24.0". The oldest tables of NCCL have no version.
std::string software_of(const Row& row) {
  const std::string& version = row["version"];
  if (row["kernel_source"] == "NCCL") return version.empty() ? "nccl" : "nccl-" + version;
  if (row["framework"].empty() || version.empty()) fail("it must have a `framework` and a `version`");
  return folded(row["framework"]) + "-" + version;
}

}  // namespace

bool is_aiconfigurator_column(const std::string& column) { return in_lower_case(column) == "kernel_source"; }

FileSummary read_aiconfigurator(const CsvFile& file, const VersionedSink& take) {
  static const std::map<std::string, Converted (*)(const Row&)> converters{
      {"gemm", gemm},
      {"context_attention", attention},
      {"generation_attention", attention},
      {"mla_context", latent_attention},
      {"mla_generation", latent_attention},
      {"mla_gen_pre", latent_product},
      {"mla_gen_post", latent_product},
      {"mla_context_module", attention_module},
      {"mla_generation_module", attention_module},
      {"dsa_context_module", attention_module},
      {"dsa_generation_module", attention_module},
      {"dsa_context_module_skip_indexer", attention_module},
      {"dsa_generation_module_skip_indexer", attention_module},
      {"moe", experts},
      {"all_reduce", collective},
      {"all_gather", collective},
      {"reduce_scatter", collective},
      {"alltoall", collective},
      {"gdn", gated_delta_rule}};
  FileSummary summary;
  file.for_each_row([&](Row& row) {
    lower_names(row);
    if (row["op_name"].empty()) fail("it has no `op_name`");
    try {
      const auto converter = converters.find(row["op_name"]);
      if (converter == converters.end())
        throw LeftOut{fmt::format("`{:.60}`, which has no kernel type", row["op_name"])};
      auto [kernel, converted] = converter->second(row);
      converted.set(column::kAverage, microseconds_in(row, "latency"));
      take(table_name(kernel, Workload(kernel, converted)), converted, software_of(row));
    } catch (const LeftOut& left_out) {
      ++summary.left_out[left_out.reason];
    }
  });
  return summary;
}

}  // namespace kw::perfdb
