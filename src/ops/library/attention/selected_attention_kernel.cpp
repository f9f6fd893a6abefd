#include <cfloat>
#include <numeric>

#include "ops/library/attention/attention.h"

namespace kw::ops {
namespace {

/// The longest run of tokens, up to `most`, that never leaves a block or a page.
int64_t run_of(const SelectedShape& shape, int64_t most) {
  int64_t run = std::min(shape.block_size, most);
  while (std::gcd(shape.block_size, shape.page_size) % run != 0) --run;
  return run;
}

/// The steps of a loop over one query's keys. `rows` gives a step's, of a cache and from a column.
struct Steps {
  Value end;
  int64_t step;
  std::function<std::function<Value(const TensorRef&, const Value&, const Dim&)>(const Value&)> rows;
};

/// Finds the tokens that one query selects.
struct Lister {
  Builder& k;
  const SelectedShape& shape;
  const TensorRef &indices, &block_table;
  Indices query;  ///< Its sequence, its place there, and its head of the cache.
  Value rows, visible, blocks, front, near;

  /// Lists their rows, so that a matmul has the same K whatever the size of a block.
  Steps by_tokens(const Value& slots, int64_t keys_at_once) const {
    const int64_t block_size = shape.block_size, page_size = shape.page_size, run = run_of(shape, 128);
    const TensorRef selected = k.local("selected", i64, {maximum(minimum(slots * block_size, visible), 0)});
    auto count = k.constant(0);
    for (auto slot : k.range(slots)) {
      auto block = fixed_block(slot);
      auto wanted = k.constant(true);
      k.when(is_listed(slot), [&] {
        block = indices.at(entry_at(slot - front - near));
        wanted = may_be_chosen(block);
        for (auto earlier : k.range(slot - front - near)) wanted = wanted && indices.at(entry_at(earlier)) != block;
      });

      auto end = where(wanted, minimum((block + 1) * block_size, visible), block * block_size);
      for (auto token : k.range(block * block_size, end, run)) {
        auto page = block_table.at({query[0], token / page_size});
        require_page(page, token);
        selected.store({count}, k.iota(upto(run, end - token)) + (page * page_size + token % page_size));
        count += minimum(end - token, run);
      }
    }
    return {count, keys_at_once, [=](const Value& first) {
              auto places = selected.load({first}, {upto(keys_at_once, count - first)});
              return [=](const TensorRef& cache, const Value& column, const Dim& width) {
                return cache.gather({places, column}, {width});
              };
            }};
  }

  /// For a GPU, whose copy engine fetches windows but cannot gather. It lists where each run starts and how long it is,
  /// many slots at a time, since it would wait for memory twice for each.
  Steps by_runs(const Value& slots, int64_t run) const {
    constexpr int64_t kSlots = 16;
    const int64_t in_block = shape.block_size / run;
    const TensorRef runs = k.local("runs", i64, {2, in_block, maximum(slots, 0)});
    for (auto first : k.range(0, slots, kSlots)) {
      auto slot = k.iota(upto(kSlots, slots - first)) + first;
      auto entry = slot - front - near;
      auto chosen = indices.gather(entry_at(entry), {}, is_listed(slot));
      auto wanted = may_be_chosen(chosen.to(i64));
      for (auto start : k.range(0, minimum(first + kSlots - front - near, indices.size(3)), kSlots)) {
        auto others = indices.load(entry_at(start), {kSlots});
        auto is_earlier = k.iota(others.dim(0)) + start < entry.reshape({kSlots, 1});
        wanted = wanted && !amax(is_earlier && others == chosen.reshape({kSlots, 1}), 1).reshape({kSlots});
      }
      auto block = where(is_listed(slot), chosen.to(i64), fixed_block(slot));
      for (auto part : k.range(in_block)) {
        auto token = block * shape.block_size + part * run;
        auto length = where(wanted || !is_listed(slot), minimum(maximum(visible - token, 0), run), 0);
        auto page = block_table.gather({query[0], token / shape.page_size}, {}, length > 0).to(i64);
        auto is_bad = length > 0 && !is_page(page);
        k.when(amax(is_bad, 0).item(), [&] {
          auto bad = amax(where(slot == amin(where(is_bad, slot, slots), 0), token, 0), 0).item();
          require_page(block_table.at({query[0], bad / shape.page_size}), bad);
        });
        runs.store({0, part, first}, page * shape.page_size + token % shape.page_size);
        runs.store({1, part, first}, length);
      }
    }
    return {slots * in_block, 1, [=](const Value& number) {
              auto start = runs.at({0, number % in_block, number / in_block});
              const Dim length = upto(run, runs.at({1, number % in_block, number / in_block}));
              return [=](const TensorRef& cache, const Value& column, const Dim& width) {
                return cache.load({start, column}, {length, width}, Bounds::exact);
              };
            }};
  }

