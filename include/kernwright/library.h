// The operators of docs/reference.md that ops.h does not have, under the names that it gives to their tensors and
// attributes. Inputs come first, and then outputs. An optional output is made if it is given.
#pragma once

#include <optional>
#include <string>

#include "kernwright/ops.h"

namespace kw::ops {

// Matrix products.

void linear(const Tensor& x, const Tensor& weight, const Tensor& y, const Options& options = {});

struct BatchMatmulAttributes {
  bool transpose_b = false;
};
void batch_matmul(const Tensor& a, const Tensor& b, const Tensor& y, const BatchMatmulAttributes& attributes = {},
                  const Options& options = {});

struct TransposeBatchMatmulAttributes {
  Shape perm_x1{0, 1, 2};
  Shape perm_x2{0, 1, 2};
  Shape perm_y{1, 0, 2};
};
void transpose_batch_matmul(const Tensor& a, const Tensor& b, const Tensor& y,
                            const TransposeBatchMatmulAttributes& attributes = {}, const Options& options = {});

struct QuantMatmulAttributes {
  std::optional<Tensor> bias{};
  std::optional<Tensor> pertoken_scale{};
};
void quant_matmul(const Tensor& x, const Tensor& weight, const Tensor& scale, const Tensor& y,
                  const QuantMatmulAttributes& attributes = {}, const Options& options = {});

struct GroupedMatmulAttributes {
  int group_list_type = 0;
  std::optional<Tensor> scale{};
  std::optional<Tensor> per_token_scale{};
  std::optional<Tensor> bias{};
};
void grouped_matmul(const Tensor& x, const Tensor& weight, const Tensor& group_list, const Tensor& y,
                    const GroupedMatmulAttributes& attributes = {}, const Options& options = {});

// Elementwise. The inputs broadcast.

void add(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options = {});
void mul(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options = {});
void sub(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options = {});
void real_div(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options = {});
void floor_div(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options = {});
void floor_mod(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options = {});
void equal(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options = {});
void not_equal(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options = {});
void greater_equal(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options = {});
void less(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options = {});
void logical_and(const Tensor& a, const Tensor& b, const Tensor& y, const Options& options = {});
void masked_fill(const Tensor& x, const Tensor& mask, double value, const Tensor& y, const Options& options = {});
void muls_add(const Tensor& a, const Tensor& b, double scale, const Tensor& y, const Options& options = {});
void muls(const Tensor& x, double value, const Tensor& y, const Options& options = {});
void cast(const Tensor& x, const Tensor& y, const Options& options = {});
void zeros_like(const Tensor& x, const Tensor& y, const Options& options = {});
void fill(double value, const Tensor& y, const Options& options = {});
void log(const Tensor& x, const Tensor& y, const Options& options = {});
void logical_not(const Tensor& x, const Tensor& y, const Options& options = {});
void neg(const Tensor& x, const Tensor& y, const Options& options = {});

// Along axes. A sum keeps them if `y` has as many as `x`.

void softmax(const Tensor& x, const Shape& axes, const Tensor& y, const Options& options = {});

struct CumsumAttributes {
  int axis = -1;
  bool exclusive = false;
  bool reverse = false;
};
void cumsum(const Tensor& x, const Tensor& y, const CumsumAttributes& attributes = {}, const Options& options = {});
void reduce_sum(const Tensor& x, const Shape& axes, const Tensor& y, const Options& options = {});

struct SortAttributes {
  int axis = -1;
  bool descending = false;
};
void sort(const Tensor& x, const Tensor& y, const Tensor& indices, const SortAttributes& attributes = {},
          const Options& options = {});
void argmax(const Tensor& x, int axis, const Tensor& y, const Options& options = {});

// Norms, quantisers and SwiGLU.

struct RmsNormAttributes {
  double epsilon = 1e-6;
  std::optional<Tensor> rstd{};
};
void rms_norm(const Tensor& x, const Tensor& gamma, const Tensor& y, const RmsNormAttributes& attributes = {},
              const Options& options = {});

struct AddRmsNormAttributes {
  double epsilon = 1e-6;
  std::optional<Tensor> beta{};
  std::optional<Tensor> rstd{};
};
void add_rms_norm(const Tensor& x1, const Tensor& x2, const Tensor& gamma, const Tensor& y, const Tensor& x,
                  const AddRmsNormAttributes& attributes = {}, const Options& options = {});
void inplace_add_rms_norm(const Tensor& x1, const Tensor& x2, const Tensor& gamma,
                          const RmsNormAttributes& attributes = {}, const Options& options = {});

struct AddRmsNormQuantAttributes {
  double epsilon = 1e-6;
  std::optional<Tensor> smooth1{};
  std::optional<Tensor> smooth2{};
  std::optional<Tensor> beta{};
  std::optional<Tensor> y2{};
  std::optional<Tensor> scale2{};
};
void add_rms_norm_dynamic_quant(const Tensor& x1, const Tensor& x2, const Tensor& gamma, const Tensor& y1,
                                const Tensor& x, const Tensor& scale1, const AddRmsNormQuantAttributes& attributes = {},
                                const Options& options = {});

struct AscendQuantAttributes {
  std::optional<Tensor> offset{};
  bool sqrt_mode = false;
  std::string round_mode = "round";
  int axis = -1;
};
void ascend_quant(const Tensor& x, const Tensor& scale, const Tensor& y, const AscendQuantAttributes& attributes = {},
                  const Options& options = {});

struct DynamicQuantAttributes {
  std::optional<Tensor> smooth{};
};
void dynamic_quant(const Tensor& x, const Tensor& y, const Tensor& scale, const DynamicQuantAttributes& attributes = {},
                   const Options& options = {});
void swiglu(const Tensor& x, int dim, const Tensor& y, const Options& options = {});

// Rotary embeddings.

void interleave_rope(const Tensor& x, const Tensor& cos, const Tensor& sin, const Tensor& y,
                     const Options& options = {});

struct RopeAttributes {
  bool is_neox_style = true;
};
void rope(const Tensor& q, const Tensor& k, const Tensor& table, const Tensor& positions,
          const RopeAttributes& attributes = {}, const Options& options = {});

struct SplitQkvAttributes {
  std::optional<Tensor> q_bias{};
  std::optional<Tensor> k_bias{};
};
void split_qkv_rms_norm_rope(const Tensor& qkv, const Tensor& q_weight, const Tensor& k_weight, const Tensor& table,
                             const Tensor& positions, int64_t num_heads, int64_t num_kv_heads, double eps,
                             const Tensor& q, const Tensor& k, const Tensor& v,
                             const SplitQkvAttributes& attributes = {}, const Options& options = {});

struct KvCacheAttributes {
  double epsilon = 1e-5;
  std::optional<Tensor> k_rope{};
  std::optional<Tensor> c_kv{};
};
void kv_rms_norm_rope_cache(const Tensor& kv, const Tensor& gamma, const Tensor& cos, const Tensor& sin,
                            const Tensor& index, const Tensor& k_cache, const Tensor& ckv_cache,
                            const KvCacheAttributes& attributes = {}, const Options& options = {});

// Attention.

struct FusedAttentionAttributes {
  std::string input_layout = "BSH";
  std::optional<int64_t> num_heads{};
  int64_t num_key_value_heads = 0;
  double scale = 1;
  int sparse_mode = 0;
  int64_t pre_tokens = INT32_MAX;
  int64_t next_tokens = INT32_MAX;
  std::optional<Tensor> atten_mask{};
  std::optional<Tensor> actual_seq_lengths{};
  std::optional<Tensor> actual_seq_lengths_kv{};
  std::optional<Tensor> block_table{};
  std::optional<Tensor> query_rope{};
  std::optional<Tensor> key_rope{};
  std::optional<Tensor> softmax_lse{};
};
void fused_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& attention_out,
                     const FusedAttentionAttributes& attributes = {}, const Options& options = {});

