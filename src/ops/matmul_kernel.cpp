#include "ops/batches.h"
#include "ops/matmul.h"

namespace kw::ops {
namespace {

Value cut_to_19_bits(const Value& scales) {
  auto bits = scales.dtype() == f32 ? scales.bitcast(i32) : scales.to(i32);
  return (bits & static_cast<int32_t>(kScaleBits)).bitcast(f32);
}

/// A device adds a word's offset to an int8 result by a rule that is not documented.
void require_no_offsets(Builder& k, const TensorRef& words) {
  for (auto i : k.range(words.size(0)))
    k.require(((words.at({i}) >> 37) & 0x1FF) == 0, "matmul: word {} of `scale` has an offset, which is not supported",
              {i});
}

}  // namespace

Value even_step(Builder& k, const Value& size, int64_t capacity) {
  constexpr int64_t kGranule = 32;
  if (capacity <= kGranule) return k.constant(capacity);
  auto tiles = maximum((size + capacity - 1) / capacity, 1);
  return maximum(((size + tiles - 1) / tiles + kGranule - 1) / kGranule, 1) * kGranule;
}

Value product_tile(Builder& k, const MatmulTiles& tile, const ProductOperand& a, const ProductOperand& b) {
  auto depth = a.tensor.size(static_cast<int>(a.batch.size()) + 1);
  if (tile.covers_depth) {
    k.require(depth <= tile.depth, "matmul: k is {}, which is deeper than this kernel's tile", {depth});
    const Dim all = upto(tile.depth, depth);
    auto x = a.tensor.load(with(a.batch, a.first, 0), {a.count, all}, Bounds::exact);
    auto y = b.tensor.load(with(b.batch, 0, b.first), {all, b.count}, Bounds::exact);
    return tile.transposed ? matmul(y.transpose(), x.transpose()).transpose() : matmul(x, y);
  }
  auto sums =
      k.zeros(a.tensor.dtype() == i8 ? i32 : f32, tile.transposed ? Dims{b.count, a.count} : Dims{a.count, b.count});
  for (auto p : k.range(0, depth, tile.depth)) {
    const Dim part = upto(tile.depth, depth - p);
    auto x = a.tensor.load(with(a.batch, a.first, p), {a.count, part}, Bounds::exact);
    auto y = b.tensor.load(with(b.batch, p, b.first), {part, b.count}, Bounds::exact);
    sums = tile.transposed ? matmul(y.transpose(), x.transpose(), sums) : matmul(x, y, sums);
  }
  return tile.transposed ? sums.transpose() : sums;
}

Kernel matmul_kernel(const MatmulVariant& variant) {
  const MatmulTiles& tile = variant.tiles;
  Builder k("matmul");
  const Indices batches = batch_sizes(k, variant.batch_rank);
  auto m = k.size("m"), n = k.size("n"), depth = k.size("k");
  auto a = k.input("a", variant.a, with(batches, m, depth));
  auto b = k.input("b", variant.b, with(batches, depth, n));
  std::optional<TensorRef> bias, scale;
  if (variant.bias) bias = k.input("bias", *variant.bias, {n});
  if (variant.scale) scale = k.input("scale", *variant.scale, {variant.scale_per_column ? n : k.constant(1)});
  auto out = k.output("out", variant.out, with(batches, m, n));
  if (scale && scale->dtype() == i64 && variant.out == i8) require_no_offsets(k, *scale);

  auto row_step = even_step(k, m, tile.rows), column_step = even_step(k, n, tile.columns);
  for_each_batch(k, batches, [&](const Indices& batch) {
    for (auto j : k.parallel(0, n, column_step)) {
      for (auto i : k.parallel(0, m, row_step)) {
        const Dim rows = upto(tile.rows, minimum(row_step, m - i));
        const Dim columns = upto(tile.columns, minimum(column_step, n - j));
        auto result = product_tile(k, tile, {a, batch, i, rows}, {b, batch, j, columns});
        if (bias) result = result + bias->load({j}, {columns}, Bounds::exact);
        if (variant.relu) result = maximum(result, 0);
        if (scale)
          result = result.to(f32) * cut_to_19_bits(variant.scale_per_column ? scale->load({j}, {columns}, Bounds::exact)
                                                                            : scale->load());
        out.store(with(batch, i, j),
                  variant.out == i8 ? result.to(i8, Round::rint, Saturation::on) : result.to(variant.out));
      }
    }
  });
  return k.finish();
}

}  // namespace kw::ops
