// The library's C++ functions. Each names its arguments, and hands them to its entry in the registry.
#include <fmt/format.h>

#include "kernwright/library.h"
#include "ops/framework/plan_cache.h"

namespace kw::ops {
namespace {

/// A tensor, a list of them, or an attribute as text.
struct Named {
  Named(const char* name, const Tensor& value) : name(name), tensor(&value) {}
  Named(const char* name, const std::optional<Tensor>& value) : name(name), tensor(value ? &*value : nullptr) {}
  Named(const char* name, const std::vector<Tensor>& value) : name(name), list(&value) {}
  Named(const char* name, std::string value) : name(name), text(std::move(value)) {}
  Named(const char* name, const Shape& value) : name(name), text(fmt::format("[{}]", fmt::join(value, ","))) {}
  Named(const char* name, DType value) : name(name), text(name_of(value)) {}
  Named(const char* name, std::integral auto value) : name(name), text(std::to_string(value)) {}
  /// Whole numbers are written in full, since an integer type may have to read them.
  Named(const char* name, double value)
      : name(name), text(value == std::floor(value) ? fmt::format("{:.0f}", value) : fmt::to_string(value)) {}
  template <typename Number>
  Named(const char* name, const std::optional<Number>& value)
      : name(name), text(value ? std::optional(fmt::to_string(*value)) : std::nullopt) {}

