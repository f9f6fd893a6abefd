#include "perfdb/grid/model_steps.h"

#include "numeric/dtype.h"
#include "numeric/fail.h"
#include "perfdb/grid/generators.h"
#include "perfdb/rows/usual_types.h"

namespace kw::perfdb {
namespace {

using Shapes = std::vector<Shape>;

void check(const ModelShape& model, const Serving& serving) {
  for (const auto& [name, value, most] : {std::tuple("batch", serving.batch, 1 << 16),
                                          {"context", serving.context, 1 << 24},
                                          {"tp", serving.tp, 1 << 12},
                                          {"ep", serving.ep, 1 << 12}})
    if (value < 1 || value > most) fail("`{}` must be from 1 to {}, not {}", name, most, value);
  const bool is_latent = model.has_latent_attention();
  for (const auto& [key, value] : {std::pair("num_hidden_layers", model.layers),
                                   {"vocab_size", model.vocabulary},
                                   {"intermediate_size", model.experts > 0 && model.dense_layers == 0 ? 1 : model.ffn},
                                   {"num_experts_per_tok", model.experts > 0 ? model.top_k : 1},
                                   {"moe_intermediate_size", model.experts > 0 ? model.expert_width : 1},
                                   {"kv_lora_rank", is_latent ? model.kv_rank : 1},
                                   {"qk_nope_head_dim", is_latent ? model.plain_size : 1}})
    if (value == 0) fail("a whole model needs a config.json with `{}`", key);
  const int64_t kv_heads = is_latent ? 1 : model.kv_heads;
  if (model.heads % serving.tp != 0 || model.heads % kv_heads != 0 ||
      std::max(kv_heads, serving.tp) % std::min(kv_heads, serving.tp) != 0)
    fail("{} heads with {} KV heads cannot be shared evenly among `tp` = {} devices", model.heads, kv_heads,
         serving.tp);
  if (serving.ep > 1 && model.experts == 0) fail("`ep` is {}, but the model has no experts", serving.ep);
  if (model.experts % serving.ep != 0 || std::max(serving.tp, serving.ep) % std::min(serving.tp, serving.ep) != 0)
    fail("`ep` = {} must divide the {} experts, and either divide `tp` = {} or be a multiple of it", serving.ep,
         model.experts, serving.tp);
  if (const DType dtype = serving.dtype.value_or(bf16); !is_wide_float(dtype) && dtype != i8)
    fail("a model's type must be bfloat16, float16, float32 or int8, not {}", name_of(dtype));
}

class PassBuilder {
 public:
  PassBuilder(const ModelShape& model, const Serving& serving, bool decodes, ModelPass& pass)
      : model_(model),
        serving_(serving),
        pass_(pass),
        decodes_(decodes),
        is_quantised_(serving.dtype == i8),
        floats_(is_quantised_ ? model.dtype : serving.dtype.value_or(model.dtype)),
        t_(serving.batch * (decodes ? 1 : serving.context)),
        h_(model.hidden),
        heads_(model.heads / serving.tp),
        pages_(serving.batch * ceil_div(serving.context, kPage)) {}

  void build() {
    const int64_t b = serving_.batch, vocabulary = share(model_.vocabulary);
    const int64_t dense = model_.experts > 0 ? std::min(model_.dense_layers, model_.layers) : model_.layers;
    add("embedding", "GatherV2", {{vocabulary, h_}, {t_}, {1}}, {{t_, h_}});
    add_collective("embedding all-reduce", "hcom_allReduce_", t_ * h_, serving_.tp);
    if (!model_.ties_embeddings) hold(vocabulary * h_);

    count_ = 2 * model_.layers + 1;
    add("residual and norm", "AddRmsNorm", {{t_, h_}, {t_, h_}, {h_}}, {{t_, h_}, {t_, 1}, {t_, h_}});
    pass_.steps.back().ways.push_back({"InplaceAddRmsNorm", pass_.steps.back().ways[0].row});
    hold(h_);
    count_ = model_.layers;
    model_.has_latent_attention() ? add_latent_attention() : add_attention();
    add_linear("attention output", t_, h_, heads_ * model_.head_size);
    add_collective("attention all-reduce", "hcom_allReduce_", t_ * h_, serving_.tp);
    count_ = dense;
    add_feed_forward("", model_.ffn);
    count_ = model_.layers - dense;
    if (count_ > 0) add_experts();
    count_ = model_.layers;
    add_collective("feed-forward all-reduce", "hcom_allReduce_", t_ * h_, serving_.tp);

    count_ = 1;
    add_float_linear("logits", b, vocabulary, h_);
    add_collective("logits all-gather", "hcom_allGather_", b * vocabulary, serving_.tp);
    add("sampling", "ArgMaxV2", {{b, model_.vocabulary}, {}}, {{b}});
  }

