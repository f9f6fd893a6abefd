// Attention with an online softmax. A tile's rows are a few queries of all the heads that share their keys.
#include <bit>
#include <cmath>

#include "ops/library/attention/attention.h"
#include "target/matmul_blocking.h"
#include "target/nvidia.h"

namespace kw::ops {
namespace {

constexpr int64_t kRows = 128;
constexpr int64_t kKeys = 128;
/// Keys are split until there are this many tasks. It does not follow the threads, so that they change no result.
constexpr int64_t kEnoughTasks = 256;
constexpr int64_t kFewestKeysInPart = 1024;

struct Tiles {
  int64_t queries;
  int64_t heads;
  int64_t keys;
  int64_t key_width;
  int64_t rope_width;
  int64_t value_width;
  int64_t page;  ///< 0 if the keys are not paged.
  int64_t is_packed;
  int64_t splits_keys;
  int64_t hides_keys;     ///< Whether a tile may hold a key that only some of its queries see.
  int64_t widens_values;  ///< Whether they are multiplied in float32 anyway, so that the weights need no rounding.
  int64_t is_for_gpu;

  bool covers(const Tiles& other) const {
    const auto meaning = [](const Tiles& t) {
      return std::tie(t.heads, t.key_width, t.rope_width, t.value_width, t.page, t.is_packed);
    };
    return meaning(*this) == meaning(other);
  }
};

Value is_finite(const Value& x) { return abs(x) < INFINITY; }

struct Softmax {
  Value out;
  Value lse;
};

/// A part whose lse is infinite is empty.
Softmax merge(Builder& k, const Value& parts, const Dim& rows, const Dim& channels,
              const std::function<Value(const Value&)>& lse_of, const std::function<Value(const Value&)>& out_of) {
  auto largest = k.full(f32, {rows, 1}, -INFINITY);
  for (auto part : k.range(parts)) largest = maximum(largest, where(lse_of(part) == INFINITY, -INFINITY, lse_of(part)));
  auto total = k.zeros(f32, {rows, 1});
  auto weighted = k.zeros(f32, {rows, channels});
  for (auto part : k.range(parts)) {
    auto lse = lse_of(part);
    auto weight = where(abs(lse) == INFINITY, 0, exp(lse - largest));
    total += weight;
    weighted += where(abs(lse) == INFINITY, 0, weight * out_of(part).to(f32));
  }
  return {weighted * where(total == 0, 0, 1 / total), largest + log(total)};
}

class AttentionKernel {
 public:
  AttentionKernel(Builder& k, const Parameters& p, Tiles tiles, const char* key_lengths_name)
      : k_(k),
        p_(p),
        tiles_(tiles),
        key_lengths_name_(key_lengths_name),
        rows_(tiles.queries * tiles.heads),
        positions_(p["query"].size(2)),
        sequences_(k.local("sequences", i64, {p.number("batch"), int{kFields}})),
        tasks_(k.local("tasks", i64, {p["query"].size(0) * (positions_ / tiles.queries) + p.number("batch"), 2})),
        count_(k.constant(0)) {}

  void record() {
    list_tasks();
    if (tiles_.splits_keys == 0)
      return for_each_tile(
          [&](const Place& place) { attend(place, 0, 1, [&](const Softmax& result) { store(place, result); }); });
    const Value& parts = p_.number("parts");
    auto tiles = count_ * p_["query"].size(1) * (p_["query"].size(3) / tiles_.heads);
    const TensorRef outs = k_.local("outs", f32, {tiles, parts, rows_, tiles_.value_width});
    const TensorRef lses = k_.local("lses", f32, {tiles, parts, rows_, 1});
    for (auto part : k_.parallel(parts)) {
      for_each_tile([&](const Place& place) {
        attend(place, part, parts, [&](const Softmax& partial) {
          outs.store({place.number, part, 0, 0}, partial.out);
          lses.store({place.number, part, 0, 0}, partial.lse);
        });
      });
    }
    for_each_tile([&](const Place& place) {
      const auto loader = [&](const TensorRef& partials, int64_t width) {
        return [&, width](const Value& part) { return partials.load({place.number, part, 0, 0}, {place.rows, width}); };
      };
      store(place, merge(k_, parts, place.rows, tiles_.value_width, loader(lses, 1), loader(outs, tiles_.value_width)));
    });
  }