  const char* name;
  const Tensor* tensor = nullptr;
  const std::vector<Tensor>* list = nullptr;
  std::optional<std::string> text{};
};

void call(std::string_view name, std::initializer_list<Named> arguments, const Options& options) {
  Arguments all;
  all.tensors.reserve(arguments.size());
  for (const Named& argument : arguments) {
    if (argument.tensor != nullptr) all.tensors.emplace_back(argument.name, *argument.tensor);
    if (argument.text) all.attributes.emplace_back(argument.name, *argument.text);
    for (size_t i = 0; argument.list != nullptr && i < argument.list->size(); ++i)
      all.tensors.emplace_back(argument.name + std::to_string(i), (*argument.list)[i]);
  }
  run(*find_operator(name), all, options);
}

int64_t last_size(const Tensor& tensor) { return tensor.shape().empty() ? 0 : tensor.shape().back(); }

}  // namespace

void linear(const Tensor& x, const Tensor& weight, const Tensor& y, const Options& options) {
  call("linear", {{"x", x}, {"weight", weight}, {"y", y}}, options);
}

void batch_matmul(const Tensor& a, const Tensor& b, const Tensor& y, const BatchMatmulAttributes& attributes,
                  const Options& options) {
  call("batch_matmul", {{"a", a}, {"b", b}, {"y", y}, {"transpose_b", attributes.transpose_b}}, options);
}

void transpose_batch_matmul(const Tensor& a, const Tensor& b, const Tensor& y,
                            const TransposeBatchMatmulAttributes& attributes, const Options& options) {
  call("transpose_batch_matmul",
       {{"a", a},
        {"b", b},
        {"y", y},
        {"perm_x1", attributes.perm_x1},
        {"perm_x2", attributes.perm_x2},
        {"perm_y", attributes.perm_y}},
       options);
}

void quant_matmul(const Tensor& x, const Tensor& weight, const Tensor& scale, const Tensor& y,
                  const QuantMatmulAttributes& attributes, const Options& options) {
  call("quant_matmul",
       {{"x", x},
        {"weight", weight},
        {"scale", scale},
        {"y", y},
        {"bias", attributes.bias},
        {"pertoken_scale", attributes.pertoken_scale},
        {"out_dtype", y.dtype()}},
       options);
}

void grouped_matmul(const Tensor& x, const Tensor& weight, const Tensor& group_list, const Tensor& y,
                    const GroupedMatmulAttributes& attributes, const Options& options) {
  call("grouped_matmul",
       {{"x", x},
        {"weight", weight},
        {"group_list", group_list},
        {"y", y},
        {"group_list_type", attributes.group_list_type},
        {"scale", attributes.scale},
        {"per_token_scale", attributes.per_token_scale},
        {"bias", attributes.bias},
        {"out_dtype", y.dtype()}},
       options);
}

void add(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options) {
  call("add", {{"a", a}, {"b", b}, {"y", y}}, options);
}

void mul(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options) {
  call("mul", {{"a", a}, {"b", b}, {"y", y}}, options);
}

void sub(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options) {
  call("sub", {{"a", a}, {"b", b}, {"y", y}}, options);
}

void real_div(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options) {
  call("real_div", {{"a", a}, {"b", b}, {"y", y}}, options);
}

void floor_div(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options) {
  call("floor_div", {{"a", a}, {"b", b}, {"y", y}}, options);
}

void floor_mod(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options) {
  call("floor_mod", {{"a", a}, {"b", b}, {"y", y}}, options);
}

void equal(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options) {
  call("equal", {{"a", a}, {"b", b}, {"y", y}}, options);
}

void not_equal(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options) {
  call("not_equal", {{"a", a}, {"b", b}, {"y", y}}, options);
}

void greater_equal(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options) {
  call("greater_equal", {{"a", a}, {"b", b}, {"y", y}}, options);
}

void less(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options) {
  call("less", {{"a", a}, {"b", b}, {"y", y}}, options);
}

void logical_and(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options) {
  call("logical_and", {{"a", a}, {"b", b}, {"y", y}}, options);
}

void masked_fill(const Tensor& x, const Tensor& mask, double value, const Tensor& y, const Options& options) {
  call("masked_fill", {{"x", x}, {"mask", mask}, {"value", value}, {"y", y}}, options);
}

void muls_add(const Tensor& a, const Tensor& b, double scale, const Tensor& y, const Options& options) {
  call("muls_add", {{"a", a}, {"b", b}, {"scale", scale}, {"y", y}}, options);
}

void muls(const Tensor& x, double value, const Tensor& y, const Options& options) {
  call("muls", {{"x", x}, {"value", value}, {"y", y}}, options);
}

void cast(const Tensor& x, const Tensor& y, const Options& options) {
  call("cast", {{"x", x}, {"y", y}, {"dst_type", y.dtype()}}, options);
}

void zeros_like(const Tensor& x, const Tensor& y, const Options& options) {
  call("zeros_like", {{"x", x}, {"y", y}}, options);
}

void fill(double value, const Tensor& y, const Options& options) {
  call("fill", {{"value", value}, {"y", y}, {"dims", y.shape()}, {"dtype", y.dtype()}}, options);
}

void log(const Tensor& x, const Tensor& y, const Options& options) { call("log", {{"x", x}, {"y", y}}, options); }

void logical_not(const Tensor& x, const Tensor& y, const Options& options) {
  call("logical_not", {{"x", x}, {"y", y}}, options);
}

void neg(const Tensor& x, const Tensor& y, const Options& options) { call("neg", {{"x", x}, {"y", y}}, options); }

void softmax(const Tensor& x, const Shape& axes, const Tensor& y, const Options& options) {
  call("softmax", {{"x", x}, {"axes", axes}, {"y", y}}, options);
}

void cumsum(const Tensor& x, const Tensor& y, const CumsumAttributes& attributes, const Options& options) {
  call("cumsum",
       {{"x", x},
        {"y", y},
        {"axis", attributes.axis},
        {"exclusive", attributes.exclusive},
        {"reverse", attributes.reverse}},
       options);
}

void reduce_sum(const Tensor& x, const Shape& axes, const Tensor& y, const Options& options) {
  call("reduce_sum", {{"x", x}, {"axes", axes}, {"y", y}, {"keep_dims", y.shape().size() == x.shape().size()}},
       options);
}

void sort(const Tensor& x, const Tensor& y, const Tensor& indices, const SortAttributes& attributes,
          const Options& options) {
  call("sort",
       {{"x", x}, {"y", y}, {"indices", indices}, {"axis", attributes.axis}, {"descending", attributes.descending}},
       options);
}

void argmax(const Tensor& x, int axis, const Tensor& y, const Options& options) {
  call("argmax", {{"x", x}, {"axis", axis}, {"y", y}, {"out_dtype", y.dtype()}}, options);
}

void rms_norm(const Tensor& x, const Tensor& gamma, const Tensor& y, const RmsNormAttributes& attributes,
              const Options& options) {
  call("rms_norm", {{"x", x}, {"gamma", gamma}, {"y", y}, {"epsilon", attributes.epsilon}, {"rstd", attributes.rstd}},
       options);
}

void add_rms_norm(const Tensor& x1, const Tensor& x2, const Tensor& gamma, const Tensor& y, const Tensor& x,
                  const AddRmsNormAttributes& attributes, const Options& options) {
  call("add_rms_norm",
       {{"x1", x1},
        {"x2", x2},
        {"gamma", gamma},
        {"y", y},
        {"x", x},
        {"epsilon", attributes.epsilon},
        {"beta", attributes.beta},
        {"rstd", attributes.rstd}},
       options);
}

void inplace_add_rms_norm(const Tensor& x1, const Tensor& x2, const Tensor& gamma, const RmsNormAttributes& attributes,
                          const Options& options) {
  call("inplace_add_rms_norm",
       {{"x1", x1}, {"x2", x2}, {"gamma", gamma}, {"epsilon", attributes.epsilon}, {"rstd", attributes.rstd}}, options);
}

void add_rms_norm_dynamic_quant(const Tensor& x1, const Tensor& x2, const Tensor& gamma, const Tensor& y1,
                                const Tensor& x, const Tensor& scale1, const AddRmsNormQuantAttributes& attributes,
                                const Options& options) {
  call("add_rms_norm_dynamic_quant",
       {{"x1", x1},
        {"x2", x2},
        {"gamma", gamma},
        {"y1", y1},
        {"x", x},
        {"scale1", scale1},
        {"epsilon", attributes.epsilon},
        {"smooth1", attributes.smooth1},
        {"smooth2", attributes.smooth2},
        {"beta", attributes.beta},
        {"y2", attributes.y2},
        {"scale2", attributes.scale2}},
       options);
}

void ascend_quant(const Tensor& x, const Tensor& scale, const Tensor& y, const AscendQuantAttributes& attributes,
                  const Options& options) {
  call("ascend_quant",
       {{"x", x},
        {"scale", scale},
        {"y", y},
        {"offset", attributes.offset},
        {"sqrt_mode", attributes.sqrt_mode},
        {"round_mode", attributes.round_mode},
        {"axis", attributes.axis}},
       options);
}

void dynamic_quant(const Tensor& x, const Tensor& y, const Tensor& scale, const DynamicQuantAttributes& attributes,
                   const Options& options) {
  call("dynamic_quant", {{"x", x}, {"y", y}, {"scale", scale}, {"smooth", attributes.smooth}}, options);
}

void swiglu(const Tensor& x, int dim, const Tensor& y, const Options& options) {
  call("swiglu", {{"x", x}, {"dim", dim}, {"y", y}}, options);
}

void interleave_rope(const Tensor& x, const Tensor& cos, const Tensor& sin, const Tensor& y, const Options& options) {
  call("interleave_rope", {{"x", x}, {"cos", cos}, {"sin", sin}, {"y", y}}, options);
}

void rope(const Tensor& q, const Tensor& k, const Tensor& table, const Tensor& positions,
          const RopeAttributes& attributes, const Options& options) {
  call("rope",
       {{"q", q}, {"k", k}, {"table", table}, {"positions", positions}, {"is_neox_style", attributes.is_neox_style}},
       options);
}

void split_qkv_rms_norm_rope(const Tensor& qkv, const Tensor& q_weight, const Tensor& k_weight, const Tensor& table,
                             const Tensor& positions, int64_t num_heads, int64_t num_kv_heads, double eps,
                             const Tensor& q, const Tensor& k, const Tensor& v, const SplitQkvAttributes& attributes,
                             const Options& options) {
  call("split_qkv_rms_norm_rope",
       {{"qkv", qkv},
        {"q_weight", q_weight},
        {"k_weight", k_weight},
        {"table", table},
        {"positions", positions},
        {"num_heads", num_heads},
        {"num_kv_heads", num_kv_heads},
        {"eps", eps},
        {"q", q},
        {"k", k},
        {"v", v},
        {"q_bias", attributes.q_bias},
        {"k_bias", attributes.k_bias}},
       options);
}

void kv_rms_norm_rope_cache(const Tensor& kv, const Tensor& gamma, const Tensor& cos, const Tensor& sin,
                            const Tensor& index, const Tensor& k_cache, const Tensor& ckv_cache,
                            const KvCacheAttributes& attributes, const Options& options) {
  call("kv_rms_norm_rope_cache",
       {{"kv", kv},
        {"gamma", gamma},
        {"cos", cos},
        {"sin", sin},
        {"index", index},
        {"k_cache", k_cache},
        {"ckv_cache", ckv_cache},
        {"epsilon", attributes.epsilon},
        {"k_rope", attributes.k_rope},
        {"c_kv", attributes.c_kv},
        {"is_output_kv", attributes.k_rope || attributes.c_kv}},
       options);
}

void fused_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& attention_out,
                     const FusedAttentionAttributes& attributes, const Options& options) {
  call("fused_attention",
       {{"query", query},
        {"key", key},
        {"value", value},
        {"attention_out", attention_out},
        {"input_layout", attributes.input_layout},
        {"num_heads", attributes.num_heads},
        {"num_key_value_heads", attributes.num_key_value_heads},
        {"scale", attributes.scale},
        {"sparse_mode", attributes.sparse_mode},
        {"pre_tokens", attributes.pre_tokens},
        {"next_tokens", attributes.next_tokens},
        {"atten_mask", attributes.atten_mask},
        {"actual_seq_lengths", attributes.actual_seq_lengths},
        {"actual_seq_lengths_kv", attributes.actual_seq_lengths_kv},
        {"block_table", attributes.block_table},
        {"query_rope", attributes.query_rope},
        {"key_rope", attributes.key_rope},
        {"softmax_lse", attributes.softmax_lse},
        {"softmax_lse_flag", attributes.softmax_lse.has_value()}},
       options);
}