 private:
  int64_t share(int64_t size) const { return ceil_div(size, serving_.tp); }
  double bytes_of(const Shape& shape, DType dtype) const {
    return Slot{shape}.elements() * static_cast<double>(count_ * size_of(dtype));
  }
  void hold(int64_t weights) { pass_.weight_bytes += bytes_of({weights}, floats_); }

  void add(const std::string& name, Launch launch) {
    if (count_ == 0) return;
    if (!launch.row.has(column::kMessageBytes)) give_usual_types(launch.kernel, launch.row, floats_);
    pass_.steps.push_back({name, count_, {std::move(launch)}});
  }
  void add(const std::string& name, const char* kernel, const Shapes& inputs, const Shapes& outputs) {
    add(name, {kernel, row_of(inputs, outputs)});
  }

  void add_collective(const std::string& name, const char* kernel, int64_t elements, int64_t devices) {
    if (devices == 1 || count_ == 0) return;
    const Row row{{{column::kMessageBytes, std::to_string(elements * size_of(floats_))},
                   {"num_devices", std::to_string(devices)},
                   {"dtype", profiler_name(floats_)}}};
    // The nearest tier that has been measured with so many devices.
    add(name, {kernel, row, {{"topology_tier", "2"}}});
    for (const char* tier : {"1", "0"}) pass_.steps.back().ways.push_back({kernel, row, {{"topology_tier", tier}}});
  }

  void add_float_linear(const std::string& name, int64_t m, int64_t n, int64_t k) {
    add(name, "MatMulV2", {{m, k}, {n, k}}, {{m, n}});
    hold(n * k);
  }

  void add_linear(const std::string& name, int64_t m, int64_t n, int64_t k) {
    if (!is_quantised_) return add_float_linear(name, m, n, k);
    n = round_up(n, 32);
    k = round_up(k, 16);
    add(name + " quantisation", "DynamicQuant", {{m, k}}, {{m, k}, {m}});
    add(name, "QuantBatchMatmulV3", {{m, k}, {n / 32, k / 16, 16, 32}, {n}, {n}}, {{m, n}});
    pass_.weight_bytes += bytes_of({n, k + 4}, i8);
  }

  void add_attention_kernel(AttentionRow it, bool may_be_contiguous) {
    it.batch = serving_.batch;
    it.queries = {t_ / serving_.batch};
    it.keys = {serving_.context};
    it.heads = heads_;
    add("attention", {"FusedInferAttentionScore", attention_row(it, model_.key, floats_)});
    it.page = 0;
    if (may_be_contiguous)
      pass_.steps.back().ways.push_back({"FusedInferAttentionScore", attention_row(it, model_.key, floats_)});
  }

  void add_attention() {
    const int64_t d = model_.head_size, kv_heads = share(model_.kv_heads), width = (heads_ + 2 * kv_heads) * d;
    const Shape q{t_, heads_, d}, k{t_, kv_heads, d}, cache{pages_, kPage, kv_heads, d};
    add_linear("queries, keys and values", t_, width, h_);
    if (model_.normalises_heads)
      add("head norms and rotation", "split_qkv_rmsnorm_rope_kernel", {{t_, width}, {d}},
          {{t_, heads_ * d}, {t_, kv_heads * d}, {t_, kv_heads * d}});
    else
      add("rotation", "_triton_rope", {q, k, {std::max<int64_t>(t_, 2048), d}}, {q, k});
    add("cache write", "ReshapeAndCacheNdKernel", {k, k, cache, cache, {t_}}, {cache, cache});
    pass_.cache_bytes = 2 * bytes_of(cache, floats_);
    add_attention_kernel({0, {}, {}, 0, kv_heads, d, d, 0, kPage, "TND", 3, false}, !decodes_);
  }