 private:
  enum Field : uint8_t { kQueryStart, kQueries, kKeyStart, kKeyCount, kFields };

  struct Place {
    Value number;
    Value sequence;
    Value kv_head;
    Value first;  ///< Of the tile's queries, within their sequence.
    Value count;  ///< With those that pad the sequence.
    Indices offsets;
    Dim queries;
    Dim rows;
  };

  /// Gives where the sequence starts and how long it is. `end` is where the one before it ends.
  std::pair<Value, Value> span_of(const Value& b, const char* lengths, const char* name, bool is_packed,
                                  const Value& end, const Value& room) {
    if (!p_.has(lengths)) return {k_.constant(0), room};
    auto given = p_[lengths].at({b});
    auto start = is_packed ? end : k_.constant(0);
    k_.require(given >= start && given <= room, fmt::format("`{}`[{{}}] is {{}}, but must be from {{}} to {{}}", name),
               {b, given, start, room});
    return {start, given - start};
  }

  void list_tasks() {
    const bool is_packed = tiles_.is_packed != 0;
    auto query_end = k_.constant(0), key_end = k_.constant(0);
    for (auto b : k_.range(p_.number("batch"))) {
      const auto [query_start, queries] =
          span_of(b, "query_lengths", "actual_seq_lengths", is_packed, query_end, positions_);
      const auto [key_start, keys] =
          span_of(b, "key_lengths", key_lengths_name_, is_packed && tiles_.page == 0, key_end,
                  tiles_.page > 0 ? p_["block_table"].size(1) * tiles_.page : p_["key"].size(2));
      auto padded = is_packed ? queries : positions_;
      if (p_.has("mask"))
        k_.require(queries == 0 || keys == 0 || (padded <= p_["mask"].size(2) && keys <= p_["mask"].size(4)),
                   "`atten_mask` covers {} queries and {} keys, but a sequence has {} and {}",
                   {p_["mask"].size(2), p_["mask"].size(4), padded, keys});
      sequences_.store({b, int{kQueryStart}}, query_start);
      sequences_.store({b, int{kQueries}}, queries);
      sequences_.store({b, int{kKeyStart}}, key_start);
      sequences_.store({b, int{kKeyCount}}, keys);
      append_rows(k_, tasks_, count_, padded, tiles_.queries,
                  [&](const Value& first) { return std::vector{b, first}; });
      query_end = query_start + queries;
      key_end = key_start + keys;
    }
    if (is_packed)
      k_.require(query_end == positions_, "`actual_seq_lengths` ends at {}, but there are {} queries",
                 {query_end, positions_});
  }

  Value field(const Value& sequence, Field which) const { return sequences_.at({sequence, int{which}}); }
  Operand batch_index(const Value& sequence) const { return tiles_.is_packed != 0 ? Operand(0) : sequence; }

  void for_each_tile(const std::function<void(const Place&)>& body) {
    auto kv_heads = p_["query"].size(1), head_tiles = p_["query"].size(3) / tiles_.heads;
    for (auto g : k_.parallel(kv_heads)) {
      for (auto turn : k_.parallel(count_)) {
        for (auto h : k_.parallel(head_tiles)) {
          auto task = count_ - 1 - turn;  // later queries see more keys, and long tasks should not come last
          auto b = tasks_.at({task, 0}), first = tasks_.at({task, 1});
          auto count = tiles_.queries == 1
                           ? k_.constant(1)
                           : minimum((tiles_.is_packed != 0 ? field(b, kQueries) : positions_) - first, tiles_.queries);
          body({(task * kv_heads + g) * head_tiles + h,
                b,
                g,
                first,
                count,
                {batch_index(b), g, field(b, kQueryStart) + first, h * tiles_.heads, 0},
                upto(tiles_.queries, count),
                upto(rows_, count * tiles_.heads)});
        }
      }
    }
  }

