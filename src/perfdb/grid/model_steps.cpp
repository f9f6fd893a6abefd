#include "perfdb/grid/model_steps.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "numeric/dtype.h"
#include "perfdb/grid/generators.h"
#include "perfdb/rows/meaning.h"
#include "support/fail.h"

namespace kw::perfdb {
namespace {

using Shapes = std::vector<Shape>;

constexpr int64_t kMostSequences = 1 << 16;

void check(const Model& model, const Serving& serving) {
  for (const auto& [name, value, most] : {std::tuple("batch", serving.batch, kMostSequences),
                                          {"context", serving.context, 1 << 24},
                                          {"tp", serving.tp, 1 << 12},
                                          {"ep", serving.ep, 1 << 12}})
    if (value < 1 || value > most) fail("`{}` must be from 1 to {}, not {}", name, most, value);
  const auto are_nested = [](int64_t a, int64_t b) { return std::max(a, b) % std::min(a, b) == 0; };
  int64_t experts = 0;
  for (const Layer& layer : model.layers) {
    const auto* attention = std::get_if<Attention>(&layer.mixer);
    const int64_t heads = std::visit([](const auto& mixer) { return mixer.heads; }, layer.mixer);
    const int64_t kv_heads = attention != nullptr ? attention->kv_heads : 1;
    if (heads % serving.tp != 0 || heads % kv_heads != 0 || !are_nested(kv_heads, serving.tp))
      fail("{} heads with {} KV heads cannot be shared evenly among `tp` = {} devices", heads, kv_heads, serving.tp);
    if (layer.experts) experts = layer.experts->count;
  }
  if (serving.ep > 1 && experts == 0) fail("`ep` is {}, but the model has no experts", serving.ep);
  if (experts % serving.ep != 0 || !are_nested(serving.tp, serving.ep))
    fail("`ep` = {} must divide the {} experts, and either divide `tp` = {} or be a multiple of it", serving.ep,
         experts, serving.tp);
}

bool are_alike(const Step& a, const Step& b) {
  return a.name == b.name && a.ways[0].row.cells == b.ways[0].row.cells &&
         std::ranges::equal(a.parts, b.parts, are_alike);
}

/// Some rows of a GEMM's weights, under the name of what they make.
struct Output {
  Projection projection;
  const char* name;
  int64_t width;
};

class PassBuilder {
 public:
  PassBuilder(const Model& model, const Serving& serving, bool decodes, ModelPass& pass)
      : model_(model),
        serving_(serving),
        pass_(pass),
        decodes_(decodes),
        floats_(model.dtype),
        t_(serving.batch * (decodes ? 1 : serving.context)),
        h_(model.hidden) {}

  void build() {
    const int64_t b = serving_.batch, vocabulary = share(model_.vocabulary);
    add("embedding", "GatherV2", {{vocabulary, h_}, {t_}, {1}}, {{t_, h_}});
    add_collective("embedding all-reduce", "hcom_allReduce_", t_ * h_, serving_.tp);
    if (!model_.ties_embeddings) hold(vocabulary * h_);
    add_norm();
    for (auto layer = model_.layers.begin(); layer != model_.layers.end(); ++layer) {
      if (std::find(model_.layers.begin(), layer, *layer) != layer) continue;
      count_ = std::ranges::count(model_.layers, *layer);
      add_layer(*layer);
    }
    count_ = std::ssize(model_.layers);
    add_collective("feed-forward all-reduce", "hcom_allReduce_", t_ * h_, serving_.tp);

    count_ = 1;
    add_linear("logits", model_.logits, b, vocabulary, h_, model_.logits_have_bias);
    add_collective("logits all-gather", "hcom_allGather_", b * vocabulary, serving_.tp);
    add("sampling", "ArgMaxV2", {{b, model_.vocabulary}, {}}, {{b}});
    pass_.steps = std::move(steps_);
  }

