#include "ops/framework/batches.h"
#include "ops/library/matmul/matmul.h"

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

/// Fails unless each sum with its bias fits int32. They are worked out only if the depth and the bias leave a doubt.
void require_int32(Builder& k, const Indices& batches, const TensorRef& a, const TensorRef& b,
                   const std::optional<TensorRef>& bias) {
  constexpr int64_t kLargestProduct = 128 * 128, kBiases = 1024;
  const MatmulTiles tile{.rows = 16, .columns = 16, .depth = 512, .transposed = false, .is_deep = true};
  const int rank = static_cast<int>(batches.size());
  auto m = a.size(rank), n = b.size(rank + 1);
  auto largest_bias = k.constant(0);
  if (bias) {
    for (auto j : k.range(0, n, kBiases)) {
      auto some = bias->load({j}, {kBiases});
      largest_bias = maximum(largest_bias, maximum(amax(some, 0).item(), -amin(some, 0).item()));
    }
  }
  auto is_in_doubt = a.size(rank + 1) * kLargestProduct + largest_bias > INT32_MAX;
  for_each_batch(k, batches, [&](const Indices& batch) {
    for (auto j : k.parallel(0, where(is_in_doubt, n, 0), tile.columns)) {
      for (auto i : k.parallel(0, m, tile.rows)) {
        const Dim rows = upto(tile.rows, m - i), columns = upto(tile.columns, n - j);
        auto sums = product_tile(k, tile, {a, batch, i, rows}, {b, batch, j, columns});
        if (bias) sums = sums + bias->load({j}, {columns}, Bounds::exact);
        auto least = amin(amin(sums, 1), 0).item(), greatest = amax(amax(sums, 1), 0).item();
        k.require(least >= INT32_MIN && greatest <= INT32_MAX,
                  "matmul: with k = {} a result is {}, which int32 cannot hold; make `out` a float type",
                  {a.size(rank + 1), where(greatest > INT32_MAX, greatest, least)});
      }
    }
  });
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
  const bool is_integer = a.tensor.dtype() == i8;
  const Dims dims = tile.transposed ? Dims{b.count, a.count} : Dims{a.count, b.count};
  const auto sum_between = [&](const Operand& begin, const Value& end) {
    auto sums = k.zeros(is_integer ? i32 : f32, dims);
    for (auto p : k.range(begin, end, tile.depth)) {
      const Dim part = upto(tile.depth, end - p);
      auto x = a.tensor.load(with(a.batch, a.first, p), {a.count, part}, Bounds::exact);
      auto y = b.tensor.load(with(b.batch, p, b.first), {part, b.count}, Bounds::exact);
      sums = tile.transposed ? matmul(y.transpose(), x.transpose(), sums) : matmul(x, y, sums);
    }
    return sums;
  };
  const auto sum_in_parts = [&] {
    const int64_t step = is_integer ? 65'536 : 8192;
    auto totals = k.zeros(is_integer ? i64 : f32, dims);
    for (auto p : k.range(0, depth, step)) totals += sum_between(p, minimum(p + step, depth));
    return totals;
  };
  if (is_integer && !tile.is_deep)
    k.require(depth <= kDeepestInInt32,
              "matmul: k is {}, but past {} int8 needs a kernel that was compiled for such a k",
              {depth, kDeepestInInt32});
  auto sums = tile.is_deep ? sum_in_parts() : sum_between(0, depth);
  return tile.transposed ? sums.transpose() : sums;
}

Value add_bias(const Value& sums, const Value& bias) {
  if (sums.dtype() != i32) return (sums + bias).to(f32);
  // Each part is exact in float32, and vectors of int64 are slow to convert.
  return ((sums >> 8) + (bias >> 8)).to(f32) * 256 + ((sums & 255) + (bias & 255)).to(f32);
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
  if (variant.out == i32 && (bias || tile.is_deep)) require_int32(k, batches, a, b, bias);

  auto row_step = even_step(k, m, tile.rows), column_step = even_step(k, n, tile.columns);
  for_each_batch(k, batches, [&](const Indices& batch) {
    for (auto j : k.parallel(0, n, column_step)) {
      for (auto i : k.parallel(0, m, row_step)) {
        const Dim rows = upto(tile.rows, minimum(row_step, m - i));
        const Dim columns = upto(tile.columns, minimum(column_step, n - j));
        auto result = product_tile(k, tile, {a, batch, i, rows}, {b, batch, j, columns});
        if (bias) {
          auto biases = bias->load({j}, {columns}, Bounds::exact);
          result = variant.out == i32 ? result + biases : add_bias(result, biases);
        }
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
