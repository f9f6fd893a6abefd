#include "ops/library/attention/paged_queries.h"

namespace kw::ops {
namespace {

constexpr const char* kQueryEnds = "actual_seq_lengths_query";
constexpr const char* kKeyLengths = "actual_seq_lengths_kv";

int64_t generated_table_width(const Generator& g) {
  const Shape keys = lengths_of(g, "keys");
  return keys.empty() ? 0 : ceil_div(std::ranges::max(keys), g.settings.integer("page", 1));
}

}  // namespace

bool is_causal(const Settings& settings) { return settings.choice("sparse_mode", {"0", "3"}) == "3"; }

std::vector<Passed> with_sequences(Invocation& call, const std::vector<Passed>& others) {
  if (call.size("page") == 0) call.refuse_tensor("key", "of blocks that have rows");
  if (call.size("heads") == 0 || call.size("d") == 0) call.refuse_tensor("query", "of heads that have channels");
  std::vector<Passed> all{call.in("query"),       call.in("key"),
                          call.in(kQueryEnds),    call.in(kKeyLengths),
                          call.in("block_table"), {"is_causal", int64_t{is_causal(call.settings)}}};
  all.insert(all.end(), others.begin(), others.end());
  return all;
}

PagedQueries::PagedQueries(Builder& k, const Parameters& p) : table_(k.local("queries", i64, {p["query"].size(0), 2})) {
  const TensorRef &ends = p[kQueryEnds], &blocks = p["block_table"];
  require_ends(k, ends, kQueryEnds, p["query"].size(0));
  auto page = p["key"].size(1), room = minimum(blocks.size(1) * page, INT32_MAX);
  auto count = k.constant(0);
  for (auto b : k.range(ends.size(0))) {
    auto queries = ends.at({b}) - count, keys = p[kKeyLengths].at({b});
    k.require(keys >= 0 && keys <= room, fmt::format("`{}`[{{}}] is {{}}, but must be from 0 to {{}}", kKeyLengths),
              {b, keys, room});
    for (auto entry : k.range(where(queries > 0, (keys + page - 1) / page, 0)))
      page_at(k, blocks, b, entry, p["key"].size(0));
    append_rows(k, table_, count, queries, 1, [&](const Value& i) {
      return std::vector{b, maximum(keys - p.number("is_causal") * (queries - 1 - i), 0)};
    });
  }
}

std::vector<PagedQuery> paged_queries(const NamedTensors& inputs, const Settings& settings) {
  std::vector<PagedQuery> queries;
  const bool hides_later_keys = is_causal(settings);
  const int64_t count = inputs.at("query").shape()[0];
  const Tensor& ends = inputs.at(kQueryEnds);
  const int64_t room = inputs.at("block_table").shape()[1] * inputs.at("key").shape()[1];
  for (int64_t b = 0; b < ends.count(); ++b) {
    const auto end = static_cast<int64_t>(ends.get(b)), keys = static_cast<int64_t>(inputs.at(kKeyLengths).get(b));
    if (end < std::ssize(queries) || end > count || keys < 0 || keys > room)
      fail("sequence {} cannot end at query {} and have {} keys", b, end, keys);
    for (int64_t later = end - std::ssize(queries); later-- > 0;)
      queries.push_back({b, keys, hides_later_keys ? std::max<int64_t>(keys - later, 0) : keys});
  }
  if (std::ssize(queries) != count)
    fail("`{}` ends at {}, but there are {} queries", kQueryEnds, queries.size(), count);
  return queries;
}

int64_t row_of_token(const NamedTensors& inputs, int64_t sequence, int64_t token) {
  const Tensor& table = inputs.at("block_table");
  const Shape& cache = inputs.at("key").shape();
  const auto block = static_cast<int64_t>(table.get(sequence * table.shape()[1] + token / cache[1]));
  if (block < 0 || block >= cache[0]) fail("`block_table` holds {}, but the cache has {} blocks", block, cache[0]);
  return block * cache[1] + token % cache[1];
}

Declaration query_ends_input() {
  return {"actual_seq_lengths_query: int32[b]", "running totals of the queries", running_totals("queries")};
}

Declaration key_lengths_input() {
  return {"actual_seq_lengths_kv: int32[b]", "cached tokens, the queries included",
          [](const Tensor& tensor, Generator& g) { fill_from(tensor, lengths_of(g, "keys")); }};
}

Declaration block_table_input() { return {"block_table: int32[b, width]", "each sequence's blocks", fill_block_table}; }

Attribute sparse_mode_attribute() { return {"sparse_mode: int = 3", "3: causal from the bottom right; 0: all keys"}; }

Shape generated_cache(const Generator& g, const char* width) {
  return {g.size("b") * generated_table_width(g) + 1, g.size("page"), 1, g.size(width)};
}

void generate_block_table(Generator& g) { g.make("block_table", {g.size("b"), generated_table_width(g)}); }

}  // namespace kw::ops