void attention_update(const std::vector<Tensor>& lse, const std::vector<Tensor>& out, const Tensor& merged,
                      const AttentionUpdateAttributes& attributes, const Options& options) {
  call("attention_update",
       {{"lse", lse},
        {"out", out},
        {"merged", merged},
        {"merged_lse", attributes.merged_lse},
        {"update_type", attributes.merged_lse.has_value()}},
       options);
}

void compress_cache(const Tensor& kv_cache, const Tensor& weights, const Tensor& seq_lens, const Tensor& block_table,
                    const Tensor& compressed, const CompressCacheAttributes& attributes, const Options& options) {
  call("compress_cache",
       {{"kv_cache", kv_cache},
        {"weights", weights},
        {"seq_lens", seq_lens},
        {"block_table", block_table},
        {"compressed", compressed},
        {"stride", attributes.stride},
        {"page_size", attributes.page_size},
        {"new_tokens", attributes.new_tokens}},
       options);
}

void compressed_attention(const Tensor& q, const Tensor& q_rope, const Tensor& kv, const Tensor& rope,
                          const Tensor& seq_lens, const Tensor& out, const Tensor& indices,
                          const CompressedAttentionAttributes& attributes, const Options& options) {
  call("compressed_attention",
       {{"q", q},
        {"q_rope", q_rope},
        {"kv", kv},
        {"rope", rope},
        {"seq_lens", seq_lens},
        {"out", out},
        {"indices", indices},
        {"scale", attributes.scale},
        {"stride", attributes.stride},
        {"compressed_size", attributes.compressed_size},
        {"block_size", attributes.block_size},
        {"front", attributes.front},
        {"near", attributes.near},
        {"n", last_size(indices)}},
       options);
}