struct AttentionUpdateAttributes {
  std::optional<Tensor> merged_lse{};
};
void attention_update(const std::vector<Tensor>& lse, const std::vector<Tensor>& out, const Tensor& merged,
                      const AttentionUpdateAttributes& attributes = {}, const Options& options = {});

struct CompressCacheAttributes {
  int64_t stride = 16;
  int64_t page_size = 128;
  std::optional<int64_t> new_tokens{};
};
void compress_cache(const Tensor& kv_cache, const Tensor& weights, const Tensor& seq_lens, const Tensor& block_table,
                    const Tensor& compressed, const CompressCacheAttributes& attributes = {},
                    const Options& options = {});

struct CompressedAttentionAttributes {
  std::optional<double> scale{};
  int64_t stride = 16;
  int64_t compressed_size = 32;
  int64_t block_size = 64;
  int64_t front = 1;
  int64_t near = 2;
};
void compressed_attention(const Tensor& q, const Tensor& q_rope, const Tensor& kv, const Tensor& rope,
                          const Tensor& seq_lens, const Tensor& out, const Tensor& indices,
                          const CompressedAttentionAttributes& attributes = {}, const Options& options = {});

struct WindowAttentionAttributes {
  std::optional<double> scale{};
  int64_t window = 512;
  int64_t page_size = 128;
};
void window_attention(const Tensor& q, const Tensor& q_rope, const Tensor& kv_cache, const Tensor& rope_cache,
                      const Tensor& seq_lens, const Tensor& block_table, const Tensor& out,
                      const WindowAttentionAttributes& attributes = {}, const Options& options = {});
