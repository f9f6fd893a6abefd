// The steps by which a layer mixes tokens: each kind of attention, and recurrences.
#include <algorithm>
#include <cmath>
#include <utility>

#include "numeric/dtype.h"
#include "perfdb/grid/generators.h"
#include "perfdb/grid/launch_rows.h"
#include "perfdb/grid/step_list.h"

namespace kw::perfdb {
namespace {

class MixerSteps {
 public:
  explicit MixerSteps(StepList& list)
      : list_(list),
        model_(list.model),
        layer_(*list.layer),
        batch_(list.serving.batch),
        context_(list.serving.context),
        t_(list.tokens),
        h_(list.model.hidden) {}

  void operator()(std::monostate /*none*/) { add_matrices(); }

  void operator()(const Attention& it) {
    const int64_t heads = list_.share(it.heads), kv_heads = list_.share(it.kv_heads), d = it.key_size,
                  e = it.value_size;
    const Shape q{t_, heads, d}, k{t_, kv_heads, d}, v{t_, kv_heads, e};
    const Shape keys{pages(), kPage, kv_heads, d}, values{pages(), kPage, kv_heads, e};
    std::vector<Output> outputs{{Projection::query, "queries", heads * (d + (it.gates_output ? e : 0))},
                                {Projection::key, "keys", kv_heads * d}};
    if (!it.keys_are_values) outputs.push_back({Projection::value, "values", kv_heads * e});
    list_.add_fused("queries, keys and values", outputs, it.has_bias);
    if (it.normalises_heads)
      list_.add("head norms and rotation", "split_qkv_rmsnorm_rope_kernel", {{t_, (heads + 2 * kv_heads) * d}, {d}},
                {{t_, heads * d}, {t_, kv_heads * d}, {t_, kv_heads * d}});
    else
      list_.add("rotation", "_triton_rope", {q, k, {std::max<int64_t>(t_, 2048), d}}, {q, k});
    list_.add("cache write", "ReshapeAndCacheNdKernel", {k, v, keys, values, {t_}}, {keys, values});
    cache_tokens(it.window, kv_heads * (d + e));
    list_.widen((heads + kv_heads) * (d + e));
    add_matrices();
    following_keys([&] {
      add_indexer();
      add_attention(it.window > 0 ? "attention in a window" : "attention",
                    {0, {}, {}, heads, kv_heads, d, e, 0, kPage, "TND", 3, false},
                    it.window > 0 ? it.window : layer_.selected, it.is_chunked);
    });
    list_.add_linear("attention output", list_.format_of(Projection::output), t_, h_, heads * e, it.has_output_bias);
  }

  void operator()(const LatentAttention& it) {
    const auto whole = [&] {
      const AttentionRow lengths{batch_, {t_ / batch_}, {context_}, list_.share(it.heads), 1, 0, 0, 0, 0, "", 0, false};
      return Launch{kernel_in_phase(kModuleKernel, list_.decodes),
                    module_row(h_, layer_, lengths, list_.format_of(Projection::output),
                               list_.type_or_floats(model_.cache_type), model_.dtype)};
    };
    following_keys([&] { list_.add_whole("attention module", whole, [&] { add_latent_parts(it); }); });
  }

  void operator()(const CompressedAttention& it) {
    const int64_t compressed = it.ratio > 0 ? context_ / it.ratio : 0, heads = list_.share(it.heads);
    add_matrices();
    cache_tokens(it.window, it.size);
    if (it.ratio > 0) cache_tokens(0, it.size, it.ratio);
    list_.widen(2 * heads * it.size);
    following_keys([&] {
      add_indexer();
      add_attention("attention", {0, {}, {}, heads, 1, it.size, it.size, 0, kPage, "TND", 3, false},
                    it.window + (layer_.selected > 0 ? std::min(compressed, layer_.selected) : compressed));
    });
  }

