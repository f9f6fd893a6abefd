// DeepSeek's indexer, which chooses the keys that each query of its sparse attention sees.
#include "ops/library/attention/paged_queries.h"
#include "ops/library/attention/softmax_average.h"

namespace kw::ops {
namespace {

constexpr int64_t kScoredAtOnce = 128;

/// The best keys so far stay at the front of a list, which is cut back to them whenever it is full. So neither memory nor
/// the kernel depends on the length of a sequence.
void indexer_kernel(Builder& k, const Parameters& p, int64_t heads, int64_t d, int64_t kept, TileSide spare_tiles) {
  const int64_t capacity = kept + spare_tiles * kScoredAtOnce;
  const PagedQueries queries(k, p);
  auto page = p["key"].size(1), tiles_in_page = (page + kScoredAtOnce - 1) / kScoredAtOnce;
  for (auto t : k.parallel(p["query"].size(0))) {
    const TensorRef scores = k.local("scores", f32, {capacity}), places = k.local("places", i32, {capacity});
    auto query = p["query"].load({t, 0, 0}, {heads, d}, Bounds::exact);
    auto weights = p["weights"].load({t, 0}, {1, heads}, Bounds::exact).to(f32);
    auto visible = queries.visible(t);
    auto tiles = visible / page * tiles_in_page + (visible % page + kScoredAtOnce - 1) / kScoredAtOnce;
    auto count = k.constant(0);
    for (auto first : k.range(0, tiles, int64_t{spare_tiles})) {
      for (auto tile : k.range(first, minimum(first + int64_t{spare_tiles}, tiles))) {
        auto entry = tile / tiles_in_page, row = tile % tiles_in_page * kScoredAtOnce, token = entry * page + row;
        auto length = minimum(minimum(page - row, visible - token), kScoredAtOnce);
        const Dim keys = upto(kScoredAtOnce, length);
        auto key = p["key"].load({p["block_table"].at({queries.sequence(t), entry}), row, 0, 0}, {keys, 1, d});
        auto products = matmul(key.reshape({kScoredAtOnce, d}), query.transpose());
        scores.store({count}, sum(maximum(products, 0) * weights, 1).reshape({kScoredAtOnce}));
        places.store({count}, k.iota(keys, i32) + token.to(i32));
        count += length;
      }
      const Sorted best = top_k(scores.load({0}, {upto(capacity, count)}), kept, 0);
      places.store({0}, gather(places.load({0}, {upto(capacity, count)}), best.indices, 0));
      scores.store({0}, best.values);
      count = minimum(count, kept);
    }
    const auto write = [&](const TensorRef& out, const TensorRef& list, const Operand& padding) {
      list.store({count}, k.full(list.dtype(), {upto(kept, kept - count)}, padding));
      out.store({t, 0, 0}, list.load({0}, {kept}).to(out.dtype()));
    };
    write(p["sparse_indices"], places, -1);
    if (p.has("sparse_values")) write(p["sparse_values"], scores, -INFINITY);
  }
}

void dispatch_indexer(Invocation& call) {
  constexpr int64_t kMostKept = 1 << 20;
  const int64_t kept = call.size("sparse_count");
  if (kept > kMostKept) call.refuse("`sparse_count` is {}, but the most is {}", kept, kMostKept);
  std::vector<Passed> others{call.in("weights"), call.out("sparse_indices")};
  if (call.settings.flag("return_value")) others.push_back(call.out("sparse_values"));
  call.launch(indexer_kernel, with_sequences(call, others), call.size("heads"), call.size("d"), kept,
              (capacity_for(std::max<int64_t>(2 * kept, 1024)) - kept) / kScoredAtOnce);
}

void indexer_reference(Reference& r) {
  const int64_t heads = r.size("heads"), d = r.size("d"), kept = r.size("sparse_count");
  const std::vector<PagedQuery> queries = paged_queries(r.call.given(), r.settings);
  parallel_for(std::ssize(queries), [&](int64_t t) {
    Channels channels{nullptr, {}, d};
    for (int64_t j = 0; j < queries[t].visible; ++j)
      channels.keys.push_back(&r["key"].values[cache_row(r.call.given(), queries[t].sequence, j) * d]);
    std::vector<Sum> sums(channels.keys.size());
    std::vector<double> slacks(sums.size());
    for (int64_t head = 0; head < heads; ++head) {
      channels.query = &r["query"].values[(t * heads + head) * d];
      const std::vector<Bounded> products = scores_of({channels}, 1);
      const double weight = r["weights"](t, head);
      for (size_t j = 0; j < sums.size(); ++j) {
        const Bounded active = products[j].through([](double x) { return x < 0 ? 0 : x; });
        sums[j].add(active.value * weight);
        slacks[j] += active.slack() * std::abs(weight);
      }
    }
    std::vector<Bounded> scores(sums.size());
    for (size_t j = 0; j < sums.size(); ++j)
      scores[j] = Bounded::within(sums[j].value(), sums[j].total().slack() + slacks[j]);
    const std::vector<Bounded> best = best_places(scores, kept);
    for (int64_t i = 0; i < kept; ++i) {
      r.result("sparse_indices").set({t, 0, i}, i < std::ssize(best) ? best[i] : -1);
      if (!r.makes("sparse_values")) continue;
      if (i >= std::ssize(best)) {
        r.result("sparse_values").set_exactly({t, 0, i}, -HUGE_VAL);
        continue;
      }
      // A key that is nearly tied may have taken this place, with its own error.
      const Bounded& score = scores[static_cast<size_t>(best[i].value)];
      const double slack = best[i].slack() == 0 ? score.slack() : std::ranges::max(scores, {}, &Bounded::slack).slack();
      r.result("sparse_values").set({t, 0, i}, Bounded::within(score.value, slack));
    }
  });
}

/// The `pairs` of a query's head and a key that it sees, and the `keys` of the sequences that have queries.
Quantities measure_indexer(const Invocation& call) {
  double pairs = 0, keys = 0;
  int64_t sequence = -1;
  for (const PagedQuery& query : paged_queries(call.given(), call.settings)) {
    pairs += static_cast<double>(query.visible * call.size("heads"));
    if (std::exchange(sequence, query.sequence) != query.sequence) keys += static_cast<double>(query.keys);
  }
  return {{"pairs", pairs}, {"keys", keys}};
}

void generate_indexer(Generator& g) {
  const int64_t t = total_of(g, "queries");
  g.make("query", {t, g.size("heads"), g.size("d")});
  g.make("key", generated_cache(g, "d"));
  g.make("weights", {t, g.size("heads")});
  generate_block_table(g);
}

/// Each sequence's last keys score far from 0, so that a length or a mask that is one off shows. Its first are tied.
void harden_indexer(const NamedTensors& inputs, const Settings& settings, Random& /*random*/) {
  const Tensor& key = inputs.at("key");
  const int64_t d = key.shape()[3];
  int64_t sequence = -1;
  for (const PagedQuery& query : paged_queries(inputs, settings)) {
    if (std::exchange(sequence, query.sequence) == query.sequence) continue;
    const auto scale = [&](int64_t token, double factor) {
      const int64_t first = cache_row(inputs, sequence, token) * d;
      for (int64_t i = first; i < first + d; ++i) key.set(i, factor * key.get(i));
    };
    for (int64_t token = std::max<int64_t>(query.keys - 4, 0); token < query.keys; ++token) scale(token, 8);
    for (int64_t token = 0; token < 2 && query.keys > 8; ++token) scale(token, 0);
  }
}

}  // namespace

std::vector<Operator> lightning_indexer_operators() {
  return {{.name = "lightning_indexer",
           .kernel_types = {"LightningIndexer", "LightningIndexerVllm"},
           .summary = "For each query, the keys with the largest sums over its heads of weight * relu(query . key).",
           .inputs = {"query: F[t, heads, d]",
                      "key: F[blocks, page, 1, d]",
                      {"weights: F[t, heads]", "", weights("heads")},
                      query_ends_input(),
                      key_lengths_input(),
                      block_table_input()},
           .outputs = {{"sparse_indices: int32[t, 1, sparse_count]", "positions in the sequence, best first, then -1"},
                       {"sparse_values?: F[t, 1, sparse_count]", "with return_value: their scores, then -inf"}},
           .attributes = {{"sparse_count: size = 2048", "keys to choose"},
                          sparse_mode_attribute(),
                          {"return_value: bool = false", "also give the scores",
                           "attributes.sparse_values.has_value()"}},
           .example = "b=8 queries=1 keys=8192 heads=64 d=128 page=128",
           .dispatch = dispatch_indexer,
           .reference = indexer_reference,
           .flops = "2*pairs*d+3*pairs",
           .reads = "key=keys*d",
           .matmul_operand = "query",
           .measure = measure_indexer,
           .generate = generate_indexer,
           .harden = harden_indexer}};
}

}  // namespace kw::ops