  Value load_queries(const Place& place, const char* name, int64_t width) const {
    return p_[name].load(place.offsets, {place.queries, tiles_.heads, width}, Bounds::exact).reshape({rows_, width});
  }

  void store(const Place& place, const Softmax& result) const {
    p_["out"].store(place.offsets,
                    result.out.reshape({tiles_.queries, tiles_.heads, tiles_.value_width}).to(p_["out"].dtype()));
    if (p_.has("lse")) p_["lse"].store(place.offsets, result.lse.reshape({tiles_.queries, tiles_.heads, 1}));
  }

  /// Gives a function that loads `count` rows from `start`, of any tensor of keys.
  std::function<Value(const char*, int64_t)> key_rows(const Place& place, const Value& key_start, const Value& start,
                                                      const Dim& count) {
    const int64_t page = tiles_.page;
    auto pages = p_["key"].size(0);
    if (page % tiles_.keys == 0) {
      const Indices offsets = page > 0 ? Indices{page_at(k_, p_["block_table"], place.sequence, start / page, pages),
                                                 place.kv_head, start % page, 0}
                                       : Indices{batch_index(place.sequence), place.kv_head, key_start + start, 0};
      return
          [=, this](const char* name, int64_t width) { return p_[name].load(offsets, {count, width}, Bounds::exact); };
    }
    auto keys = k_.iota(count) + start;
    for (auto entry : k_.range(start / page, (start + keys.extent(0) + page - 1) / page))
      page_at(k_, p_["block_table"], place.sequence, entry, pages);
    const Indices offsets{p_["block_table"].gather({place.sequence, keys / page}), place.kv_head, keys % page, 0};
    return [=, this](const char* name, int64_t width) { return p_[name].gather(offsets, {width}); };
  }

  void attend(const Place& place, const Operand& part, const Operand& parts,
              const std::function<void(const Softmax&)>& use) {
    const OnlineSoftmax state = accumulate(place, part, parts, false);
    const auto finish = [&](const OnlineSoftmax& last) {
      auto average = last.average();
      if (p_.has("value_scale")) average = average * p_["value_scale"].at({place.kv_head});
      use({average, last.largest + log(last.total)});
    };
    if (tiles_.hides_keys == 0) return finish(state);
    // A hidden key's weight is 0, but 0 times NaN or infinity is NaN. That is rare, so only then is more care taken.
    // Each way finishes by itself, so that the usual one keeps its sums in a GPU's registers, where rows add up best.
    const int first = tiles_.is_for_gpu != 0 ? 1 : 0;
    k_.when(
        is_finite(sum(sum(state.weighted, first), 1 - first).item()), [&] { finish(state); },
        [&] { finish(accumulate(place, part, parts, true)); });
  }

  /// What codes are multiplied as. Every such type holds them exactly.
  DType operands() const { return tiles_.widens_values != 0 ? f32 : p_["query"].dtype(); }

  Value weigh(const Value& weights, const Value& values, const Value& addend) const {
    return weigh_values(weights, tiles_.widens_values != 0 ? values.to(f32) : values, addend, tiles_.is_for_gpu != 0);
  }

  /// Gives the bits of `weigh`, but a value that is not finite reaches only the queries that see its key.
  Value weigh_visible_values(const Value& scores, const Value& weights, const Value& values, const Value& addend) {
    auto weighted = weigh(weights, where(is_finite(values), values, 0), addend);
    for (auto key : k_.range(values.extent(0))) {
      auto row = values.slice({key, 0}, {1, tiles_.value_width}, Bounds::exact).to(f32);
      k_.when(!amin(is_finite(row), 1).item(), [&] {
        auto is_seen = scores.slice({0, key}, {scores.dim(0), 1}, Bounds::exact) != -INFINITY;
        weighted = where(is_seen && !is_finite(row), weighted + row, weighted);
      });
    }
    return weighted;
  }