  Indices entry_at(const Value& place) const { return {query[0], query[1], query[2], place}; }
  /// Otherwise the slot is the block.
  Value is_choosing(const Value& slot) const { return blocks > front + near + indices.size(3) && slot >= front; }
  Value is_listed(const Value& slot) const { return is_choosing(slot) && slot >= front + near; }
  Value fixed_block(const Value& slot) const { return where(is_choosing(slot), blocks - near + slot - front, slot); }
  Value may_be_chosen(const Value& block) const { return block >= front && block < blocks - near; }
  Value last_page() const { return (rows - 1) / shape.page_size; }
  Value is_page(const Value& page) const { return page >= 0 && page <= last_page(); }

  void require_page(const Value& page, const Value& token) const {
    k.require(is_page(page), "`block_table`[{}, {}] is page {}, which is out of range: `kv_cache` has {} pages",
              {query[0], token / shape.page_size, page, last_page() + 1});
  }
};

}  // namespace

Kernel selected_attention_kernel(DType dtype, SelectedShape shape, int64_t keys_at_once, bool is_for_gpu) {
  const auto [heads, kv_heads, d, r, block_size, page_size] = shape;
  const int64_t group = heads / kv_heads, run = run_of(shape, keys_at_once);
  constexpr int64_t kShortestRun = 32;
  const Dim rotary = upto(std::max<int64_t>(r, 1), r);

  Builder k("selected_attention");
  auto batch = k.size("batch"), queries = k.size("queries"), rows = k.size("rows"), n = k.size("n");
  auto q = k.input("q", dtype, {batch, queries, heads, d});
  auto q_rope = k.input("q_rope", dtype, {batch, queries, heads, r});
  auto kv_cache = k.input("kv_cache", dtype, {rows, kv_heads * d});
  auto rope_cache = k.input("rope_cache", dtype, {rows, kv_heads * r});
  auto indices = k.input("indices", i32, {batch, queries, kv_heads, n});
  auto seq_lens = k.input("seq_lens", i32, {batch});
  auto block_table = k.input("block_table", i32, {batch, k.size("pages")});
  auto out = k.output("out", f32, {batch, queries, heads, d});
  auto scale = k.scalar("scale", f32), front = k.scalar("front", i64), near = k.scalar("near", i64);

  for (auto b : k.parallel(batch)) {
    for (auto s : k.parallel(queries)) {
      for (auto g : k.parallel(kv_heads)) {
        // First, so that a GPU fetches it while it lists the keys.
        auto query = concatenate(
            {q.load({b, s, g * group, 0}, {group, d}), q_rope.load({b, s, g * group, 0}, {group, rotary})}, 1);

        auto length = seq_lens.at({b});
        k.require(length >= 0, "`seq_lens`[{}] is {}; a length cannot be negative", {b, length});
        auto visible = length - queries + 1 + s;
        auto blocks = (visible + block_size - 1) / block_size;
        auto slots = minimum(blocks, front + near + n);

        const Lister lister{k, shape, indices, block_table, {b, s, g}, rows, visible, blocks, front, near};
        const Steps steps =
            is_for_gpu && run >= kShortestRun ? lister.by_runs(slots, run) : lister.by_tokens(slots, keys_at_once);

        // Online softmax: the accumulators are relative to `base`, which is at or near the largest score so far.
        auto largest = k.full(f32, {group, 1}, -FLT_MAX);
        auto base = largest;
        auto total = k.zeros(f32, {group, 1});
        auto weighted = k.zeros(f32, {group, d});
        for (auto step : k.range(0, steps.end, steps.step)) {
          const auto rows_of = steps.rows(step);
          auto values = rows_of(kv_cache, g * d, d);
          auto keys = concatenate({values, rows_of(rope_cache, g * r, rotary)}, 1);

          auto scores = matmul(query, keys.transpose()) * scale;
          auto largest_here = amax(scores, 1);
          largest = maximum(largest, largest_here);
          // Small weights would underflow in float16, so there each tile's largest is brought to the top of its range.
          auto new_base = dtype == f16 ? maximum(largest_here, largest - 16) : largest;
          auto weights = softmax_exp(scores - new_base, is_for_gpu);
          if (dtype == f16) weights = weights * 0x1p15;
          auto decay = softmax_exp(base - new_base, is_for_gpu);
          auto rounded = weights.to(dtype);  // before the sum, so that on a GPU one barrier serves both
          total = total * decay + sum(weights, 1);
          weighted = matmul(rounded, values, weighted * decay);
          base = new_base;
        }
        out.store({b, s, g * group, 0}, weighted * where(total == 0, 0, 1 / total));  // no keys give zeros
      }
    }
  }
  return k.finish();
}

}  // namespace kw::ops
