#include "perfdb/grid/generators.h"

#include <numeric>
#include <set>

#include "numeric/dtype.h"

namespace kw::perfdb {
namespace {

int64_t share(int64_t whole, int64_t parts) { return std::max<int64_t>(whole / parts, 1); }

/// The first of those that have the same shapes.
std::vector<Row> distinct(std::vector<Row> rows) {
  std::set<std::string> seen;
  std::erase_if(rows, [&](const Row& row) { return !seen.insert(spell_row(row)).second; });
  return rows;
}

bool splits_heads(const ModelShape& model, int64_t tp) {
  return model.heads % tp == 0 && (model.kv_heads >= tp || tp % model.kv_heads == 0);
}

std::vector<Row> split_qkv_rows(const Models& models) {
  std::vector<Row> all;
  for (const ModelShape& model : models) {
    for (const int64_t tp : model.tp_sizes) {
      if (model.has_latent_attention() || !splits_heads(model, tp)) continue;
      const int64_t q = model.heads / tp * model.head_size, k = share(model.kv_heads, tp) * model.head_size;
      for (const int64_t t : named_grids().at("ELEM_TOKENS_GRID")) {
        Row row = row_of({{t, q + 2 * k}, {model.head_size}}, {{t, q}, {t, k}, {t, k}});
        row.set(column::kInputTypes, "DT_BF16;DT_BF16");
        row.set(column::kInputFormats, "ND;ND");
        row.set(column::kOutputTypes, "DT_BF16;DT_BF16;DT_BF16");
        row.set(column::kOutputFormats, "ND;ND;ND");
        all.push_back(std::move(row));
      }
    }
  }
  return distinct(std::move(all));
}

std::vector<Row> grouped_matmul_rows(const Models& models) {
  std::vector<Row> rows;
  for (const ModelShape& model : models) {
    if (model.experts == 0) continue;
    for (const int64_t ep : model.ep_sizes) {
      for (const int64_t tp : model.tp_sizes) {
        const int64_t k = share(model.hidden, tp), n = share(model.expert_width, tp),
                      groups = share(model.experts_per_card, ep);
        for (const int64_t t : named_grids().at("MOE_TOKENS_GRID"))
          rows.push_back(
              row_of({{t, k}, {groups, k, share(n, 16), 16}, {}, {groups, n}, {}, {}, {}, {groups}, {t}}, {{t, n}}));
      }
    }
  }
  return rows;
}

std::set<int64_t> local_expert_counts(const ModelShape& model) {
  std::set<int64_t> counts;
  for (const int64_t cards : {8, 16, 32, 64})
    for (const int64_t ep : model.ep_sizes)
      if (const int64_t count = model.experts / cards / ep; count >= 1 && count <= 17) counts.insert(count);
  return counts;
}

std::vector<Row> expert_layer_rows(const Models& models) {
  std::vector<Row> all;
  for (const ModelShape& model : models) {
    std::vector<Row> rows;
    const int64_t h = model.hidden, k = model.top_k;
    for (const int64_t g : local_expert_counts(model)) {
      for (const int64_t tp : model.tp_sizes) {
        const int64_t n = 2 * share(model.expert_width, tp);
        for (const int64_t t : named_grids().at("MOE_TOKENS_GRID")) {
          if (h * k > (58 << 20) / t) continue;
          Row row = row_of({{t, h}, {g, h, n}, {g, n / 2, h}, {t, k}, {g * n}, {g * h}, {t, k}}, {{t, h}, {g}});
          row.set("EP Size", std::to_string(model.experts / g));
          rows.push_back(std::move(row));
        }
      }
    }
    std::ranges::move(distinct(std::move(rows)), std::back_inserter(all));
  }
  return all;
}

/// Batches and lengths.
std::pair<Shape, Shape> attention_scenes(const std::string& model, bool decodes) {
  if (model == "qwen332b" && decodes)
    return {{1, 2, 4, 8, 12, 16, 24, 32}, {1024, 2048, 3072, 3593, 4096, 4224, 4352, 4608, 4864, 5120, 5376, 5632}};
  if (model == "qwen332b") return {{1, 2, 4, 8}, {512, 1024, 2048, 3072, 3592, 4096, 4112, 4608, 5120, 6144}};
  if (model == "deepseekv3" && decodes)
    return {{1, 2, 4, 8, 12, 16}, {1024, 2048, 3072, 4096, 4100, 4224, 4352, 4608, 4864, 5120, 5376, 5632}};
  if (model == "deepseekv3") return {{1, 2, 4, 8}, {512, 1024, 2048, 3072, 4096, 4099, 4608, 5120, 6144}};
  if (decodes) return {{1, 2, 4, 8, 16, 32}, {512, 1024, 2048, 4096, 8192}};
  return {{1, 2, 4, 8}, {256, 512, 1024, 2048, 4096, 8192}};
}

void add_attention_scenes(const ModelShape& model, int64_t tp, bool decodes, std::vector<Row>& all) {
  const bool is_latent = model.has_latent_attention();
  const int64_t width = is_latent ? model.kv_rank : model.head_size;
  const char* phase = decodes ? "decode" : "prefill";
  const std::string source =
      is_latent ? fmt::format("{}_mla_{}", model.key, phase) : fmt::format("{}_dense_{}_tp{}", model.key, phase, tp);
  const auto [batches, lengths] = attention_scenes(model.key, decodes);
  for (const int64_t batch : batches)
    for (const int64_t length : lengths)
      all.push_back(attention_row({.batch = batch,
                                   .queries = {decodes ? 1 : length},
                                   .keys = {length},
                                   .heads = model.heads / tp,
                                   .kv_heads = is_latent ? 1 : share(model.kv_heads, tp),
                                   .key_width = width,
                                   .value_width = width,
                                   .rope_width = is_latent ? model.rope_size : 0,
                                   .page = is_latent || decodes ? kPage : 0,
                                   .layout = is_latent ? "BNSD_NBSD" : "TND",
                                   .sparse_mode = is_latent && decodes ? 0 : 3,
                                   .lengths_are_guessed = false},
                                  source));
}

std::vector<Row> attention_rows(const Models& models) {
  std::vector<Row> all;
  for (const ModelShape& model : models)
    for (const int64_t tp : model.has_latent_attention() ? Shape{1} : model.tp_sizes)
      if (splits_heads(model, tp) && (model.kv_heads < tp || model.kv_heads % tp == 0))
        for (const bool decodes : {false, true}) add_attention_scenes(model, tp, decodes, all);
  return distinct(std::move(all));
}

Tensors attention_tensors(const AttentionRow& it, DType dtype) {
  using enum AttentionRow::Slots;
  const int64_t b = it.batch, length = it.keys[0], blocks = ceil_div(length, kPage);
  const bool is_packed = it.layout == "TND";
  const auto queries = [&](int64_t width) {
    return is_packed ? Shape{b * it.queries[0], it.heads, width} : Shape{b, it.heads, it.queries[0], width};
  };
  const auto keys = [&](int64_t width) {
    return it.page > 0 ? Shape{std::max<int64_t>(16, b * blocks), it.kv_heads, it.page, width}
                       : Shape{b * length, it.kv_heads, width};
  };
  Tensors tensors;
  tensors.inputs.resize(kCount, {{}, "DT_UNDEFINED", "NULL"});
  const auto put = [&](size_t place, Shape shape, DType type) {
    tensors.inputs[place] = {std::move(shape), profiler_name(type), "ND"};
  };
  put(kQuery, queries(it.key_width), dtype);
  put(kKey, keys(it.key_width), dtype);
  put(kValue, keys(it.value_width), dtype);
  if (it.sparse_mode > 0) put(kMask, {2048, 2048}, i8);
  put(kQueryLengths, {b}, i64);
  put(kKeyLengths, {b}, i64);
  if (it.page > 0) put(kBlockTable, {b, blocks}, i32);
  if (it.rope_width > 0) put(kQueryRope, queries(it.rope_width), dtype);
  if (it.rope_width > 0) put(kKeyRope, keys(it.rope_width), dtype);
  Shape& out = tensors.outputs.emplace_back(Slot{queries(it.value_width)}).shape;
  if (!is_packed) std::swap(out[0], out[1]);
  return tensors;
}

}  // namespace

const std::map<std::string, Shape>& named_grids() {
  static const Shape widths{128,  192,  256,   320,   384,   448,   512,   640,   768,   896,   1024, 1280, 1536,
                            1728, 1792, 2048,  2304,  2560,  3072,  3456,  3584,  4096,  4608,  5120, 6144, 6912,
                            7168, 8192, 10240, 12288, 13824, 14336, 16384, 18432, 27648, 28672, 55296};
  static const std::map<std::string, Shape> grids{
      {"M_GRID", {1,  2,  3,  4,  5,   6,   7,   8,   10,  12,  14,  16,  20,   24,   28,   32,   36,    40,   48,
                  56, 64, 80, 96, 112, 128, 160, 192, 256, 384, 512, 768, 1024, 2048, 4096, 8192, 16384, 32768}},
      {"NK_GRID", widths},
      {"ELEM_HIDDEN_GRID", widths},
      {"ELEM_TOKENS_GRID", {1, 4, 16, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768}},
      {"PAD_TOKENS_GRID", {1,   2,   3,   4,   5,    6,    7,    9,    15,   31,   63,   127, 129,
                           255, 257, 511, 513, 1023, 1025, 2047, 2049, 4095, 4097, 8191, 8193}},
      {"HEADS_GRID", {1, 2, 3, 4, 5, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 128}},
      {"KV_HEADS_GRID", {1, 2, 4, 8, 16, 32}},
      {"HEAD_DIM_GRID", {64, 128, 256}},
      {"ATTN_BATCH_GRID", {1, 2, 4, 8, 16, 32, 48, 64, 128}},
      {"ATTN_SEQ_GRID", {1, 4, 16, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536, 131072}},
      {"MOE_TOKENS_GRID", {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536}}};
  return grids;
}

std::vector<std::pair<int64_t, int64_t>> weight_pairs(const Models& models) {
  std::set<std::pair<int64_t, int64_t>> pairs;
  for (const ModelShape& model : models) {
    const int64_t h = model.hidden;
    for (const int64_t tp : model.tp_sizes) {
      const int64_t heads = share(model.heads * model.head_size, tp);
      if (model.has_latent_attention())
        pairs.insert(
            {{model.q_rank, h}, {heads, model.q_rank}, {model.kv_rank + model.rope_size, h}, {heads, model.kv_rank}});
      else
        pairs.insert({{share(h, tp), h}, {h, share(h, tp)}});
      if (model.ffn > 0) pairs.insert({{share(model.ffn, tp), h}, {h, share(model.ffn, tp)}});
    }
  }
  std::erase_if(pairs, [](const auto& pair) { return pair.first == 0 || pair.second == 0; });
  return {pairs.begin(), pairs.end()};
}

const std::map<std::string, GeneratorFunction>& generator_functions() {
  static const std::map<std::string, GeneratorFunction> functions{{"_theory_split_qkv_rmsnorm_rope", split_qkv_rows},
                                                                  {"_theory_grouped_matmul", grouped_matmul_rows},
                                                                  {"_theory_dfc", expert_layer_rows},
                                                                  {"_theory_fused_attention", attention_rows}};
  return functions;
}

Row row_of(const std::vector<Shape>& inputs, const std::vector<Shape>& outputs) {
  return {{{column::kInputShapes, spell_shapes(inputs)}, {column::kOutputShapes, spell_shapes(outputs)}}};
}

Row attention_row(const AttentionRow& it, const std::string& source, DType dtype) {
  Row row;
  attention_tensors(it, dtype).write_to(row);
  std::erase_if(row.cells, [](const Row::Cell& cell) {
    return cell.first == column::kOutputTypes || cell.first == column::kOutputFormats;
  });
  const auto list = [&](int64_t each, bool as_totals) {
    Shape values(it.batch, each);
    if (as_totals) std::partial_sum(values.begin(), values.end(), values.begin());
    return spell_shapes({values});
  };
  const auto set = [&](const char* name, const auto& value) {
    row.set(std::string("Runtime ") + name, fmt::to_string(value));
  };
  const int64_t blocks = ceil_div(it.keys[0], kPage);
  set("source_profile", source);
  set("actual_seq_lengths_shape", it.batch);
  set("actual_seq_lengths_values", list(it.queries[0], it.layout == "TND"));
  set("actual_seq_lengths_kv_shape", it.batch);
  set("actual_seq_lengths_kv_values", list(it.keys[0], it.page == 0));
  set("avg_seq_len", fmt::format("{}.000000", it.keys[0]));
  set("block_table_shape", it.page > 0 ? spell_shapes({{it.batch, blocks}}) : "");
  set("block_table_valid_blocks", it.page > 0 ? list(blocks, false) : "");
  set("num_heads", it.heads);
  set("num_key_value_heads", it.kv_heads);
  set("sparse_mode", it.sparse_mode);
  set("input_layout", it.layout);
  set("block_size", kPage);
  set("metadata_completeness", "shape_grid_scene_generated");
  set("operator_input_shapes_raw", row[column::kInputShapes]);
  return row;
}

}  // namespace kw::perfdb