  OnlineSoftmax accumulate(const Place& place, const Operand& part, const Operand& parts, bool is_careful) {
    auto queries = field(place.sequence, kQueries), keys = field(place.sequence, kKeyCount);
    auto key_start = field(place.sequence, kKeyStart);
    auto origin = place.first + p_.number("aligns_ends") * (keys - queries);
    auto real = minimum(place.count, queries - place.first);
    // The first query sees from `low` to `high`, and each later one a key further.
    auto low = origin - p_.number("before"), high = origin + p_.number("after");
    auto begin = maximum(low, 0), end = where(real > 0, minimum(high + real, keys), 0);
    auto from = begin / tiles_.keys * tiles_.keys;
    if (tiles_.splits_keys != 0) {
      auto share = maximum(((end - from) / tiles_.keys / parts + 1) * tiles_.keys, kFewestKeysInPart);
      from = from + part * share;
      end = minimum(end, from + share);
    }

    auto query = load_queries(place, "query", tiles_.key_width);
    const bool has_codes = p_.has("key_scale"), joins_rope = tiles_.rope_width > 0 && !has_codes;
    if (joins_rope) query = concatenate({query, load_queries(place, "query_rope", tiles_.rope_width)}, 1);
    auto query_of_row = (k_.iota(query.dim(0)) / tiles_.heads).reshape({rows_, 1});
    OnlineSoftmax state(k_, query.dim(0), tiles_.value_width, tiles_.is_for_gpu != 0);
    for (auto j : k_.range(from, where(begin < end, end, from), tiles_.keys)) {
      auto start = maximum(j, begin), stop = minimum(j + tiles_.keys, end);
      const Dim count = upto(tiles_.keys, stop - start);
      const auto load = key_rows(place, key_start, start, count);
      auto key = load("key", tiles_.key_width);
      if (joins_rope) key = concatenate({key, load("key_rope", tiles_.rope_width)}, 1);
      auto scores =
          has_codes ? matmul(query.to(operands()), key.to(operands()).transpose()) * p_["key_scale"].at({place.kv_head})
                    : matmul(query, key.transpose());
      if (tiles_.rope_width > 0 && has_codes)
        scores = matmul(load_queries(place, "query_rope", tiles_.rope_width),
                        load("key_rope", tiles_.rope_width).transpose(), scores);
      scores = scores * p_.number("scale");
      k_.when(start < low + real - 1 || stop > high + 1 || real < place.count, [&] {
        const auto edge = [&](const Value& first_edge) {
          return minimum(maximum(first_edge - start + query_of_row, -1), tiles_.keys).to(i32);
        };
        auto column = k_.iota(count, i32);
        scores = where(column >= edge(low) && column <= where(query_of_row < real, edge(high), -1), scores, -INFINITY);
      });
      if (p_.has("mask")) scores = where(load_mask(place, start, count) != 0, -INFINITY, scores);

      auto weights = state.add(scores);
      auto stored = load("value", tiles_.value_width);
      auto values = has_codes ? stored.to(operands()) : stored;
      state.weighted = is_careful ? weigh_visible_values(scores, weights, values, state.weighted)
                                  : weigh(weights, values, state.weighted);
    }
    return state;
  }

  Value load_mask(const Place& place, const Value& start, const Dim& count) const {
    return p_["mask"]
        .load({place.sequence, place.kv_head, place.first, place.offsets[3], start},
              {place.queries, tiles_.heads, count}, Bounds::exact)
        .reshape({rows_, tiles_.keys});
  }

