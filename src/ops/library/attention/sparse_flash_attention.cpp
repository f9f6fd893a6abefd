// DeepSeek's sparse attention: each query attends to the keys that are listed for it.
#include <unordered_set>

#include "ops/library/attention/paged_queries.h"
#include "ops/library/attention/softmax_average.h"

namespace kw::ops {
namespace {

struct ListedTiles {
  int64_t heads;
  int64_t keys;
  int64_t key_width;
  int64_t rope_width;
  int64_t value_width;
  int64_t block_size;
  int64_t widens_values;
  int64_t is_for_gpu;

  bool covers(const ListedTiles& other) const {
    const auto meaning = [](const ListedTiles& t) {
      return std::tie(t.key_width, t.rope_width, t.value_width, t.block_size);
    };
    return meaning(*this) == meaning(other);
  }
};

/// Checks a query's list, and gives its length without the padding at its end.
Value listed_blocks(Builder& k, const TensorRef& indices, const Value& t, const Value& blocks) {
  constexpr int64_t kAtOnce = 1024;
  auto length = k.constant(0);
  for (auto first : k.range(0, indices.size(2), kAtOnce)) {
    auto listed = indices.load({t, 0, first}, {kAtOnce}, Bounds::clipped);
    auto low = amin(listed, 0).item(), high = amax(listed, 0).item();
    k.require(low >= -1 && high < blocks, "`sparse_indices`[{}] holds {}, but must hold -1 or indices below {}",
              {t, where(low < -1, low, high), blocks});
    auto last = amax(where(listed >= 0, k.iota(listed.dim(0), i32), -1), 0).item();
    length = where(last >= 0, first + last + 1, length);
  }
  return length;
}

void listed_attention_kernel(Builder& k, const Parameters& p, ListedTiles tiles) {
  const PagedQueries queries(k, p);
  const TensorRef &indices = p["sparse_indices"], &out = p["attention_out"];
  const int64_t block_size = tiles.block_size;
  auto page = p["key"].size(1);
  for (auto t : k.parallel(out.size(0))) {
    for (auto head : k.parallel(0, out.size(1), tiles.heads)) {
      const Dim heads = upto(tiles.heads, out.size(1) - head);
      auto b = queries.sequence(t), visible = queries.visible(t);
      auto slots =
          block_size * listed_blocks(k, indices, t, (p["actual_seq_lengths_kv"].at({b}) + block_size - 1) / block_size);
      auto query = p["query"].load({t, head, 0}, {heads, tiles.key_width}, Bounds::exact);
      if (tiles.rope_width > 0)
        query = concatenate({query, p["query_rope"].load({t, head, 0}, {heads, tiles.rope_width}, Bounds::exact)}, 1);

      OnlineSoftmax softmax(k, heads, tiles.value_width, tiles.is_for_gpu != 0);
      for (auto first : k.range(0, slots, tiles.keys)) {
        const Dim count = upto(tiles.keys, slots - first);
        auto slot = k.iota(count) + first;
        auto listed = block_size == 1
                          ? indices.load({t, 0, first}, {count}, Bounds::exact).to(i64)
                          : indices.gather({t, 0, slot / block_size}).to(i64) * block_size + slot % block_size;
        auto is_seen = listed >= 0 && listed < visible;
        auto some_seen = amax(where(is_seen, listed, -1), 0).item();
        k.when(some_seen >= 0, [&] {
          // A hidden row may hold NaN, so one that is seen is read in its place.
          auto token = where(is_seen, listed, some_seen);
          const Indices rows{p["block_table"].gather({b, token / page}), token % page, 0, 0};
          auto key = p["key"].gather(rows, {tiles.key_width});
          if (tiles.rope_width > 0) key = concatenate({key, p["key_rope"].gather(rows, {tiles.rope_width})}, 1);
          auto weights = softmax.add(where(is_seen, matmul(query, key.transpose()) * p.number("scale"), -INFINITY));
          auto values = p["value"].gather(rows, {tiles.value_width});
          softmax.weighted = weigh_values(weights, tiles.widens_values != 0 ? values.to(f32) : values, softmax.weighted,
                                          tiles.is_for_gpu != 0);
        });
      }
      out.store({t, head, 0}, softmax.average().to(out.dtype()));
    }
  }
}

int64_t rotary_width(const Invocation& call) { return call.has("query_rope") ? call.size("r") : 0; }

int64_t sparse_block_size(const Settings& settings) {
  const int64_t size = settings.integer("sparse_block_size", 1);
  if (size > INT32_MAX) fail("`sparse_block_size` is {}, but the most is {}", size, INT32_MAX);
  return size;
}

void dispatch_listed_attention(Invocation& call) {
  if (call.has("query_rope") != call.has("key_rope")) call.refuse("`query_rope` and `key_rope` go together");
  if (call.size("dv") == 0) call.refuse_tensor("value", "of rows that have channels");
  const double scale = scale_of(call.settings, call.size("d") + rotary_width(call));
  const std::vector<Passed> arguments = with_sequences(call, {call.in("value"),
                                                              call.in("sparse_indices"),
                                                              call.in("query_rope"),
                                                              call.in("key_rope"),
                                                              call.out("attention_out"),
                                                              {"scale", scale}});
  const ScoreTile most = largest_score_tile(call, call["query"].dtype(), call.size("heads"), call.size("dv"));
  const int64_t heads = std::min(call.size("heads"), most.rows);
  const auto launch = [&](int64_t keys) {
    call.launch(listed_attention_kernel, arguments,
                {heads, keys, call.size("d"), rotary_width(call), call.size("dv"), sparse_block_size(call.settings),
                 widens_values(call.target, heads) ? 1 : 0, is_gpu(call.target) ? 1 : 0});
  };
  launch(most.keys);
  for (const int64_t keys : {most.keys / 2, most.keys * 2})
    call.offer(fmt::format("{}_keys", keys), [&] { launch(keys); });
}

/// The cache rows of the keys that a query lists and sees.
Shape listed_rows(const Invocation& call, int64_t t, const PagedQuery& query) {
  const int64_t n = call.size("n"), size = sparse_block_size(call.settings);
  const Tensor& indices = call["sparse_indices"];
  Shape rows;
  for (int64_t i = 0; i < n; ++i) {
    const auto block = static_cast<int64_t>(indices.get(t * n + i));
    if (block < -1 || block * size >= query.keys)
      fail("`sparse_indices`[{}] holds {}, but its sequence has {} keys", t, block, query.keys);
    for (int64_t token = block * size; block >= 0 && token < std::min((block + 1) * size, query.visible); ++token)
      rows.push_back(row_of_token(call.given(), query.sequence, token));
  }
  return rows;
}

void listed_attention_reference(Reference& r) {
  const std::vector<PagedQuery> queries = paged_queries(r.call.given(), r.settings);
  const double scale = scale_of(r.settings, r.size("d") + rotary_width(r.call));
  const int64_t heads = r.size("heads"), dv = r.size("dv");
  for (int64_t t = 0; t < std::ssize(queries); ++t) {
    const Shape rows = listed_rows(r.call, t, queries[t]);
    const auto rows_of = [&](const Array& cache) {
      std::vector<const double*> starts;
      for (const int64_t row : rows) starts.push_back(cache.values.data() + row * cache.shape[3]);
      return starts;
    };
    parallel_for(heads, [&](int64_t head) {
      std::vector<Channels> parts;
      for (const auto& [query, key] : {std::pair{"query", "key"}, {"query_rope", "key_rope"}})
        if (r.has(key))
          parts.push_back(
              {r[query].values.data() + (t * heads + head) * r[key].shape[3], rows_of(r[key]), r[key].shape[3]});
      SoftmaxAverage(scores_of(parts, scale), r["value"].dtype)
          .store(r.result("attention_out"), (t * heads + head) * dv, dv, rows_of(r["value"]));
    });
  }
}

/// The `pairs` of a query's head and a key that it sees, and the `keys` and `values` that any query sees.
Quantities measure_listed_attention(const Invocation& call) {
  int64_t pairs = 0, t = 0;
  std::unordered_set<int64_t> keys;
  for (const PagedQuery& query : paged_queries(call.given(), call.settings)) {
    const Shape rows = listed_rows(call, t++, query);
    pairs += std::ssize(rows) * call.size("heads");
    keys.insert(rows.begin(), rows.end());
  }
  return {{"pairs", pairs},
          {"keys", keys.size()},
          {"values", call["key"].data() == call["value"].data() ? 0 : keys.size()},
          {"r", rotary_width(call)}};
}

void generate_listed_attention(Generator& g) {
  const int64_t t = total_of(g, "queries");
  g.make("query", {t, g.size("heads"), g.size("d")});
  g.make("key", generated_cache(g, "d"));
  g.make("value", generated_cache(g, "dv"));
  g.make("sparse_indices", {t, 1, g.size("n")});
  generate_block_table(g);
  if (g.wants("query_rope")) g.make("query_rope", {t, g.size("heads"), g.size("r")});
  if (g.wants("key_rope")) g.make("key_rope", generated_cache(g, "r"));
}

/// Distinct visible blocks in any order, as an indexer gives them.
void fill_listed_blocks(const Tensor& indices, Generator& g) {
  const int64_t n = indices.shape()[2], size = sparse_block_size(g.settings);
  const Shape queries = lengths_of(g, "queries"), keys = lengths_of(g, "keys");
  fill_from(indices, Shape(indices.count(), -1));
  for (int64_t b = 0, t = 0; b < std::ssize(queries); ++b) {
    for (int64_t later = queries[b]; later-- > 0; ++t) {
      const int64_t blocks = ceil_div(std::max<int64_t>(keys[b] - (is_causal(g.settings) ? later : 0), 0), size);
      fill_distinct(narrowed(narrowed(indices, 0, t, 1), 2, 0, std::min(n, blocks)), g.random(), blocks);
    }
  }
}

/// Each list also names the first hidden key, or else the last one of the sequence.
void harden_listed_attention(const NamedTensors& inputs, const Settings& settings, Random& random) {
  const int64_t d = inputs.at("key").shape()[3];
  const int64_t channels = d + (inputs.contains("key_rope") ? inputs.at("key_rope").shape()[3] : 0);
  vary_scores(inputs, {"query", "key", "query_rope"}, d, channels, scale_of(settings, channels));
  add_means(inputs.at("value"), inputs.at("value").shape()[3], random);
  const Tensor& indices = inputs.at("sparse_indices");
  const int64_t n = indices.shape()[2];
  int64_t first = 0;
  for (const PagedQuery& query : paged_queries(inputs, settings)) {
    const int64_t edge = std::min(query.visible, query.keys - 1) / sparse_block_size(settings);
    bool is_listed = n == 0 || query.keys == 0;
    for (int64_t i = 0; i < n; ++i) is_listed = is_listed || indices.get(first + i) == static_cast<double>(edge);
    if (!is_listed) indices.set(first, static_cast<double>(edge));
    first += n;
  }
}

}  // namespace

std::vector<Operator> sparse_flash_attention_operators() {
  return {{.name = "sparse_flash_attention",
           .kernel_types = {"SparseFlashAttention"},
           .summary = "Attention of each query to the keys of a paged cache that are listed for it, and that it sees.",
           .inputs = {"query: F[t, heads, d]",
                      "key: F[blocks, page, 1, d]",
                      {"value: F[blocks, page, 1, dv]", "in MLA, the same tensor as key"},
                      {"sparse_indices: int32[t, 1, n]", "positions in the sequence, in blocks; -1 names none",
                       fill_listed_blocks},
                      block_table_input(),
                      query_ends_input(),
                      key_lengths_input(),
                      {"query_rope?: F[t, heads, r]", "more channels of the queries"},
                      {"key_rope?: F[blocks, page, 1, r]", "more channels of the keys"}},
           .outputs = {{"attention_out: F[t, heads, dv]", "0 for a query that sees no key"}},
           .attributes = {{"scale?: float", "factor on the scores; 1 / sqrt(d + r) unless given"},
                          {"sparse_block_size: int = 1", "tokens that one index names"},
                          sparse_mode_attribute()},
           .example = "b=8 queries=1 keys=8192 heads=128 d=512 dv=512 r=64 n=2048 page=128 with=query_rope,key_rope",
           .dispatch = dispatch_listed_attention,
           .reference = listed_attention_reference,
           .flops = "2*pairs*d+2*pairs*dv+2*pairs*r+5*pairs",
           .reads = "key=keys*d key_rope=keys*r value=values*dv",
           .matmul_operand = "query",
           .measure = measure_listed_attention,
           .generate = generate_listed_attention,
           .harden = harden_listed_attention}};
}

}  // namespace kw::ops
