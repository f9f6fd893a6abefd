// DeepSeek's indexer, which chooses the keys that each query of its sparse attention sees.
#include "ops/library/attention/paged_queries.h"
#include "ops/library/attention/softmax_average.h"

namespace kw::ops {
namespace {

constexpr int64_t kScoredAtOnce = 128;

struct IndexerTiles {
  int64_t heads;
  int64_t d;
  int64_t kept;
  int64_t spare;         ///< Tiles of scores that are added to the list before it is cut back.
  int64_t scores_first;  ///< Whether all scores are worked out beforehand, so that threads can share one query.

  bool covers(const IndexerTiles& other) const { return heads == other.heads && d == other.d && kept == other.kept; }
};

/// The best keys so far stay at the front of a list, which is cut back to them whenever it is full. So the kernel does
/// not depend on the length of a sequence, and with many queries neither does its memory.
class IndexerKernel {
 public:
  IndexerKernel(Builder& k, const Parameters& p, IndexerTiles tiles)
      : k_(k),
        p_(p),
        tiles_(tiles),
        queries_(k, p),
        page_(p["key"].size(1)),
        tiles_in_page_((page_ + kScoredAtOnce - 1) / kScoredAtOnce) {}

  void record() {
    auto count = p_["query"].size(0);
    if (tiles_.scores_first == 0) {
      for (auto t : k_.parallel(count)) choose(t, [&](const Keys& keys) { return scores_of_keys(t, keys); });
      return;
    }
    auto most = k_.constant(0);
    for (auto t : k_.range(count)) most = maximum(most, tiles_of(t));
    const TensorRef all = k_.local("all_scores", f32, {count, most, kScoredAtOnce});
    constexpr int64_t kTilesInTask = 8;
    for (auto t : k_.parallel(count))
      for (auto first : k_.parallel(0, most, kTilesInTask))
        for (auto tile : k_.range(first, minimum(first + kTilesInTask, tiles_of(t))))
          all.store({t, tile, 0}, scores_of_keys(t, keys_of(t, tile)));
    for (auto t : k_.parallel(count))
      choose(t, [&](const Keys& keys) { return all.load({t, keys.tile, 0}, {keys.count}); });
  }

 private:
  /// A tile of visible keys, which never leaves a page.
  struct Keys {
    Value tile;
    Value entry;  ///< Of the block table.
    Value row;    ///< In the page.
    Dim count;
  };

  Value tiles_of(const Value& t) const {
    auto visible = queries_.visible(t);
    return visible / page_ * tiles_in_page_ + (visible % page_ + kScoredAtOnce - 1) / kScoredAtOnce;
  }

  Keys keys_of(const Value& t, const Value& tile) const {
    auto entry = tile / tiles_in_page_, row = tile % tiles_in_page_ * kScoredAtOnce;
    return {tile, entry, row, upto(kScoredAtOnce, minimum(page_, queries_.visible(t) - entry * page_) - row)};
  }

  Value scores_of_keys(const Value& t, const Keys& keys) const {
    auto query = p_["query"].load({t, 0, 0}, {tiles_.heads, tiles_.d}, Bounds::exact);
    auto weights = p_["weights"].load({t, 0}, {1, tiles_.heads}, Bounds::exact).to(f32);
    auto block = p_["block_table"].at({queries_.sequence(t), keys.entry});
    auto key = p_["key"].load({block, keys.row, 0, 0}, {keys.count, 1, tiles_.d}).reshape({kScoredAtOnce, tiles_.d});
    return sum(maximum(matmul(key, query.transpose()), 0) * weights, 1).reshape({kScoredAtOnce});
  }

  void choose(const Value& t, const std::function<Value(const Keys&)>& score) {
    const int64_t kept = tiles_.kept, capacity = kept + tiles_.spare * kScoredAtOnce;
    const TensorRef scores = k_.local("scores", f32, {capacity}), places = k_.local("places", i32, {capacity});
    auto count = k_.constant(0), tiles = tiles_of(t);
    for (auto first : k_.range(0, tiles, tiles_.spare)) {
      for (auto tile : k_.range(first, minimum(first + tiles_.spare, tiles))) {
        const Keys keys = keys_of(t, tile);
        auto tokens = k_.iota(keys.count, i32) + (keys.entry * page_ + keys.row).to(i32);
        scores.store({count}, score(keys));
        places.store({count}, tokens);
        count += tokens.extent(0);
      }
      const Sorted best = top_k(scores.load({0}, {upto(capacity, count)}), kept, 0);
      places.store({0}, gather(places.load({0}, {upto(capacity, count)}), best.indices, 0));
      scores.store({0}, best.values);
      count = minimum(count, kept);
    }
    const auto write = [&](const TensorRef& out, const TensorRef& list, const Operand& padding) {
      list.store({count}, k_.full(list.dtype(), {upto(kept, kept - count)}, padding));
      out.store({t, 0, 0}, list.load({0}, {kept}).to(out.dtype()));
    };
    write(p_["sparse_indices"], places, -1);
    if (p_.has("sparse_values")) write(p_["sparse_values"], scores, -INFINITY);
  }

  Builder& k_;
  const Parameters& p_;
  IndexerTiles tiles_;
  PagedQueries queries_;
  Value page_;
  Value tiles_in_page_;
};

void indexer_kernel(Builder& k, const Parameters& p, IndexerTiles tiles) { IndexerKernel(k, p, tiles).record(); }

void dispatch_indexer(Invocation& call) {
  constexpr int64_t kMostKept = 1 << 20, kFewQueries = 64;
  const int64_t kept = call.size("sparse_count");
  if (kept > kMostKept) call.refuse("`sparse_count` is {}, but the most is {}", kept, kMostKept);
  std::vector<Passed> others{call.in("weights"), call.out("sparse_indices")};
  if (call.settings.flag("return_value")) others.push_back(call.out("sparse_values"));
  call.launch(
      indexer_kernel, with_sequences(call, others),
      {call.size("heads"), call.size("d"), kept,
       (capacity_for(std::max<int64_t>(2 * kept, 1024)) - kept) / kScoredAtOnce, call.size("t") < kFewQueries ? 1 : 0});
}

void indexer_reference(Reference& r) {
  const int64_t heads = r.size("heads"), d = r.size("d"), kept = r.size("sparse_count");
  const std::vector<PagedQuery> queries = paged_queries(r.call.given(), r.settings);
  parallel_for(std::ssize(queries), [&](int64_t t) {
    Channels channels{nullptr, {}, d};
    for (int64_t j = 0; j < queries[t].visible; ++j)
      channels.keys.push_back(&r["key"].values[row_of_token(r.call.given(), queries[t].sequence, j) * d]);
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
      const int64_t first = row_of_token(inputs, sequence, token) * d;
      for (int64_t i = first; i < first + d; ++i) key.set(i, factor * key.get(i));
    };
    for (int64_t token = std::max<int64_t>(query.keys - 4, 0); token < query.keys; ++token) scale(token, 8);
    for (int64_t token = 0; token < 2 && query.keys > 8; ++token) scale(token, 0);
  }
}

}  // namespace

std::vector<Operator> lightning_indexer_operators() {
  return {
      {.name = "lightning_indexer",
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
                      {"return_value: bool = false", "also give the scores", "attributes.sparse_values.has_value()"}},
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