  Builder& k_;
  const Parameters& p_;
  Tiles tiles_;
  const char* key_lengths_name_;
  int64_t rows_;
  Value positions_;
  TensorRef sequences_;
  TensorRef tasks_;  // the sequence and the first query of each
  Value count_;
};

void attention_kernel(Builder& k, const Parameters& p, Tiles tiles, const char* key_lengths_name) {
  AttentionKernel(k, p, tiles, key_lengths_name).record();
}

void template_kernel(Builder& k, const Parameters& p, Capacity capacity) {
  const TensorRef& mask = p["atten_mask"];
  for (auto row : k.parallel(mask.size(0))) {
    const auto bytes = [&](const Operand& first, const Value& count) {
      return mask.load({row, first}, {upto(capacity, count)}) != 0;
    };
    k.require(!amax(bytes(0, row + 1), 0).item() && amin(bytes(row + 1, mask.size(1) - row - 1), 0).item(),
              "in modes 2 to 4 a square `atten_mask` must be the causal template, which hides just what is above its "
              "diagonal, but row {} is not; for another mask use `sparse_mode` 1",
              {row});
  }
}

}  // namespace

void require_causal_template(Invocation& call, const Tensor& mask) {
  call.launch(template_kernel, {reads("atten_mask", mask)}, coarse_capacity_for(mask.shape()[1]));
}

Value weigh_values(const Value& weights, const Value& values, const Value& addend, bool keeps_float16) {
  if (keeps_float16 && values.dtype() == f16) {
    // Each row's largest weight goes to the top of float16's range, so that the others do not underflow.
    auto scale = 0x1p15 / maximum(amax(weights, 1), 0x1p-24);
    return matmul((weights * scale).to(f16), values, addend * scale) * (1 / scale);
  }
  const DType dtype = values.dtype() == bf16 ? bf16 : f32;
  return matmul(weights.to(dtype), values.to(dtype), addend);
}

bool widens_values(const TargetInfo& target, int64_t rows) {
  return rows > kFewRows && !target.vector.has(kBf16Pairs) && target.matrix_units.empty();
}

ScoreTile largest_score_tile(const Invocation& call, DType dtype, int64_t rows, int64_t value_width) {
  if (!is_for_cuda(call)) return {kRows, kKeys};
  // The weighted sums and the scores stay in a block's registers, and two tiles of values in its shared memory.
  constexpr int64_t kSums = 64 * kBlockThreads;
  const auto width = static_cast<int64_t>(std::bit_ceil<uint64_t>(value_width));
  if (has_warpgroups(call.target) && rows >= kWarpgroupRows && width <= 512 && dtype != f32)
    return {std::min(2 * kSums / width, kRows), width > 128 ? kKeys / 2 : kKeys};
  const int64_t most = std::clamp<int64_t>(kSums / width, 16, kRows);
  return {most,
          std::min(width > 128 ? kKeys / 2 : kKeys,
                   kSums / 2 / std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil<uint64_t>(rows)), 16, most))};
}

OnlineSoftmax::OnlineSoftmax(Builder& k, const Dim& rows, int64_t channels, bool is_for_gpu)
    : largest(k.full(f32, {rows, 1}, -INFINITY)),
      total(k.zeros(f32, {rows, 1})),
      weighted(k.zeros(f32, {rows, channels})),
      is_for_gpu(is_for_gpu) {}

Value OnlineSoftmax::add(const Value& scores) {
  auto new_largest = maximum(largest, amax(scores, 1));
  auto base = where(new_largest == -INFINITY, 0, new_largest);
  auto weights = softmax_exp(scores - base, is_for_gpu);
  auto decay = softmax_exp(largest - base, is_for_gpu);
  total = total * decay + sum(weights, 1);
  weighted = weighted * decay;
  largest = new_largest;
  return weights;
}