 private:
  int64_t share(int64_t size) const { return ceil_div(size, serving_.tp); }
  std::string type_or_floats(const std::string& type) const { return type.empty() ? profiler_name(floats_) : type; }
  const WeightFormat& format_of(Projection projection) const {
    static const WeightFormat floats;
    return layer_->formats.contains(projection) ? layer_->formats.at(projection) : floats;
  }
  double total(const Shape& shape) const { return Slot{shape}.elements() * static_cast<double>(count_); }
  void hold(int64_t weights) { hold({}, 1, weights); }
  void hold(const WeightFormat& format, int64_t rows, int64_t columns) {
    pass_.weight_bytes += total({rows, columns}) * (element_bytes(type_or_floats(format.type)) + format.scale_bytes) +
                          total({rows}) * format.row_bytes;
  }
  /// In whole pages, but for a window.
  void cache(int64_t window, int64_t width, double extra_bytes = 0) {
    const int64_t paged = round_up(serving_.context, kPage), tokens = window > 0 ? std::min(paged, window) : paged;
    pass_.cache_bytes += total({serving_.batch, tokens}) *
                         (static_cast<double>(width) * element_bytes(type_or_floats(model_.cache_type)) + extra_bytes);
  }
  /// What a new token sees.
  int64_t keys_within(int64_t window) const {
    return window > 0 ? std::min(serving_.context, window) : serving_.context;
  }
  int64_t pages_within(int64_t window) const { return serving_.batch * ceil_div(keys_within(window), kPage); }

  void add(Step step) {
    for (Launch& way : step.ways)
      if (!way.row.has(column::kMessageBytes)) give_default_types(way.kernel, way.row, floats_);
    const auto same = std::ranges::find_if(steps_, [&](const Step& other) { return are_alike(step, other); });
    if (same == steps_.end())
      steps_.push_back(std::move(step));
    else
      same->count += step.count;
  }
  void add(const std::string& name, const char* kernel, const Shapes& inputs, const Shapes& outputs) {
    add({name, count_, {{kernel, row_of(inputs, outputs)}}});
  }

  void add_collective(const std::string& name, const char* kernel, int64_t elements, int64_t devices) {
    if (devices == 1) return;
    const Row row{{{column::kMessageBytes, std::to_string(elements * size_of(floats_))},
                   {"num_devices", std::to_string(devices)},
                   {"dtype", profiler_name(floats_)}}};
    // The nearest tier that has been measured with so many devices.
    Step step{name, count_, {}};
    for (const char* tier : {"2", "1", "0"}) step.ways.push_back({kernel, row, {{"topology_tier", tier}}});
    add(std::move(step));
  }

  Row typed(Row row, const WeightFormat& format) const {
    row.set(column::kInputTypes, type_or_floats(format.activations) + ";" + type_or_floats(format.type));
    return row;
  }

  void add_linear(const std::string& name, const WeightFormat& format, int64_t m, int64_t n, int64_t k,
                  bool has_bias = false) {
    hold(format, n, k);
    if (has_bias) hold(n);
    if (format.activations.empty())
      return add({name, count_, {{"MatMulV2", typed(row_of({{m, k}, {n, k}}, {{m, n}}), format)}}});
    n = round_up(n, 32);
    k = round_up(k, 16);
    add(name + " quantisation", "DynamicQuant", {{m, k}}, {{m, k}, {m}});
    const Row row = row_of({{m, k}, {n / 32, k / 16, 16, 32}, {n}, {n}}, {{m, n}});
    add({name, count_, {{"QuantBatchMatmulV3", typed(row, format)}}});
  }

  /// One GEMM for them all, unless they are stored in different ways. `multiply` adds one.
  void add_fused(const std::string& name, const std::vector<Output>& outputs,
                 const std::function<void(const std::string&, const WeightFormat&, int64_t width)>& multiply) {
    const WeightFormat& format = format_of(outputs[0].projection);
    int64_t width = 0;
    for (const Output& each : outputs) width += each.width;
    if (std::ranges::all_of(outputs, [&](const Output& each) { return format_of(each.projection) == format; }))
      return multiply(name, format, width);
    for (const Output& each : outputs) multiply(name + ": " + each.name, format_of(each.projection), each.width);
  }
  void add_fused(const std::string& name, const std::vector<Output>& outputs, bool has_bias) {
    add_fused(name, outputs, [&](const std::string& each, const WeightFormat& format, int64_t width) {
      add_linear(each, format, t_, width, h_, has_bias);
    });
  }