  void operator()(Recurrence it) {
    for (int64_t* size : {&it.heads, &it.key_heads, &it.channels}) *size = list_.share(*size);
    const auto floats = static_cast<double>(size_of(model_.dtype));
    const double state = Slot{{it.heads, it.key_size, it.value_size}}.elements();
    const double state_bytes = state * static_cast<double>(size_of(it.state_type));
    const double streams = 2 * Slot{{t_, it.channels}}.elements() * floats;
    add_matrices();
    list_.cache(state_bytes + Slot{{it.taps - 1, it.channels}}.elements() * floats);
    list_.widen(2 * it.channels);
    const auto add = [&](const char* name, const std::string& kernel, Row row, double flops, double bytes) {
      list_.add(
          {name, list_.count, {{kernel_in_phase(kernel, list_.decodes), std::move(row), {}, true, flops, bytes}}});
    };
    following_keys([&] {
      add("convolution", kConvolutionKernel, convolution_row(it, batch_, t_ / batch_, model_.dtype),
          2 * Slot{{t_, it.channels, it.taps}}.elements(), streams);
      // Each token decays the state, adds to it and reads it.
      add("recurrence", it.kernel, recurrence_row(it, batch_, t_ / batch_, model_.dtype),
          6 * static_cast<double>(t_) * state, streams + 2 * static_cast<double>(batch_) * state_bytes);
    });
  }

 private:
  int64_t pages() const { return batch_ * ceil_div(context_, kPage); }
  /// What a new token sees.
  int64_t keys_within(int64_t window) const { return window > 0 ? std::min(context_, window) : context_; }

  void following_keys(const std::function<void()>& add) {
    list_.driver = Driver::keys;
    add();
    list_.driver = Driver::tokens;
  }

  /// In whole pages, but for a window. There is one entry for each `ratio` tokens.
  void cache_tokens(int64_t window, int64_t width, int64_t ratio = 1, double extra_bytes = 0) {
    const int64_t paged = round_up(context_, kPage), entries = (window > 0 ? std::min(paged, window) : paged) / ratio;
    list_.cache(static_cast<double>(entries) *
                (static_cast<double>(width) * element_bytes(list_.type_or_floats(model_.cache_type)) + extra_bytes));
  }

  void add_matrices() {
    for (const LayerMatrix& it : layer_.matrices)
      list_.add_linear(it.name, it.format, t_,
                       it.split == LayerMatrix::Split::outputs ? list_.share(it.outputs) : it.outputs,
                       it.split == LayerMatrix::Split::inputs ? list_.share(it.inputs) : it.inputs);
  }

  /// Tables hold whole prompts, so those with a window become shorter ones with as many pairs of a query and a key.
  std::pair<int64_t, int64_t> prompts_like(int64_t window, bool is_chunked) const {
    if (keys_within(window) == context_) return {batch_, context_};
    const auto length = static_cast<double>(context_), w = static_cast<double>(window);
    const double rest = std::fmod(length, w);
    const double squares =
        static_cast<double>(batch_) * (is_chunked ? (length - rest) * w + rest * rest : 2 * length * w - w * w);
    const auto tokens = static_cast<double>(t_);
    const int64_t prompts = std::clamp<int64_t>(std::llround(tokens * tokens / squares), 1, kMostSequences);
    return {prompts, std::llround(std::sqrt(squares / static_cast<double>(prompts)))};
  }

  /// `it` lacks its batch and its lengths.
  void add_attention(const std::string& name, AttentionRow it, int64_t window, bool is_chunked = false) {
    if (!list_.is_wanted()) return;
    const auto [batch, keys] =
        list_.decodes ? std::pair(batch_, keys_within(window)) : prompts_like(window, is_chunked);
    it.batch = batch;
    it.queries = {list_.decodes ? 1 : keys};
    it.keys = {keys};
    const auto row = [&] { return attention_row(it, model_.key, model_.dtype); };
    const std::string& cache = model_.cache_type;
    if (list_.decodes)
      return list_.add(
          {name, list_.count, {{kAttentionKernel, cache.empty() ? row() : with_cache_type(row(), cache)}}});
    Step step{name, list_.count, {{kAttentionKernel, row()}}};
    if (std::exchange(it.page, 0) > 0) step.ways.push_back({kAttentionKernel, row()});
    // With an 8-bit cache, engines on GPUs take a prompt's keys in 8 bits too, and some of them its queries.
    if (!cache.empty())
      for (const std::string& queries : {list_.type_or_floats(""), cache})
        step.ways.insert(step.ways.begin(), {kAttentionKernel, short_attention_row(it, queries, cache), {}, true});
    list_.add(std::move(step));
  }