void attend(Invocation& call, const Attention& a) {
  const Shape& shape = a.query.shape();
  const int64_t batch = a.is_packed && a.query_lengths ? a.query_lengths->count() : shape[0];
  const int64_t mean_queries =
      std::max<int64_t>(a.is_packed ? ceil_div(shape[2], std::max<int64_t>(batch, 1)) : shape[2], 1);
  const ScoreTile most = largest_score_tile(call, a.query.dtype(), mean_queries * shape[3], a.value.shape()[3]);
  int64_t heads = std::clamp<int64_t>(shape[3], 1, most.rows);
  while (shape[3] % heads != 0) --heads;
  const int64_t queries = std::min(static_cast<int64_t>(std::bit_ceil<uint64_t>(mean_queries)), most.rows / heads);

  const int64_t page = a.block_table ? a.key.shape()[2] : 0;
  const int64_t room = a.block_table ? a.block_table->shape()[1] * page : a.key.shape()[2];
  const int64_t tasks = std::max<int64_t>(batch * ceil_div(mean_queries, queries) * shape[1] * (shape[3] / heads), 1);
  const int64_t seen = std::min(room, a.band.before + a.band.after + queries);
  // The partial results of tall tiles are much to write and merge, so a CPU makes only enough of them for 64 cores.
  const bool are_parts_costly = !is_gpu(call.target) && 2 * queries * heads > kRows;
  const int64_t wanted =
      are_parts_costly ? std::max<int64_t>(kEnoughTasks / 2 / tasks, 1) : ceil_div(kEnoughTasks, tasks);
  const int64_t parts = std::min(wanted, ceil_div(seen, kFewestKeysInPart));
  const Tiles defaults{queries,
                       heads,
                       page % kKeys == kKeys / 2 ? kKeys / 2 : most.keys,
                       shape[4],
                       a.query_rope ? a.query_rope->shape()[4] : 0,
                       a.value.shape()[3],
                       page,
                       a.is_packed ? 1 : 0,
                       parts > 1 ? 1 : 0,
                       a.mask || (queries > 1 && std::min(a.band.before, a.band.after) < kNoLimit) ? 1 : 0,
                       widens_values(call.target, a.key_scale ? kRows : queries * heads) ? 1 : 0,
                       is_gpu(call.target) ? 1 : 0};
  const auto launch = [&](int64_t keys) {
    Tiles tiles = defaults;
    tiles.keys = keys;
    call.launch(attention_kernel,
                {reads("query", a.query),
                 reads("key", a.key),
                 reads("value", a.value),
                 reads("query_rope", a.query_rope),
                 reads("key_rope", a.key_rope),
                 reads("mask", a.mask),
                 reads("query_lengths", a.query_lengths),
                 reads("key_lengths", a.key_lengths),
                 reads("block_table", a.block_table),
                 reads("key_scale", a.key_scale),
                 reads("value_scale", a.value_scale),
                 writes("out", a.out),
                 a.lse ? writes("lse", *a.lse) : reads("lse", std::nullopt),
                 {"batch", batch},
                 {"parts", parts, Passed::Use::advice},
                 {"before", a.band.before},
                 {"after", a.band.after},
                 {"aligns_ends", int64_t{a.band.aligns_ends ? 1 : 0}},
                 {"scale", a.scale}},
                tiles, a.key_lengths_name);
  };
  launch(defaults.keys);
  for (const int64_t keys : {defaults.keys / 2, defaults.keys * 2})
    call.offer(fmt::format("{}_keys", keys), [&] { launch(keys); });
}

void merge_kernel(Builder& k, const Parameters& p, Capacity capacity) {
  for_each_rows(k, p["merged"].size(0), p["merged"].size(1), capacity, [&](const Rows& rows) {
    const auto lse_of = [&](const Value& part) {
      auto lse = p.list("lse").at(part).load({rows.first}, {rows.height}, Bounds::exact);
      return lse.reshape({lse.shape()[0], 1});
    };
    const Softmax merged = merge(k, p.list("lse").count(), rows.height, rows.width, lse_of,
                                 [&](const Value& part) { return rows.load(p.list("out").at(part)); });
    rows.store(p["merged"], merged.out);
    if (p.has("merged_lse")) p["merged_lse"].store({rows.first}, merged.lse.reshape({merged.lse.shape()[0]}));
  });
}

}  // namespace kw::ops
