// The profiles of Microsoft's Vidur. A row has the times of several parts of a layer, in milliseconds and in float16.
#include "numeric/dtype.h"
#include "perfdb/grid/launch_rows.h"
#include "perfdb/import/readers.h"
#include "support/fail.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

constexpr std::string_view kTimes = "time_stats.", kMedian = ".median";

using Parts = std::map<std::string, std::pair<const char*, Row>>;

Row in_float16(const std::vector<Shape>& inputs, const std::vector<Shape>& outputs) {
  return typed_row(inputs, outputs, profiler_name(f16));
}

int64_t small_size_in(const Row& row, const char* column, int64_t least = 1) {
  constexpr int64_t kLargest = 1 << 24;
  if (size_in(row, column, least) > kLargest) fail("`{}` may be {} at most", column, kLargest);
  return size_in(row, column, least);
}

Parts parts_of_mlp(const Row& row) {
  const auto share = [&](const char* column) {
    return ceil_div(small_size_in(row, column), size_in(row, "num_tensor_parallel_workers"));
  };
  const std::string gated = folded(row["use_gated_mlp"]);
  if (gated != "true" && gated != "false")
    fail("`use_gated_mlp` is `{:.40}`, and not True or False", row["use_gated_mlp"]);
  const int64_t t = small_size_in(row, "num_tokens"), h = small_size_in(row, "n_embd"), d = h / size_in(row, "n_head");
  const int64_t heads = share("n_head"), kv_heads = share("n_kv_head"), width = share("n_expanded_embd");
  const int64_t up = gated == "true" ? 2 * width : width;
  const auto linear = [&](int64_t n, int64_t k) { return std::pair("MatMulV2", linear_row(t, n, k, {}, f16)); };
  // The models with an ungated feed-forward have LayerNorm.
  const auto norm = std::pair(gated == "true" ? "RmsNorm" : "LayerNormV3", in_float16({{t, h}, {h}}, {{t, h}}));
  const Shape q{t, heads, d}, k{t, kv_heads, d};
  Row embedding = in_float16({{share("vocab_size"), h}, {t}}, {{t, h}});
  embedding.set(column::kInputTypes, "FLOAT16;INT64");
  return {{"emb", {"GatherV2", embedding}},
          {"input_layernorm", norm},
          {"post_attention_layernorm", norm},
          {"attn_pre_proj", linear((heads + 2 * kv_heads) * d, h)},
          {"attn_rope", {"_triton_rope", in_float16({q, k, {std::max<int64_t>(t, 2048), d}}, {q, k})}},
          {"attn_post_proj", linear(h, heads * d)},
          {"mlp_up_proj", linear(up, h)},
          {"mlp_act", {gated == "true" ? "SwiGlu" : "Gelu", in_float16({{t, up}}, {{t, width}})}},
          {"mlp_down_proj", linear(h, width)},
          {"add", {"Add", in_float16({{t, h}, {t, h}}, {{t, h}})}}};
}

/// The phase that a row did not run has a time too, of an empty timer.
Parts parts_of_attention(const Row& row) {
  const int64_t workers = size_in(row, "num_tensor_parallel_workers"),
                chunk = small_size_in(row, "prefill_chunk_size", 0);
  const int64_t batch = small_size_in(row, "batch_size"), page = small_size_in(row, "block_size");
  const int64_t queries = std::max<int64_t>(chunk, 1), keys = small_size_in(row, "kv_cache_size", 0) + queries;
  const int64_t d = small_size_in(row, "n_embd") / size_in(row, "n_q_head");
  const int64_t heads = ceil_div(size_in(row, "n_q_head"), workers),
                kv_heads = ceil_div(size_in(row, "n_kv_head"), workers);
  const AttentionRow it{batch, {queries}, {keys}, heads, kv_heads, d, d, 0, page, "TND", 3, false};
  const Shape token{batch * queries, kv_heads, d}, cache{batch * ceil_div(keys, page), page, kv_heads, d};
  Row write = in_float16({token, token, cache, cache, {token[0]}}, {cache, cache});
  write.set(column::kInputTypes, "FLOAT16;FLOAT16;FLOAT16;FLOAT16;INT32");
  return {
      {chunk > 0 ? "attn_prefill" : "attn_decode", {kAttentionKernel, short_attention_row(it, "FLOAT16", "FLOAT16")}},
      {"attn_kv_cache_save", {"ReshapeAndCacheNdKernel", write}}};
}

Parts parts_of_network(const Row& row) {
  const int64_t workers = size_in(row, "num_workers");
  Row message = collective_row(size_in(row, "size"), workers, profiler_name(f16));
  message.set(column::kTier, size_in(row, "devices_per_node") < workers ? "0" : "1");
  return {{"all_reduce", {"hcom_allReduce_", message}}, {"send_recv", {kSendKernel, message}}};
}

}  // namespace

bool is_vidur_column(const std::string& column) { return in_lower_case(column).starts_with(kTimes); }

FileSummary read_vidur(const CsvFile& file, const RowSink& take) {
  FileSummary summary;
  file.for_each_row([&](Row& row) {
    lower_names(row);
    Parts parts = row.has("prefill_chunk_size") ? parts_of_attention(row)
                  : row.has("num_workers")      ? parts_of_network(row)
                                                : parts_of_mlp(row);
    for (const auto& [name, cell] : row.cells) {
      if (!is_vidur_column(name) || !name.ends_with(kMedian) || cell.empty()) continue;
      const std::string part = name.substr(kTimes.size(), name.size() - kTimes.size() - kMedian.size());
      if (!parts.contains(part)) {
        ++summary.left_out[fmt::format("`{:.60}`, which has no kernel type or did not run", part)];
        continue;
      }
      auto& [kernel, converted] = parts.at(part);
      converted.set(column::kAverage, microseconds_in(row, name));
      take(kernel, converted);
    }
  });
  return summary;
}

}  // namespace kw::perfdb