  /// Every device has all of it.
  void add_indexer() {
    if (!layer_.indexer) return;
    const auto [heads, size, ratio] = *layer_.indexer;
    cache_tokens(0, size, ratio, model_.cache_type.empty() ? 0 : 4);  // 8-bit keys have a scale
    // Keys and values of half the size take the same arithmetic and traffic as its scores.
    const int64_t half = ceil_div(size, 2);
    add_attention("indexer's scores", {0, {}, {}, heads, 1, half, half, 0, kPage, "TND", 3, false},
                  ceil_div(context_, ratio));
  }

  void add_latent_parts(const LatentAttention& it) {
    const int64_t heads = list_.share(it.heads), rank = it.key_rank, r = it.rope_size, plain = it.plain_size;
    const int64_t v = it.value_size;
    const Shape angles{t_, 1, 1, r}, rotary_cache{pages(), kPage, 1, r}, latent_cache{pages(), kPage, 1, rank};
    const auto project = [&](const char* name, Projection projection, int64_t n, int64_t k) {
      list_.add_linear(name, list_.format_of(projection), t_, n, k);
    };
    if (const int64_t q_rank = it.query_rank; q_rank > 0) {
      project("query compression", Projection::query_compression, q_rank, h_);
      list_.add("query norm", "RmsNorm", {{t_, q_rank}, {q_rank}}, {{t_, q_rank}, {t_, 1}});
    }
    project("queries", Projection::query, heads * (plain + r), it.query_rank > 0 ? it.query_rank : h_);
    list_.add("rotation", "InterleaveRope", {{t_, heads, 1, r}, angles, angles}, {{t_, heads, 1, r}});
    project("key compression", Projection::key_compression, rank + r, h_);
    list_.add("cache write", "KvRmsNormRopeCache",
              {{t_, 1, 1, rank + r}, {rank}, angles, angles, {t_}, rotary_cache, latent_cache},
              {rotary_cache, latent_cache, angles, {t_, 1, 1, rank}});
    cache_tokens(0, rank + r);
    list_.widen(2 * heads * (plain + r + v));
    add_matrices();
    add_indexer();
    if (list_.decodes) {
      // Decoding stays in the latent space, and moves the keys' and values' weights to the queries and the result.
      list_.add("query absorption", "TransposeBatchMatMul", {{heads, t_, plain}, {heads, plain, rank}},
                {{t_, heads, rank}});
      add_attention("attention", {0, {}, {}, heads, 1, rank, rank, r, kPage, "BNSD_NBSD", 0, false}, layer_.selected);
      list_.add("value expansion", "TransposeBatchMatMul", {{heads, t_, rank}, {heads, rank, v}}, {{t_, heads, v}});
      list_.hold(list_.format_of(Projection::key_expansion), heads * (plain + v), rank);
    } else {
      project("keys and values", Projection::key_expansion, heads * (plain + v), rank);
      add_attention("attention", {0, {}, {}, heads, heads, plain + r, v, 0, 0, "TND", 3, false}, layer_.selected);
    }
    project("attention output", Projection::output, h_, heads * v);
  }

  StepList& list_;
  const Model& model_;
  const Layer& layer_;
  int64_t batch_, context_, t_, h_;
};

}  // namespace

void add_mixer(StepList& steps) { std::visit(MixerSteps(steps), steps.layer->mixer); }

}  // namespace kw::perfdb
