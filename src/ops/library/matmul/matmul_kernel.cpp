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

/// Fails unless each sum with its bias fits int32. They are worked out only if K and the bias leave a doubt.
void require_int32(Builder& k, const Indices& batches, const TensorRef& a, const TensorRef& b,
                   const std::optional<TensorRef>& bias) {
  constexpr int64_t kLargestProduct = 128 * 128, kBiases = 1024;
  const MatmulTiles tile{.rows = 16, .columns = 16, .k = 512, .is_transposed = 0, .splits_k = 1};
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
        auto results = matmul_tile(k, tile, {a, batch, i, rows}, {b, batch, j, columns});
        if (bias) results = results + bias->load({j}, {columns}, Bounds::exact);
        auto least = amin(amin(results, 1), 0).item(), greatest = amax(amax(results, 1), 0).item();
        k.require(least >= INT32_MIN && greatest <= INT32_MAX,
                  "matmul: with k = {} a result is {}, which int32 cannot hold; make `out` a float type",
                  {a.size(rank + 1), where(greatest > INT32_MAX, greatest, least)});
      }
    }
  });
}

}  // namespace

Value tile_step(Builder& k, const Value& size, int64_t capacity, bool evenly) {
  constexpr int64_t kGranule = 32;
  if (capacity <= kGranule || !evenly) return k.constant(capacity);
  auto tiles = maximum((size + capacity - 1) / capacity, 1);
  return maximum(((size + tiles - 1) / tiles + kGranule - 1) / kGranule, 1) * kGranule;
}

Value matmul_tile(Builder& k, const MatmulTiles& tile, const MatmulOperand& a, const MatmulOperand& b) {
  auto inner = a.tensor.size(static_cast<int>(a.batch.size()) + 1);
  const bool is_integer = a.tensor.dtype() == i8, is_transposed = tile.is_transposed != 0;
  const Dims dims = is_transposed ? Dims{b.count, a.count} : Dims{a.count, b.count};
  const auto accumulate = [&](const Operand& begin, const Value& end) {
    auto accumulator = k.zeros(is_integer ? i32 : f32, dims);
    for (auto p : k.range(begin, end, tile.k)) {
      const Dim part = upto(tile.k, end - p);
      auto x = a.tensor.load(with(a.batch, a.first, p), {a.count, part}, Bounds::exact);
      auto y = b.tensor.load(with(b.batch, p, b.first), {part, b.count}, Bounds::exact);
      accumulator = is_transposed ? matmul(y.transpose(), x.transpose(), accumulator) : matmul(x, y, accumulator);
    }
    return accumulator;
  };
  const auto accumulate_in_parts = [&] {
    const int64_t step = is_integer ? 65'536 : 8192;
    auto total = k.zeros(is_integer ? i64 : f32, dims);
    for (auto p : k.range(0, inner, step)) total += accumulate(p, minimum(p + step, inner));
    return total;
  };
  if (is_integer && tile.splits_k == 0)
    k.require(inner <= kLongestKInInt32,
              "matmul: k is {}, but past {} int8 needs a kernel that was compiled for such a k",
              {inner, kLongestKInInt32});
  auto result = tile.splits_k != 0 ? accumulate_in_parts() : accumulate(0, inner);
  return is_transposed ? result.transpose() : result;
}

Value add_bias(const Value& accumulator, const Value& bias) {
  if (accumulator.dtype() != i32) return (accumulator + bias).to(f32);
  // Each part is exact in float32, and vectors of int64 are slow to convert.
  return ((accumulator >> 8) + (bias >> 8)).to(f32) * 256 + ((accumulator & 255) + (bias & 255)).to(f32);
}

Kernel matmul_kernel(MatmulForm form, MatmulTiles tile) {
  Builder k("matmul");
  const Indices batches = batch_sizes(k, form.batch_rank);
  auto m = k.size("m"), n = k.size("n"), inner = k.size("k");
  auto a = k.input("a", form.a, with(batches, m, inner));
  auto b = k.input("b", form.b, with(batches, inner, n));
  std::optional<TensorRef> bias, scale;
  if (form.has_bias) bias = k.input("bias", form.bias, {n});
  if (form.has_scale) scale = k.input("scale", form.scale, {form.scales_each_column ? n : k.constant(1)});
  auto out = k.output("out", form.out, with(batches, m, n));
  if (scale && scale->dtype() != f32 && form.out == i8) require_no_offsets(k, *scale);
  if (form.out == i32 && (bias || tile.splits_k != 0)) require_int32(k, batches, a, b, bias);

  auto row_step = tile_step(k, m, tile.rows, tile.steps_evenly != 0);
  auto column_step = tile_step(k, n, tile.columns, tile.steps_evenly != 0);
  for_each_batch(k, batches, [&](const Indices& batch) {
    for (auto j : k.parallel(0, n, column_step)) {
      for (auto i : k.parallel(0, m, row_step)) {
        const Dim rows = upto(tile.rows, minimum(row_step, m - i));
        const Dim columns = upto(tile.columns, minimum(column_step, n - j));
        auto result = matmul_tile(k, tile, {a, batch, i, rows}, {b, batch, j, columns});
        if (bias) {
          auto biases = bias->load({j}, {columns}, Bounds::exact);
          result = form.out == i32 ? result + biases : add_bias(result, biases);
        }
        if (form.relu) result = maximum(result, 0);
        if (scale)
          result = result.to(f32) *
                   cut_to_19_bits(form.scales_each_column ? scale->load({j}, {columns}, Bounds::exact) : scale->load());
        out.store(with(batch, i, j), form.out == i8 ? result.to(i8, Round::rint, Saturation::on) : result.to(form.out));
      }
    }
  });
  return k.finish();
}

}  // namespace kw::ops