void gate_branches(const Tensor& gates, const Tensor& compressed, const Tensor& selected, const Tensor& window,
                   const Tensor& y, const Options& options = {});

// Indexing and movement. The shape of `y` stands for the attributes that give it.

void tensor_move(const Tensor& x, const Tensor& y, const Options& options = {});
void gather(const Tensor& x, const Tensor& indices, int axis, const Tensor& y, const Options& options = {});
void index(const Tensor& x, const Tensor& indices, const Tensor& y, const Options& options = {});

struct LinearIndexAttributes {
  int axis = -1;
  bool combine = false;
};
void linear_index(const Tensor& x, const Shape& target_shape, const Tensor& y,
                  const LinearIndexAttributes& attributes = {}, const Options& options = {});
void slice(const Tensor& x, const Shape& offsets, const Tensor& y, const Options& options = {});
void transpose(const Tensor& x, const Shape& perm, const Tensor& y, const Options& options = {});
void as_strided(const Tensor& x, const Shape& stride, int64_t storage_offset, const Tensor& y,
                const Options& options = {});
void broadcast_to(const Tensor& x, const Tensor& y, const Options& options = {});
void concat(const std::vector<Tensor>& x, int concat_dim, const Tensor& y, const Options& options = {});
void pack(const std::vector<Tensor>& x, int axis, const Tensor& y, const Options& options = {});
void tile(const Tensor& x, const Shape& multiples, const Tensor& y, const Options& options = {});
void pad(const Tensor& x, const Shape& paddings, double value, const Tensor& y, const Options& options = {});

// Sampling and the paged cache.

struct SamplingAttributes {
  std::optional<Tensor> p{};
  std::optional<Tensor> k{};
};
void apply_top_k_top_p(const Tensor& sorted_value, const Tensor& sorted_indices, const Tensor& y,
                       const SamplingAttributes& attributes = {}, const Options& options = {});
void reshape_and_cache(const Tensor& key, const Tensor& value, const Tensor& key_cache, const Tensor& value_cache,
                       const Tensor& slot_mapping, const Options& options = {});

struct PagedCacheLoadAttributes {
  std::optional<Tensor> seq_starts{};
};
void paged_cache_load(const Tensor& key_cache, const Tensor& value_cache, const Tensor& block_table,
                      const Tensor& context_lens, const Tensor& key, const Tensor& value,
                      const PagedCacheLoadAttributes& attributes = {}, const Options& options = {});

// Mixture of experts.

void grouped_matmul_swiglu_quant(const Tensor& x, const Tensor& weight, const Tensor& weight_scale,
                                 const Tensor& x_scale, const Tensor& group_list, const Tensor& y,
                                 const Tensor& y_scale, const Options& options = {});
void dispatch_ffn_combine(const Tensor& x, const Tensor& w1, const Tensor& w2, const Tensor& expert_idx,
                          const Tensor& scale1, const Tensor& scale2, const Tensor& probs, const Tensor& y,
                          const Tensor& expert_token_nums, const Options& options = {});

struct GatingAttributes {
  std::optional<Tensor> bias{};
  int64_t group_count = 1;
  int64_t k_group = 1;
  int group_select_mode = 0;
  int norm_type = 0;
  bool renorm = false;
  double routed_scaling_factor = 1;
  double eps = 1e-20;
  std::optional<Tensor> norm_out{};
};
void moe_gating_top_k(const Tensor& x, const Tensor& y, const Tensor& expert_idx,
                      const GatingAttributes& attributes = {}, const Options& options = {});

}  // namespace kw::ops
