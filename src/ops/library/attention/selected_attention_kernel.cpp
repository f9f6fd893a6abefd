#include <cfloat>
#include <numeric>

#include "ops/library/attention/attention.h"

namespace kw::ops {
namespace {

/// Lists the cache rows of the tokens that one query selects. Both ways give the same list, and its length.
struct Lister {
  Builder& k;
  const SelectedShape& shape;
  const TensorRef &indices, &block_table, &selected;
  Indices query;  ///< Its sequence, its place there, and its head of the cache.
  Value rows, visible, blocks, front, near;

  Value list_in_turn(const Value& slots) const {
    const int64_t block_size = shape.block_size, page_size = shape.page_size;
    // Rows are listed in runs that never leave a block or a page.
    int64_t run = std::min<int64_t>(block_size, 128);
    while (std::gcd(block_size, page_size) % run != 0) --run;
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
    return count;
  }

  /// A GPU would wait for memory twice for each slot. Tokens are counted in int32, as the lengths are.
  Value list_in_tiles(const Value& slots) const {
    constexpr int64_t kSlots = 16, kTokens = 1024;
    const auto column = [](const Value& vector) { return vector.reshape({kSlots, 1}); };
    auto count = k.constant(0);
    for (auto first : k.range(0, slots, kSlots)) {
      auto slot = k.iota(upto(kSlots, slots - first)) + first;
      auto entry = slot - front - near;
      auto chosen = indices.gather(entry_at(entry), {}, is_listed(slot));
      auto wanted = may_be_chosen(chosen.to(i64));
      for (auto start : k.range(0, minimum(first + kSlots - front - near, indices.size(3)), kSlots)) {
        auto others = indices.load(entry_at(start), {kSlots});
        wanted = wanted && !amax(others == column(chosen) && k.iota(others.dim(0)) + start < column(entry), 1).reshape({kSlots});
      }
      auto origin = where(is_listed(slot), chosen.to(i64), fixed_block(slot)) * shape.block_size;
      auto length = where(wanted || !is_listed(slot), minimum(visible - origin, shape.block_size), 0).to(i32);
      auto begin = column(cumsum(length, 0) - length), shift = column(origin.to(i32)) - begin;
      auto added = sum(length, 0).item();
      for (auto start : k.range(0, added, kTokens)) {
        auto place = (k.iota(upto(kTokens, added - start)) + start).to(i32);
        auto token = place + sum(where(begin <= place && place < begin + column(length), shift, 0), 0).reshape({kTokens});
        auto page = block_table.gather({query[0], token / shape.page_size});
        auto is_bad = page < 0 || page.to(i64) > (rows - 1) / shape.page_size;
        k.when(amax(is_bad, 0).item(), [&] {
          auto bad = amin(where(place == amin(where(is_bad, place, INT32_MAX), 0), token, INT32_MAX), 0).item();
          require_page(block_table.at({query[0], bad / shape.page_size}), bad);
        });
        selected.store({count + start}, page.to(i64) * shape.page_size + (token % shape.page_size).to(i64));
      }
      count += added;
    }
    return count;
  }

  Indices entry_at(const Value& place) const { return {query[0], query[1], query[2], place}; }
  /// Otherwise the slot is the block.
  Value is_choosing(const Value& slot) const { return blocks > front + near + indices.size(3) && slot >= front; }
  Value is_listed(const Value& slot) const { return is_choosing(slot) && slot >= front + near; }
  Value fixed_block(const Value& slot) const { return where(is_choosing(slot), blocks - near + slot - front, slot); }
  Value may_be_chosen(const Value& block) const { return block >= front && block < blocks - near; }

  void require_page(const Value& page, const Value& token) const {
    auto last = (rows - 1) / shape.page_size;
    k.require(page >= 0 && page <= last, "`block_table`[{}, {}] is page {}, which is out of range: `kv_cache` has {} pages",
              {query[0], token / shape.page_size, page, last + 1});
  }
};

}  // namespace

Kernel selected_attention_kernel(DType dtype, SelectedShape shape, int64_t keys_at_once, bool is_for_gpu) {
  const auto [heads, kv_heads, d, r, block_size, page_size] = shape;
  const int64_t group = heads / kv_heads;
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
        auto length = seq_lens.at({b});
        k.require(length >= 0, "`seq_lens`[{}] is {}; a length cannot be negative", {b, length});
        auto visible = length - queries + 1 + s;
        auto blocks = (visible + block_size - 1) / block_size;
        auto slots = minimum(blocks, front + near + n);

        // First the selected tokens' rows are listed, so that a matmul has the same K whatever the size of a block.
        const TensorRef selected = k.local("selected", i64, {maximum(minimum(slots * block_size, visible), 0)});
        const Lister lister{k, shape, indices, block_table, selected, {b, s, g}, rows, visible, blocks, front, near};
        auto count = is_for_gpu ? lister.list_in_tiles(slots) : lister.list_in_turn(slots);

        auto query = concatenate(
            {q.load({b, s, g * group, 0}, {group, d}), q_rope.load({b, s, g * group, 0}, {group, rotary})}, 1);

        // Online softmax: the accumulators are relative to `base`, which is at or near the largest score so far.
        auto largest = k.full(f32, {group, 1}, -FLT_MAX);
        auto base = largest;
        auto total = k.zeros(f32, {group, 1});
        auto weighted = k.zeros(f32, {group, d});
        for (auto first : k.range(0, count, keys_at_once)) {
          auto places = selected.load({first}, {upto(keys_at_once, count - first)});
          auto values = kv_cache.gather({places, g * d}, {d});
          auto keys = concatenate({values, rope_cache.gather({places, g * r}, {rotary})}, 1);

          auto scores = matmul(query, keys.transpose()) * scale;
          auto largest_here = amax(scores, 1);
          largest = maximum(largest, largest_here);
          // Small weights would underflow in float16, so there each tile's largest is brought to the top of its range.
          auto new_base = dtype == f16 ? maximum(largest_here, largest - 16) : largest;
          auto weights = softmax_exp(scores - new_base, is_for_gpu);
          if (dtype == f16) weights = weights * 0x1p15;
          auto decay = softmax_exp(base - new_base, is_for_gpu);
          total = total * decay + sum(weights, 1);
          weighted = matmul(weights.to(dtype), values, weighted * decay);
          base = new_base;
        }
        out.store({b, s, g * group, 0}, weighted * where(total == 0, 0, 1 / total));  // no keys give zeros
      }
    }
  }
  return k.finish();
}

}  // namespace kw::ops