  void add_norm(int64_t times = 1) {
    const Row row = row_of({{t_, h_}, {t_, h_}, {h_}}, {{t_, h_}, {t_, 1}, {t_, h_}});
    add({"residual and norm", count_ * times, {{"AddRmsNorm", row}, {"InplaceAddRmsNorm", row}}});
    hold(times * h_ * (model_.norms_have_bias ? 2 : 1));
  }

  void add_layer(const Layer& layer) {
    layer_ = &layer;
    add_norm(layer.norms);
    hold(layer.small_weights);
    std::visit([&](const auto& mixer) { add_mixer(mixer); }, layer.mixer);
    add_collective("attention all-reduce", "hcom_allReduce_", t_ * h_, serving_.tp);
    if (layer.dense) add_feed_forward("", *layer.dense, Projection::gate, Projection::up, Projection::down);
    if (layer.experts) add_experts(*layer.experts);
  }

  /// Tables hold whole prompts, so those with a window become shorter ones with as many pairs of a query and a key.
  std::pair<int64_t, int64_t> prompts_like(int64_t window, bool is_chunked) const {
    if (keys_within(window) == serving_.context) return {serving_.batch, serving_.context};
    const auto length = static_cast<double>(serving_.context), w = static_cast<double>(window);
    const double rest = std::fmod(length, w);
    const double squares =
        static_cast<double>(serving_.batch) * (is_chunked ? (length - rest) * w + rest * rest : 2 * length * w - w * w);
    const auto tokens = static_cast<double>(t_);
    const int64_t prompts = std::clamp<int64_t>(std::llround(tokens * tokens / squares), 1, kMostSequences);
    return {prompts, std::llround(std::sqrt(squares / static_cast<double>(prompts)))};
  }

  /// `it` lacks its batch and its lengths.
  void add_attention_kernel(const std::string& name, AttentionRow it, int64_t window, bool is_chunked = false) {
    const auto [batch, keys] =
        decodes_ ? std::pair(serving_.batch, keys_within(window)) : prompts_like(window, is_chunked);
    it.batch = batch;
    it.queries = {decodes_ ? 1 : keys};
    it.keys = {keys};
    Row row = attention_row(it, model_.key, floats_);
    if (decodes_ && !model_.cache_type.empty()) {
      Tensors tensors(row);
      tensors.inputs[AttentionRow::kKey].type = tensors.inputs[AttentionRow::kValue].type = model_.cache_type;
      tensors.write_to(row);
    }
    Step step{name, count_, {{"FusedInferAttentionScore", std::move(row)}}};
    if (!decodes_ && std::exchange(it.page, 0) > 0)
      step.ways.push_back({"FusedInferAttentionScore", attention_row(it, model_.key, floats_)});
    add(std::move(step));
  }

  void add_mixer(const Attention& it) {
    const int64_t heads = share(it.heads), kv_heads = share(it.kv_heads), d = it.key_size, e = it.value_size;
    const Shape q{t_, heads, d}, k{t_, kv_heads, d}, v{t_, kv_heads, e};
    const Shape keys{pages_within(0), kPage, kv_heads, d}, values{pages_within(0), kPage, kv_heads, e};
    std::vector<Output> outputs{{Projection::query, "queries", heads * d}, {Projection::key, "keys", kv_heads * d}};
    if (!it.keys_are_values) outputs.push_back({Projection::value, "values", kv_heads * e});
    add_fused("queries, keys and values", outputs, it.has_bias);
    if (it.normalises_heads)
      add("head norms and rotation", "split_qkv_rmsnorm_rope_kernel", {{t_, (heads + 2 * kv_heads) * d}, {d}},
          {{t_, heads * d}, {t_, kv_heads * d}, {t_, kv_heads * d}});
    else
      add("rotation", "_triton_rope", {q, k, {std::max<int64_t>(t_, 2048), d}}, {q, k});
    add("cache write", "ReshapeAndCacheNdKernel", {k, v, keys, values, {t_}}, {keys, values});
    cache(it.window, kv_heads * (d + e));
    add_attention_kernel(it.window > 0 ? "attention in a window" : "attention",
                         {0, {}, {}, heads, kv_heads, d, e, 0, kPage, "TND", 3, false}, it.window, it.is_chunked);
    add_linear("attention output", format_of(Projection::output), t_, h_, heads * e, it.has_output_bias);
  }

