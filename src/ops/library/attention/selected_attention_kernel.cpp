#include <cfloat>
#include <numeric>

#include "ops/library/attention/attention.h"

namespace kw::ops {

Kernel selected_attention_kernel(DType dtype, SelectedShape shape, int64_t keys_at_once, bool is_for_gpu) {
  const auto [heads, kv_heads, d, r, block_size, page_size] = shape;
  const int64_t group = heads / kv_heads;
  // Rows are listed in runs that never leave a block or a page.
  int64_t run = std::min<int64_t>(block_size, 128);
  while (std::gcd(block_size, page_size) % run != 0) --run;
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
        auto count = k.constant(0);
        for (auto slot : k.range(slots)) {
          auto choosing = blocks > front + near + n && slot >= front;  // otherwise the slot is the block
          auto block = where(choosing, blocks - near + slot - front, slot);
          auto wanted = k.constant(true);
          k.when(choosing && slot >= front + near, [&] {
            block = indices.at({b, s, g, slot - front - near});
            wanted = block >= front && block < blocks - near;
            for (auto earlier : k.range(slot - front - near))
              wanted = wanted && indices.at({b, s, g, earlier}) != block;
          });

          auto end = where(wanted, minimum((block + 1) * block_size, visible), block * block_size);
          for (auto token : k.range(block * block_size, end, run)) {
            auto page = block_table.at({b, token / page_size});
            k.require(page >= 0 && page <= (rows - 1) / page_size,
                      "`block_table`[{}, {}] is page {}, which is out of range: `kv_cache` has {} pages",
                      {b, token / page_size, page, (rows - 1) / page_size + 1});
            selected.store({count}, k.iota(upto(run, end - token)) + (page * page_size + token % page_size));
            count += minimum(end - token, run);
          }
        }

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