  void add_latent_attention() {
    const int64_t rank = model_.kv_rank, r = model_.rope_size, plain = model_.plain_size, v = model_.head_size;
    const Shape angles{t_, 1, 1, r}, rotary_cache{pages_, kPage, 1, r}, latent_cache{pages_, kPage, 1, rank};
    if (const int64_t q_rank = model_.q_rank; q_rank > 0) {
      add_linear("query compression", t_, q_rank, h_);
      add("query norm", "RmsNorm", {{t_, q_rank}, {q_rank}}, {{t_, q_rank}, {t_, 1}});
    }
    add_linear("queries", t_, heads_ * (plain + r), model_.q_rank > 0 ? model_.q_rank : h_);
    add("rotation", "InterleaveRope", {{t_, heads_, 1, r}, angles, angles}, {{t_, heads_, 1, r}});
    add_linear("key compression", t_, rank + r, h_);
    add("cache write", "KvRmsNormRopeCache",
        {{t_, 1, 1, rank + r}, {rank}, angles, angles, {t_}, rotary_cache, latent_cache},
        {rotary_cache, latent_cache, angles, {t_, 1, 1, rank}});
    pass_.cache_bytes = bytes_of(rotary_cache, floats_) + bytes_of(latent_cache, floats_);
    if (!decodes_) {
      add_float_linear("keys and values", t_, heads_ * (plain + v), rank);
      return add_attention_kernel({0, {}, {}, 0, heads_, plain + r, v, 0, 0, "TND", 3, false}, false);
    }
    // Decoding stays in the latent space, and moves the keys' and values' weights to the queries and the result.
    add("query absorption", "TransposeBatchMatMul", {{heads_, t_, plain}, {heads_, plain, rank}}, {{t_, heads_, rank}});
    add_attention_kernel({0, {}, {}, 0, 1, rank, rank, r, kPage, "BNSD_NBSD", 0, false}, false);
    add("value expansion", "TransposeBatchMatMul", {{heads_, t_, rank}, {heads_, rank, v}}, {{t_, heads_, v}});
    hold(heads_ * (plain + v) * rank);
  }

  void add_feed_forward(const std::string& prefix, int64_t whole_width) {
    const int64_t width = share(whole_width);
    if (width == 0) return;
    add_linear(prefix + "gate and up", t_, 2 * width, h_);
    add(prefix + "activation", "SwiGlu", {{t_, 2 * width}}, {{t_, width}});
    add_linear(prefix + "down", t_, h_, width);
  }

  void add_grouped(const std::string& name, int64_t rows, int64_t groups, int64_t n, int64_t k) {
    const auto if_quantised = [&](const Shape& shape) { return is_quantised_ ? shape : Shape(); };
    if (is_quantised_) add(name + " quantisation", "DynamicQuant", {{rows, k}}, {{rows, k}, {rows}});
    Row row =
        row_of({{rows, k}, {groups, k, n}, {}, if_quantised({groups, n}), {}, {}, {}, {groups}, if_quantised({rows})},
               {{rows, n}});
    row.set(column::kInputTypes, profiler_name(is_quantised_ ? i8 : floats_));
    add(name, {"GroupedMatmul", row});
    pass_.weight_bytes += bytes_of({groups, k, n}, is_quantised_ ? i8 : floats_);
  }

  /// Routing is taken to be balanced.
  void add_experts() {
    const int64_t devices = std::max(serving_.tp, serving_.ep), replicas = devices / serving_.tp, k = model_.top_k;
    const int64_t width = ceil_div(model_.expert_width, devices / serving_.ep), groups = model_.experts / serving_.ep;
    const int64_t rows = ceil_div(t_ * replicas * k, serving_.ep), peers = replicas > 1 ? serving_.ep : 1;
    add_float_linear("router", t_, model_.experts, h_);
    add("routing", "MoeGatingTopK", {{t_, model_.experts}, {}}, {{t_, k}, {t_, k}});
    add("dispatch", "GatherV2", {{t_, h_}, {rows}, {1}}, {{rows, h_}});
    add_collective("dispatch all-to-all", "hcom_alltoallv_", rows * h_, peers);
    add_grouped("experts' gate and up", rows, groups, 2 * width, h_);
    add("experts' activation", "SwiGlu", {{rows, 2 * width}}, {{rows, width}});
    add_grouped("experts' down", rows, groups, h_, width);
    add_collective("combine all-to-all", "hcom_alltoallv_", rows * h_, peers);
    add("combine", "muls_add_kernel", {{rows, h_}, {rows, h_}}, {{rows, h_}});
    add_feed_forward("shared expert's ", model_.shared_width);
  }

  const ModelShape& model_;
  const Serving& serving_;
  ModelPass& pass_;
  bool decodes_, is_quantised_;
  DType floats_;
  int64_t t_, h_, heads_, pages_;
  int64_t count_ = 1;  // of the steps that are being added
};

}  // namespace

ModelPass::ModelPass(const ModelShape& model, const Serving& serving, bool decodes) {
  check(model, serving);
  PassBuilder(model, serving, decodes, *this).build();
}

std::vector<std::pair<std::string, Row>> rows_of_model(const ModelShape& model, Serving serving, const Shape& batches,
                                                       const Shape& contexts) {
  std::vector<std::pair<std::string, Row>> rows;
  for (const bool decodes : {true, false}) {
    for (const int64_t batch : batches) {
      for (const int64_t context : contexts) {
        serving.batch = batch;
        serving.context = context;
        for (const Step& step : ModelPass(model, serving, decodes).steps)
          if (!step.ways[0].row.has(column::kMessageBytes)) rows.emplace_back(step.ways[0].kernel, step.ways[0].row);
      }
    }
  }
  return rows;
}

}  // namespace kw::perfdb