  /// Every device has all of it.
  void add_indexer(const LatentAttention& it) {
    const int64_t size = it.index_size, half = ceil_div(size, 2);
    add_linear("indexer's queries", format_of(Projection::index_query), t_, it.index_heads * size, it.query_rank);
    add_linear("indexer's keys", format_of(Projection::index_key), t_, size, h_);
    add_linear("indexer's weights", {}, t_, it.index_heads, h_);
    cache(0, size, model_.cache_type.empty() ? 0 : 4);  // 8-bit keys have a scale
    // Keys and values of half the size take the same arithmetic and traffic as its scores.
    add_attention_kernel("indexer's scores", {0, {}, {}, it.index_heads, 1, half, half, 0, kPage, "TND", 3, false}, 0);
  }

  void add_mixer(const LatentAttention& it) {
    const int64_t heads = share(it.heads), rank = it.key_rank, r = it.rope_size, plain = it.plain_size;
    const int64_t v = it.value_size, pages = pages_within(0);
    const Shape angles{t_, 1, 1, r}, rotary_cache{pages, kPage, 1, r}, latent_cache{pages, kPage, 1, rank};
    if (const int64_t q_rank = it.query_rank; q_rank > 0) {
      add_linear("query compression", format_of(Projection::query_compression), t_, q_rank, h_);
      add("query norm", "RmsNorm", {{t_, q_rank}, {q_rank}}, {{t_, q_rank}, {t_, 1}});
    }
    add_linear("queries", format_of(Projection::query), t_, heads * (plain + r),
               it.query_rank > 0 ? it.query_rank : h_);
    add("rotation", "InterleaveRope", {{t_, heads, 1, r}, angles, angles}, {{t_, heads, 1, r}});
    add_linear("key compression", format_of(Projection::key_compression), t_, rank + r, h_);
    add("cache write", "KvRmsNormRopeCache",
        {{t_, 1, 1, rank + r}, {rank}, angles, angles, {t_}, rotary_cache, latent_cache},
        {rotary_cache, latent_cache, angles, {t_, 1, 1, rank}});
    cache(0, rank + r);
    if (it.index_heads > 0) add_indexer(it);
    if (decodes_) {
      // Decoding stays in the latent space, and moves the keys' and values' weights to the queries and the result.
      add("query absorption", "TransposeBatchMatMul", {{heads, t_, plain}, {heads, plain, rank}}, {{t_, heads, rank}});
      add_attention_kernel("attention", {0, {}, {}, heads, 1, rank, rank, r, kPage, "BNSD_NBSD", 0, false},
                           it.selected);
      add("value expansion", "TransposeBatchMatMul", {{heads, t_, rank}, {heads, rank, v}}, {{t_, heads, v}});
      hold(format_of(Projection::key_expansion), heads * (plain + v), rank);
    } else {
      add_linear("keys and values", format_of(Projection::key_expansion), t_, heads * (plain + v), rank);
      add_attention_kernel("attention", {0, {}, {}, heads, heads, plain + r, v, 0, 0, "TND", 3, false}, it.selected);
    }
    add_linear("attention output", format_of(Projection::output), t_, h_, heads * v);
  }

  void add_feed_forward(const std::string& prefix, const FeedForward& it, Projection gate, Projection up,
                        Projection down) {
    const int64_t width = share(it.width);
    if (width == 0) return;
    if (it.is_gated) {
      add_fused(prefix + "gate and up", {{gate, "gate", width}, {up, "up", width}}, it.has_bias);
      add(prefix + "activation", "SwiGlu", {{t_, 2 * width}}, {{t_, width}});
    } else {
      add_linear(prefix + "up", format_of(up), t_, width, h_, it.has_bias);
      add(prefix + "activation", "Muls", {{t_, width}}, {{t_, width}});
    }
    add_linear(prefix + "down", format_of(down), t_, h_, width, it.has_bias);
  }