void window_attention(const Tensor& q, const Tensor& q_rope, const Tensor& kv_cache, const Tensor& rope_cache,
                      const Tensor& seq_lens, const Tensor& block_table, const Tensor& out,
                      const WindowAttentionAttributes& attributes, const Options& options) {
  call("window_attention",
       {{"q", q},
        {"q_rope", q_rope},
        {"kv_cache", kv_cache},
        {"rope_cache", rope_cache},
        {"seq_lens", seq_lens},
        {"block_table", block_table},
        {"out", out},
        {"scale", attributes.scale},
        {"window", attributes.window},
        {"page_size", attributes.page_size}},
       options);
}

void gate_branches(const Tensor& gates, const Tensor& compressed, const Tensor& selected, const Tensor& window,
                   const Tensor& y, const Options& options) {
  call("gate_branches",
       {{"gates", gates}, {"compressed", compressed}, {"selected", selected}, {"window", window}, {"y", y}}, options);
}

void tensor_move(const Tensor& x, const Tensor& y, const Options& options) {
  call("tensor_move", {{"x", x}, {"y", y}}, options);
}

void gather(const Tensor& x, const Tensor& indices, int axis, const Tensor& y, const Options& options) {
  call("gather", {{"x", x}, {"indices", indices}, {"axis", axis}, {"y", y}}, options);
}

void index(const Tensor& x, const Tensor& indices, const Tensor& y, const Options& options) {
  call("index", {{"x", x}, {"indices", indices}, {"y", y}}, options);
}

void linear_index(const Tensor& x, const Shape& target_shape, const Tensor& y, const LinearIndexAttributes& attributes,
                  const Options& options) {
  call("linear_index",
       {{"x", x}, {"target_shape", target_shape}, {"y", y}, {"axis", attributes.axis}, {"combine", attributes.combine}},
       options);
}

void slice(const Tensor& x, const Shape& offsets, const Tensor& y, const Options& options) {
  call("slice", {{"x", x}, {"offsets", offsets}, {"y", y}, {"size", y.shape()}}, options);
}

void transpose(const Tensor& x, const Shape& perm, const Tensor& y, const Options& options) {
  call("transpose", {{"x", x}, {"perm", perm}, {"y", y}}, options);
}

