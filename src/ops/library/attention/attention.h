// What the attention operators share.
#pragma once

#include "ops/library/library.h"

namespace kw::ops {

/// Longer than any sequence, and short enough to add to a position.
inline constexpr int64_t kNoLimit = int64_t{1} << 60;

/// Query i sees keys from i + shift - before to i + shift + after. The shift is 0, or aligns the last of each.
struct Band {
  int64_t before = kNoLimit;
  int64_t after = kNoLimit;
  bool aligns_ends = false;
};

/// Tensors of queries are [batch, kv_head, position, head in its group, channel]. Those of keys are
/// [batch or block, kv_head, position, channel]. Packed sequences share a batch of 1, and their lengths are running
/// totals.
struct Attention {
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor out;
  std::optional<Tensor> query_rope{};
  std::optional<Tensor> key_rope{};
  std::optional<Tensor> lse{};
  std::optional<Tensor> mask{};  ///< As a tensor of queries, with a channel for each key.
  std::optional<Tensor> query_lengths{};
  std::optional<Tensor> key_lengths{};
  std::optional<Tensor> block_table{};
  std::optional<Tensor> key_scale{};  ///< [kv_head], if the keys and the values are codes.
  std::optional<Tensor> value_scale{};
  bool is_packed = false;
  Band band{};
  double scale = 1;
  const char* key_lengths_name = "actual_seq_lengths_kv";  ///< For errors.
};

void attend(Invocation& call, const Attention& attention);

/// The attribute `scale`, or else the default for heads of this width.
double scale_of(const Settings& settings, int64_t width);

/// Adds a launch that fails unless a square matrix is nonzero above its diagonal, and only there.
void require_causal_template(Invocation& call, const Tensor& mask);

/// Beside bfloat16 values the weights are rounded to it, since some CPUs multiply that twice as fast.
/// On a GPU float16 is so much faster than float32 that weights are scaled, and rounded to it.
Value weigh_values(const Value& weights, const Value& values, const Value& addend, bool keeps_float16);

struct ScoreTile {
  int64_t rows;
  int64_t keys;
};
/// The most rows and keys to take at once, where so many rows share their keys.
ScoreTile largest_score_tile(const Invocation& call, DType dtype, int64_t rows, int64_t value_width);

/// Whether values are multiplied by so many rows of weights in float32 anyway, so that the weights need no rounding.
bool widens_values(const TargetInfo& target, int64_t rows);

/// The sums of the weights, and of the weighted values, both relative to the largest score so far.
struct OnlineSoftmax {
  OnlineSoftmax(Builder& k, const Dim& rows, int64_t channels, bool is_for_gpu);
  /// Gives the weights of more keys. The caller adds their values to `weighted`.
  Value add(const Value& scores);
  /// 0 for a row that has seen no key.
  Value average() const { return where(total == 0, 0, weighted * (1 / total)); }

  Value largest;
  Value total;
  Value weighted;
  bool is_for_gpu;
};

/// What a selected attention kernel is specialised for. Batch sizes, lengths and the choice of blocks are not.
struct SelectedShape {
  int64_t heads;
  int64_t kv_heads;
  int64_t latent;  ///< d
  int64_t rotary;  ///< r
  int64_t block_size;
  int64_t page_size;
};

Kernel selected_attention_kernel(DType dtype, SelectedShape shape, int64_t keys_at_once = 128, bool is_for_gpu = false);

/// Merges lists of results over disjoint keys.
void merge_kernel(Builder& k, const Parameters& p, Capacity capacity);

void fused_attention_reference(Reference& r);
void attention_update_reference(Reference& r);

/// Distinct blocks of the input `key`.
void fill_block_table(const Tensor& table, Generator& g);
/// Some channels get a mean. Their averages then stand clear of the noise of the weights' rounding, and show how the
/// weights are normalised and the result is rounded.
void add_means(const Tensor& values, int64_t width, Random& random);
/// Queries whose weights are flat or peaked, and whose scores all lie where exp overflows, or underflows. The names are
/// those of the queries, the keys and the rotary queries.
void vary_scores(const NamedTensors& inputs, const std::array<const char*, 3>& names, int64_t width, int64_t channels,
                 double scale);
HardenFunction harden_fused_attention, harden_latent_attention, harden_lengths, harden_attention_parts;

}  // namespace kw::ops