  void add_grouped(const std::string& name, const WeightFormat& format, int64_t rows, int64_t groups, int64_t n,
                   int64_t k) {
    const bool is_quantised = !format.activations.empty();
    const auto if_quantised = [&](const Shape& shape) { return is_quantised ? shape : Shape(); };
    if (is_quantised) add(name + " quantisation", "DynamicQuant", {{rows, k}}, {{rows, k}, {rows}});
    const Row row =
        row_of({{rows, k}, {groups, k, n}, {}, if_quantised({groups, n}), {}, {}, {}, {groups}, if_quantised({rows})},
               {{rows, n}});
    add({name, count_, {{"GroupedMatmul", typed(row, format)}}});
    hold(format, groups * n, k);
  }

  /// Routing is taken to be balanced.
  void add_experts(const Experts& it) {
    const int64_t devices = std::max(serving_.tp, serving_.ep), replicas = devices / serving_.tp;
    const int64_t width = ceil_div(it.width, devices / serving_.ep), groups = it.count / serving_.ep;
    const int64_t tokens = t_ * replicas, rows = ceil_div(tokens * it.used, serving_.ep);
    const int64_t peers = replicas > 1 ? serving_.ep : 1;
    add_linear("router", {}, t_, it.count, h_, it.has_bias);
    add_collective("dispatch all-to-all", "hcom_alltoallv_", rows * h_, peers);

    std::vector<Step> others = std::exchange(steps_, {});
    add("routing", "MoeGatingTopK", {{t_, it.count}, {}}, {{t_, it.used}, {t_, it.used}});
    add("dispatch", "GatherV2", {{t_, h_}, {rows}, {1}}, {{rows, h_}});
    add_fused("experts' gate and up", {{Projection::expert_gate, "gate", width}, {Projection::expert_up, "up", width}},
              [&](const std::string& name, const WeightFormat& format, int64_t n) {
                add_grouped(name, format, rows, groups, n, h_);
              });
    add("experts' activation", "SwiGlu", {{rows, 2 * width}}, {{rows, width}});
    add_grouped("experts' down", format_of(Projection::expert_down), rows, groups, h_, width);
    add("combine", "muls_add_kernel", {{rows, h_}, {rows, h_}}, {{rows, h_}});
    if (it.has_bias) hold(groups * (2 * width + h_));
    std::vector<Step> parts = std::exchange(steps_, std::move(others));
    for (Step& part : parts) part.count /= count_;
    Row whole =
        typed(row_of({{tokens, h_}, {groups, 2 * width, h_}}, {{tokens, h_}}), format_of(Projection::expert_up));
    whole.set(column::kOutputTypes, profiler_name(floats_));
    whole.set("TopK", std::to_string(it.used));
    whole.set("Num Experts", std::to_string(it.count));
    add({"expert layer", count_, {{"GroupedMatmul_MoE", std::move(whole)}}, std::move(parts)});

    add_collective("combine all-to-all", "hcom_alltoallv_", rows * h_, peers);
    add_feed_forward("shared expert's ", {it.shared_width}, Projection::shared_gate, Projection::shared_up,
                     Projection::shared_down);
  }

  const Model& model_;
  const Serving& serving_;
  ModelPass& pass_;
  bool decodes_;
  DType floats_;
  int64_t t_, h_;
  std::vector<Step> steps_;
  // Of the steps that are being added.
  const Layer* layer_ = nullptr;
  int64_t count_ = 1;
};

void add_rows_of(const std::vector<Step>& steps, std::vector<std::pair<std::string, Row>>& rows) {
  for (const Step& step : steps) {
    add_rows_of(step.parts, rows);
    if (step.parts.empty() && !step.ways[0].row.has(column::kMessageBytes))
      rows.emplace_back(step.ways[0].kernel, step.ways[0].row);
  }
}

}  // namespace

ModelPass::ModelPass(const Model& model, const Serving& serving, bool decodes) {
  check(model, serving);
  PassBuilder(model, serving, decodes, *this).build();
}

std::vector<std::pair<std::string, Row>> rows_of_model(const Model& model, Serving serving, const Shape& batches,
                                                       const Shape& contexts) {
  std::vector<std::pair<std::string, Row>> rows;
  for (const bool decodes : {true, false}) {
    for (const int64_t batch : batches) {
      for (const int64_t context : contexts) {
        serving.batch = batch;
        serving.context = context;
        add_rows_of(ModelPass(model, serving, decodes).steps, rows);
      }
    }
  }
  return rows;
}

}  // namespace kw::perfdb