void as_strided(const Tensor& x, const Shape& stride, int64_t storage_offset, const Tensor& y, const Options& options) {
  call("as_strided", {{"x", x}, {"stride", stride}, {"storage_offset", storage_offset}, {"y", y}, {"size", y.shape()}},
       options);
}

void broadcast_to(const Tensor& x, const Tensor& y, const Options& options) {
  call("broadcast_to", {{"x", x}, {"y", y}, {"target_shape", y.shape()}}, options);
}

void concat(const std::vector<Tensor>& x, int concat_dim, const Tensor& y, const Options& options) {
  call("concat", {{"x", x}, {"concat_dim", concat_dim}, {"y", y}}, options);
}

void pack(const std::vector<Tensor>& x, int axis, const Tensor& y, const Options& options) {
  call("pack", {{"x", x}, {"axis", axis}, {"y", y}}, options);
}

void tile(const Tensor& x, const Shape& multiples, const Tensor& y, const Options& options) {
  call("tile", {{"x", x}, {"multiples", multiples}, {"y", y}}, options);
}

void pad(const Tensor& x, const Shape& paddings, double value, const Tensor& y, const Options& options) {
  call("pad", {{"x", x}, {"paddings", paddings}, {"value", value}, {"y", y}}, options);
}

void apply_top_k_top_p(const Tensor& sorted_value, const Tensor& sorted_indices, const Tensor& y,
                       const SamplingAttributes& attributes, const Options& options) {
  call("apply_top_k_top_p",
       {{"sorted_value", sorted_value},
        {"sorted_indices", sorted_indices},
        {"y", y},
        {"p", attributes.p},
        {"k", attributes.k}},
       options);
}

void reshape_and_cache(const Tensor& key, const Tensor& value, const Tensor& key_cache, const Tensor& value_cache,
                       const Tensor& slot_mapping, const Options& options) {
  call("reshape_and_cache",
       {{"key", key},
        {"value", value},
        {"key_cache", key_cache},
        {"value_cache", value_cache},
        {"slot_mapping", slot_mapping}},
       options);
}

void paged_cache_load(const Tensor& key_cache, const Tensor& value_cache, const Tensor& block_table,
                      const Tensor& context_lens, const Tensor& key, const Tensor& value,
                      const PagedCacheLoadAttributes& attributes, const Options& options) {
  call("paged_cache_load",
       {{"key_cache", key_cache},
        {"value_cache", value_cache},
        {"block_table", block_table},
        {"context_lens", context_lens},
        {"key", key},
        {"value", value},
        {"seq_starts", attributes.seq_starts}},
       options);
}

void grouped_matmul_swiglu_quant(const Tensor& x, const Tensor& weight, const Tensor& weight_scale,
                                 const Tensor& x_scale, const Tensor& group_list, const Tensor& y,
                                 const Tensor& y_scale, const Options& options) {
  call("grouped_matmul_swiglu_quant",
       {{"x", x},
        {"weight", weight},
        {"weight_scale", weight_scale},
        {"x_scale", x_scale},
        {"group_list", group_list},
        {"y", y},
        {"y_scale", y_scale}},
       options);
}

void dispatch_ffn_combine(const Tensor& x, const Tensor& w1, const Tensor& w2, const Tensor& expert_idx,
                          const Tensor& scale1, const Tensor& scale2, const Tensor& probs, const Tensor& y,
                          const Tensor& expert_token_nums, const Options& options) {
  call("dispatch_ffn_combine",
       {{"x", x},
        {"w1", w1},
        {"w2", w2},
        {"expert_idx", expert_idx},
        {"scale1", scale1},
        {"scale2", scale2},
        {"probs", probs},
        {"y", y},
        {"expert_token_nums", expert_token_nums}},
       options);
}

void moe_gating_top_k(const Tensor& x, const Tensor& y, const Tensor& expert_idx, const GatingAttributes& attributes,
                      const Options& options) {
  call("moe_gating_top_k",
       {{"x", x},
        {"y", y},
        {"expert_idx", expert_idx},
        {"bias", attributes.bias},
        {"group_count", attributes.group_count},
        {"k_group", attributes.k_group},
        {"group_select_mode", attributes.group_select_mode},
        {"norm_type", attributes.norm_type},
        {"renorm", attributes.renorm},
        {"routed_scaling_factor", attributes.routed_scaling_factor},
        {"eps", attributes.eps},
        {"norm_out", attributes.norm_out},
        {"k", last_size(y)},
        {"out_flag", attributes.norm_out.has_value()}},
       options);
}

}  // namespace kw::ops
